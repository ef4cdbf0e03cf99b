#include "Plan/Names.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/GlobPattern.h"

#include <vector>

using namespace llvm;

namespace fusec {
namespace {

/// Names and glob patterns, separated by white space. A line that starts with `#` is a comment.
class WordList {
public:
  explicit WordList(StringRef text) {
    for (StringRef line : split(text, '\n')) {
      if (line.starts_with("#"))
        continue;
      SmallVector<StringRef> entries;
      SplitString(line, entries);
      for (StringRef entry : entries) {
        if (entry.find_first_of("*[") == StringRef::npos)
          words.insert(entry);
        else
          patterns.push_back(cantFail(GlobPattern::create(entry)));
      }
    }
  }

  bool contains(StringRef name) const {
    if (name.ends_with("_"))
      return false;
    return words.contains(name) ||
           any_of(patterns, [&](const GlobPattern &pattern) { return pattern.match(name); });
  }

private:
  StringSet<> words;
  std::vector<GlobPattern> patterns;
};

} // namespace

bool isPlainIdentifier(StringRef name) {
  return !name.empty() && isAlpha(name.front()) && !name.contains("__") &&
         all_of(name, [](char c) { return isAlnum(c) || c == '_'; });
}

bool isReservedWord(StringRef name) {
  static const WordList kWords(
#include "Plan/ReservedWords.txt.inc"
  );
  return kWords.contains(name);
}

bool isGlobalName(StringRef name) {
  static const WordList kNames(
#include "Plan/GlobalNames.txt.inc"
  );
  return kNames.contains(name);
}

} // namespace fusec
