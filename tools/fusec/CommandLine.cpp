#include "CommandLine.h"

#include "Support/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using namespace llvm;

namespace fusec {
namespace {

constexpr StringLiteral kHelp =
#include "fusec/help.txt.inc"
    ;

constexpr StringLiteral kCommandNames[] = {"SPEC", "run", "bench", "tune"};
/// Sets of commands, with a bit for each.
constexpr unsigned kCompile = 1, kRun = 2, kBench = 4, kTune = 8, kAll = 15;

struct Flag {
  StringLiteral name;
  bool takesValue;
  unsigned commands;
};

// llvm::cl is not used: it reads words that start with '@' as files, prints some errors itself,
// and brings the flags of every linked library.
constexpr Flag kFlags[] = {{"-D", true, kAll},
                           {"--kernel", true, kAll},
                           {"--precision", true, kAll},
                           {"--arch", true, kAll},
                           {"--tuning", true, kAll},
                           {"--no-rewrites", false, kAll},
                           {"--device-seed", false, kAll},
                           {"--backward", true, kAll},
                           {"--pass", true, kAll},
                           {"--scratch", true, kCompile | kRun},
                           {"--explain", false, kAll},
                           {"--pick", true, kCompile | kRun | kBench},
                           {"-o", true, kCompile | kRun | kTune},
                           {"--header", true, kCompile},
                           {"--emit", true, kCompile},
                           {"--stop-after", true, kCompile},
                           {"--locations", false, kCompile},
                           {"--save", true, kRun},
                           {"--device", true, kRun},
                           {"--check", false, kRun},
                           {"--emulate", true, kRun},
                           {"--seed", true, kRun | kBench | kTune},
                           {"--repeats", true, kBench | kTune},
                           {"--candidates", true, kTune},
                           {"--no-check", false, kTune}};

/// The command line, sorted by flag.
struct Words {
  bool has(StringRef flag) const { return values.contains(flag); }
  std::vector<std::string> all(StringRef flag) const { return values.lookup(flag); }
  /// The last one wins.
  std::string get(StringRef flag, StringRef otherwise = "") const {
    return has(flag) ? all(flag).back() : otherwise.str();
  }

