#include "Driver/TuningFile.h"

#include "Support/Failure.h"
#include "Support/Files.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace fusec {

constexpr StringLiteral kHeader = "fusec tuning ";
constexpr unsigned kVersion = 2;
constexpr size_t kMaxBytes = size_t{16} << 20;
constexpr size_t kMaxWarnings = 20;
constexpr double kMaxMilliseconds = 1e9;

static StringRef takeWord(StringRef &text) {
  auto [word, rest] = getToken(text);
  text = rest.ltrim();
  return word;
}

static std::optional<TuningFile::Choice> parseChoice(StringRef text) {
  TuningFile::Choice choice;
  choice.group = takeWord(text);
  if (takeWord(text).getAsDouble(choice.milliseconds) || takeWord(text) != "ms" || text.empty())
    return std::nullopt;
  if (!(choice.milliseconds >= 0 && choice.milliseconds < kMaxMilliseconds))
    return std::nullopt;
  choice.schedule = text;
  return choice;
}

Expected<TuningFile> TuningFile::parse(StringRef text, StringRef fileName,
                                       const WarningHandler &warn) {
  text.consume_front("\xef\xbb\xbf");
  // The CR of a CRLF is trimmed with the other white space.
  const char lineEnd = text.contains('\n') ? '\n' : '\r';
  auto [header, rest] = text.split(lineEnd);
  unsigned version = 0;
  if (!header.consume_front(kHeader) || header.trim().getAsInteger(10, version) || version == 0)
    return fail(Fault::Input, "'{0}' is not a tuning file: it does not start with '{1}{2}'",
                fileName, kHeader, kVersion);
  if (version > kVersion)
    return fail(Fault::Input, "'{0}' is a tuning file of a later version than {1}; tune again",
                fileName, kVersion);

  TuningFile file{fileName.str()};
  bool inEntry = false;
  size_t warnings = 0;
  for (size_t number = 2; !rest.empty(); ++number) {
    StringRef line;
    std::tie(line, rest) = rest.split(lineEnd);
    line = line.trim();
    if (line.empty() || line.starts_with("#"))
      continue;
    bool printable = all_of(line, [](char c) { return isPrint(c) || c == '\t' || c & 0x80; });
    StringRef word = takeWord(line);
    if (printable && word == "kernel" && !line.empty()) {
      file.entries.push_back({line.str()});
      inEntry = true;
      continue;
    }
    std::optional<Choice> choice = word == "group" ? parseChoice(line) : std::nullopt;
    if (printable && choice && inEntry) {
      file.entries.back().choices.push_back(*choice);
      continue;
    }
    // If the damaged line began an entry, its groups must not join the entry before it.
    inEntry &= word == "group";
    if (warn && warnings++ < kMaxWarnings)
      warn(formatv("{0}:{1}: skipping a damaged line", fileName, number).str());
  }
  return file;
}

Expected<TuningFile> TuningFile::read(StringRef path, const WarningHandler &warn) {
  Expected<std::string> text = readFile(path, kMaxBytes + 1);
  if (!text)
    return text.takeError();
  if (text->size() > kMaxBytes)
    return fail(Fault::Input, "'{0}' is larger than a tuning file may be, {1} MiB", path,
                kMaxBytes >> 20);
  return parse(*text, path, warn);
}

std::string TuningFile::print() const {
  std::string text = (kHeader + Twine(kVersion) + "\n").str();
  for (const Entry &entry : entries) {
    text += "\nkernel " + entry.key + "\n";
    for (const Choice &choice : entry.choices)
      text += formatv("  group {0} {1:f4} ms {2}\n", choice.group, choice.milliseconds,
                      choice.schedule);
  }
  return text;
}

void TuningFile::record(StringRef key, std::vector<Choice> choices) {
  auto entry = find_if(entries, [&](const Entry &other) { return other.key == key; });
  if (entry == entries.end())
    entries.push_back({key.str(), std::move(choices)});
  else
    entry->choices = std::move(choices);
}

TunedChoices::TunedChoices(const TuningFile *file, StringRef key, WarningHandler warn)
    : file(file), warn(std::move(warn)) {
  if (!file)
    return;
  bool sameName = false;
  for (const TuningFile::Entry &entry : file->entries) {
    if (entry.key == key) {
      choices = entry.choices;
      return;
    }
    sameName |= getToken(entry.key).first == getToken(key).first;
  }
  report((sameName ? "skipping stale entries, tuned for other sizes or options than '"
                   : "there is no entry for '") +
         key + "'");
}

std::string TunedChoices::scheduleOf(StringRef group) {
  asked.insert(group);
  const auto *choice = find_if(choices, [&](const auto &other) { return other.group == group; });
  return choice == choices.end() ? "" : choice->schedule;
}

void TunedChoices::reportRefused(StringRef group, StringRef why) const {
  report("skipping the stale schedule of '" + group + "', which is not a legal one (" + why +
         "); tune again");
}

void TunedChoices::reportUnused() const {
  for (const TuningFile::Choice &choice : choices)
    if (!asked.contains(choice.group))
      report("skipping the stale schedule of '" + choice.group +
             "', which is no group; tune again");
}

void TunedChoices::report(const Twine &message) const {
  if (warn)
    warn((file->fileName + ": " + message).str());
}

} // namespace fusec
