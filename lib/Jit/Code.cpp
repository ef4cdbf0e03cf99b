#include "Jit/Code.h"

#include "Emulator/Emulator.h"
#include "Support/Failure.h"
#include "Support/Host.h"

#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace llvm;

namespace fusec {
namespace {

/// What the GPU code of all kernels shares.
struct Resident {
  KernelCompiler compiler{DiskCache::fromEnvironment()};
  std::mutex mutex;
  std::map<std::pair<const Gpu *, std::string>, std::shared_ptr<const Code>> code;
};

/// Never destroyed: queued work and graphs hold no handle, and the driver may be gone by then.
Resident &resident() {
  static auto *instance = new Resident;
  return *instance;
}

struct Request {
  const Spec &spec;
  CompileOptions options;
  ArrayRef<NamedSize> sizes;
  Code::Accept accept;
};

/// A digest of all that decides the program.
std::string keyOf(const Request &request, StringRef tuningWarnings) {
  const CompileOptions &options = request.options;
  std::vector<std::string> parts = {"program",
                                    buildIdentity().str(),
                                    request.spec.text,
                                    options.kernel,
                                    options.precision,
                                    options.arch,
                                    options.rewrites ? "rewrites" : "",
                                    options.deviceSeed ? "device seed" : ""};
  if (options.part != Direction::Whole)
    append_values(parts, options.part == Direction::Forward ? "forward" : "backward",
                  options.saves ? "saves" : "", join(options.backward, ","));
  if (!options.scratch.empty())
    append_values(parts, "scratch", join(options.scratch, ","));
  if (options.tuning)
    append_values(parts, "tuning", options.tuning->fileName, options.tuning->print(),
                  tuningWarnings.str());
  for (const auto &[name, value] : options.defines)
    append_values(parts, "define", name, value);
  for (const NamedSize &size : request.sizes)
    append_values(parts, size.batch ? "open" : "fixed", size.name, std::to_string(size.size));
  return DiskCache::makeKey(to_vector_of<StringRef>(parts));
}

Expected<Compilation> translateWith(const Request &request, const StringSet<> &open) {
  Expected<Compilation> compilation = Compilation::create(
      request.spec, withSizes(request.options, request.sizes,
                              [&](const NamedSize &size) { return !open.contains(size.name); }));
  if (Error error = compilation ? request.accept(compilation->signature()) : Error::success())
    return error;
  return compilation;
}

Expected<Compilation> translate(const Request &request) {
  StringSet<> wanted;
  for (const NamedSize &size : request.sizes)
    if (size.batch)
      wanted.insert(size.name);
  Expected<Compilation> best = translateWith(request, wanted);
  if (best || wanted.empty())
    return best;

  // Some name must be known: a channel count, or a size that the spec branches on or broadcasts.
  Failure first = takeFailure(best.takeError());
  StringSet<> open;
  best = translateWith(request, open);
  if (!best && first.fault != Fault::Spec) {
    consumeError(best.takeError());
    return make_error<Failure>(first);
  }
  for (const NamedSize &size : request.sizes) {
    if (!best || !size.batch)
      continue;
    open.insert(size.name);
    if (std::optional<Compilation> wider = expectedToOptional(translateWith(request, open)))
      *best = std::move(*wider);
    else
      open.erase(size.name);
  }
  return best;
}

Expected<Program> compile(const Request &request, StringRef key, std::string warnings) {
  // Without an identity, another build's programs could pass for this one's.
  DiskCache cache = buildIdentity().empty() ? DiskCache("", 0) : DiskCache::fromEnvironment();
  if (std::optional<DiskCache::Entry> entry = cache.load(key); entry && entry->size() == 1)
    if (std::optional<Program> program = decodeProgram(entry->front()))
      return std::move(*program);
  Expected<Compilation> compilation = translate(request);
  if (!compilation)
    return compilation.takeError();
  Expected<Program> program = compilation->compile(
      {.warn = [&](StringRef message) { warnings += ("warning: " + message + "\n").str(); }});
  if (!program)
    return program;
  program->explanation += warnings;
  cache.store(key, {encodeProgram(*program)});
  return program;
}

} // namespace

Expected<std::shared_ptr<const Code>> Code::get(const Spec &spec, const JitOptions &options,
                                                const Placement &placement,
                                                ArrayRef<NamedSize> sizes, Accept accept) {
  Request request{spec, options.compile, sizes, accept};
  if (placement.gpu && !options.archGiven)
    request.options.arch = placement.gpu->scheduleArch();
  auto code = std::make_shared<Code>();
  code->placement = placement;
  if (placement.device == Device::Reference) {
    if (Error error = translate(request).moveInto(code->reference))
      return error;
    code->program.plan.signature = code->reference->signature();
    return code;
  }

  std::pair key(placement.gpu, keyOf(request, options.tuningWarnings));
  if (placement.gpu) {
    std::lock_guard lock(resident().mutex);
    if (auto found = resident().code.find(key); found != resident().code.end())
      return found->second;
  }
  if (Error error = compile(request, key.second, options.tuningWarnings).moveInto(code->program))
    return error;
  code->texts = {code->program.source.text(), headerOf(code->program), code->program.explanation};
  if (!placement.gpu)
    return code;
  if (Error error = code->load()) {
    if (options.archGiven || !error.isA<NoRoomForCluster>())
      return error;
    consumeError(std::move(error));
    JitOptions without = options;
    without.compile.arch = NoRoomForCluster::kArchWithout;
    without.archGiven = true;
    return get(spec, without, placement, sizes, accept);
  }
  std::lock_guard lock(resident().mutex);
  return resident().code.try_emplace(key, code).first->second;
}

Error Code::load() {
  copier.emplace(*placement.gpu, resident().compiler);
  return Executable::load(program, *placement.gpu, resident().compiler).moveInto(executable);
}

Error Code::runOnHost(HostCall &call) const {
  if (!reference)
    return emulate(program.source, program.plan, call);
  std::lock_guard lock(referenceMutex);
  return reference->runReference(call);
}

} // namespace fusec