  StringMap<std::vector<std::string>> values;
  std::vector<std::string> positional;
};

Expected<const Flag &> findFlag(StringRef name, Command command) {
  const Flag *nearest = min_element(kFlags, [&](const Flag &a, const Flag &b) {
    return name.edit_distance(a.name) < name.edit_distance(b.name);
  });
  if (nearest->name != name) {
    if (name.edit_distance(nearest->name) <= name.size() / 3)
      return fail(Fault::Usage, "unknown option {0}; did you mean {1}?", name, nearest->name);
    return fail(Fault::Usage, "unknown option {0}", name);
  }
  if (!(nearest->commands & 1U << to_underlying(command)))
    return fail(Fault::Usage, "{0} is an option of `fusec {1}`, not of `fusec {2}`", name,
                kCommandNames[countr_zero(nearest->commands)],
                kCommandNames[to_underlying(command)]);
  return *nearest;
}

Expected<Words> sortWords(ArrayRef<char *> rest, Command command) {
  Words words;
  bool onlyPositional = false;
  while (!rest.empty()) {
    StringRef word = rest.consume_front();
    if (onlyPositional || word == "-" || !word.starts_with("-")) {
      words.positional.push_back(word.str());
      continue;
    }
    if ((onlyPositional = word == "--"))
      continue;
    // The value may be in the same word: --arch=sm_90 or -DN=4.
    bool isShort = word.starts_with("-D") || word.starts_with("-o");
    StringRef name = isShort ? word.take_front(2) : word.split('=').first;
    Expected<const Flag &> flag = findFlag(name, command);
    if (!flag)
      return flag.takeError();
    StringRef value = word.substr(name.size() + !isShort);
    if (flag->takesValue && name == word && !rest.empty())
      value = rest.consume_front();
    if (flag->takesValue == value.empty())
      return fail(Fault::Usage, "{0} takes {1} value", name, flag->takesValue ? "a" : "no");
    words.values[name].push_back(value.str());
  }
  return words;
}

/// `names` are in the order of the enumerators, from `first` on.
template <typename Enum>
Error parseChoice(StringRef flag, StringRef text, ArrayRef<StringRef> names, Enum &result,
                  Enum first = {}) {
  const StringRef *found = find(names, text);
  if (found == names.end())
    return fail(Fault::Usage, "{0} takes {1} or {2}, not '{3}'", flag,
                join(names.drop_back(), ", "), names.back(), text);
  result = static_cast<Enum>(static_cast<size_t>(first) + (found - names.begin()));
  return Error::success();
}

template <typename Number>
Error parseNumber(const Words &words, StringRef flag, Number low, Number high, Number &result) {
  if (words.has(flag) &&
      (!to_integer(words.get(flag), result, 10) || result < low || result > high))
    return fail(Fault::Usage, "{0} takes a whole number from {1} to {2}, not '{3}'", flag, low,
                high, words.get(flag));
  return Error::success();
}

Error parsePairs(ArrayRef<std::string> texts, StringRef form,
                 std::vector<std::pair<std::string, std::string>> &pairs) {
  for (StringRef text : texts) {
    auto [name, value] = text.split('=');
    if (name.empty() || value.empty())
      return fail(Fault::Usage, "expected {0}, found '{1}'", form, text);
    pairs.emplace_back(name, value);
  }
  return Error::success();
}

Error parsePicks(ArrayRef<std::string> texts, Picks &picks) {
  for (StringRef text : texts) {
    uint64_t number = 0;
    auto [group, rank] = text.rsplit('=');
    if (to_integer(rank, number, 10))
      picks.ranks.emplace_back(group, number);
    else if (group.consume_front("random:") && to_integer(group, number, 10))
      picks.randomSeed = number;
    else
      return fail(Fault::Usage, "--pick takes GROUP=RANK or random:SEED, not '{0}'", text);
  }
  return Error::success();
}

Error parseEmulatorModes(ArrayRef<std::string> lists, EmulatorOptions &options) {
  EmulatorMode &mode = options.mode;
  bool *switches[] = {&mode.late, &mode.reversed, &mode.misaligned, &mode.guardFront,
                      &options.allModes};
  for (const std::string &list : lists) {
    for (StringRef text : split(list, ',')) {
      size_t which = 0;
      if (Error error = parseChoice(
              "--emulate", text, {"late", "reversed", "misaligned", "guard-front", "all"}, which))
        return error;
      *switches[which] = true;
    }
  }
  return Error::success();
}

/// After the first spec, `run` takes only values, and `bench` and `tune` take more specs too.
Error parsePositional(ArrayRef<std::string> words, Request &request) {
  if (words.empty())
    return fail(Fault::Usage, "no spec was given");
  request.specs = {words.front()};
  for (const std::string &word : words.drop_front()) {
    if (request.command == Command::Compile)
      return fail(Fault::Usage, "expected one spec, found '{0}' and '{1}'; {2}", words.front(),
                  word,
                  StringRef(word).contains('=')
                      ? "a size or a const is set with -D, and inputs go to `fusec run`"
                      : "the commands are run, bench, tune and lsp, and compiling needs none");
    if (request.command == Command::Run && StringRef(word).ends_with(".safetensors")) {
      request.weights.push_back(word);
      continue;
    }
    auto [name, value] = StringRef(word).rsplit('=');
    if (int64_t size = 0; request.command != Command::Run && !to_integer(value, size, 10))
      request.specs.push_back(word);
    else if (Error error =
                 parsePairs(word, "NAME=FILE.npy, NAME=NUMBER or FILE.safetensors", request.inputs))
      return error;
  }
  return Error::success();
}

Error parseOutputFlags(const Words &words, Request &request) {
  request.outputs = words.all("-o");
  request.header = words.get("--header");
  request.locations = words.has("--locations");
  bool wantsIR = words.has("--stop-after") || request.locations;
  if (Error error = parseChoice("--emit", words.get("--emit", wantsIR ? "mlir" : "cu"),
                                {"cu", "mlir", "ptx", "cubin"}, request.emit))
    return error;
  if (Error error = parseChoice("--stop-after", words.get("--stop-after", "parse"),
                                {"parse", "simplify", "group", "tile", "lower"}, request.stopAfter))
    return error;
  if (wantsIR && request.emit != OutputFormat::Mlir)
    return fail(Fault::Usage, "--stop-after and --locations go with --emit mlir");
  if (request.command != Command::Run && request.outputs.size() > 1)
    return fail(Fault::Usage, "-o was given {0} times; expected one", request.outputs.size());
  if (request.command == Command::Tune && words.get("-o", "-") == "-")
    return fail(Fault::Usage, "`fusec tune` needs -o FILE, for the schedules that it finds");
  return parsePairs(words.all("--save"), "--save NAME=FILE.npy", request.saves);
}

Error parseDeviceFlags(const Words &words, Request &request) {
  request.check =
      request.command == Command::Tune ? !words.has("--no-check") : words.has("--check");
  if (Error error = parseNumber<uint64_t>(words, "--seed", 0, UINT64_MAX, request.seed))
    return error;
  if (Error error = parseNumber(words, "--repeats", 1U, 10000U, request.repeats))
    return error;
  if (Error error = parseNumber(words, "--candidates", 1U, 10000U, request.candidates))
    return error;
  if (words.has("--device") || words.has("--emulate"))
    if (Error error = parseChoice("--device", words.get("--device", "emulator"),
                                  {"cuda", "emulator", "reference"}, request.device, Device::Cuda))
      return error;
  if (words.has("--emulate") && request.device != Device::Emulator)
    return fail(Fault::Usage, "--emulate goes with --device emulator");
  return parseEmulatorModes(words.all("--emulate"), request.emulator);
}

std::vector<std::string> namesAfter(const Words &words, StringRef flag) {
  std::vector<std::string> names;
  for (const std::string &list : words.all(flag))
    for (StringRef name : split(list, ','))
      names.push_back(name.trim().str());
  return names;
}

Error parseBackwardFlags(const Words &words, Request &request) {
  request.options.backward = namesAfter(words, "--backward");
  if (words.has("--pass") && !words.has("--backward"))
    return fail(Fault::Usage, "--pass goes with --backward");
  if (words.has("--pass"))
    return parseChoice("--pass", words.get("--pass"), {"forward", "backward"}, request.options.part,
                       Direction::Forward);
  if (words.has("--backward") &&
      (request.command != Command::Compile || request.emit != OutputFormat::Cu))
    return fail(Fault::Usage, "only a .cu file holds both passes; choose one with --pass");
  return Error::success();
}

Error parseCompileFlags(const Words &words, Request &request) {
  CompileOptions &options = request.options;
  options.kernel = words.get("--kernel");
  options.precision = words.get("--precision", options.precision);
  options.arch = words.get("--arch", options.arch);
  options.rewrites = !words.has("--no-rewrites");
  options.deviceSeed = words.has("--device-seed");
  options.scratch = namesAfter(words, "--scratch");
  request.archGiven = words.has("--arch");
  request.tuningPath = words.get("--tuning");
  request.explain = words.has("--explain");
  if (Error error = parsePairs(words.all("-D"), "-D NAME=VALUE", options.defines))
    return error;
  if (Error error = parsePicks(words.all("--pick"), request.picks))
    return error;
  return checkOptions(options);
}

} // namespace

StringRef answerHelpOrVersion(int argc, char **argv) {
  for (StringRef word : ArrayRef(argv, argc).drop_front()) {
    if (word == "--")
      break;
    if (word == "-h" || word == "--help")
      return kHelp;
    if (word == "--version")
      return "fusec " FUSEC_VERSION "\n";
  }
  return "";
}

Expected<Request> parseCommandLine(int argc, char **argv) {
  ArrayRef<char *> rest = ArrayRef(argv, argc).drop_front();
  Request request;
  for (Command command : {Command::Run, Command::Bench, Command::Tune})
    if (!rest.empty() && kCommandNames[to_underlying(command)] == rest.front())
      request.command = command;
  Expected<Words> words =
      sortWords(rest.drop_front(request.command != Command::Compile), request.command);
  if (!words)
    return words.takeError();
  if (Error error = parsePositional(words->positional, request))
    return error;
  for (auto parse : {parseCompileFlags, parseOutputFlags, parseBackwardFlags, parseDeviceFlags})
    if (Error error = parse(*words, request))
      return error;
  return request;
}

} // namespace fusec
