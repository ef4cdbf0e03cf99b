#include "Emit/NameScope.h"

#include "Plan/Names.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace fusec::emit {

std::string toIdentifier(StringRef text) {
  std::string name;
  for (char c : text) {
    if (isAlnum(c))
      name += c;
    else if (!name.empty() && name.back() != '_')
      name += '_';
  }
  if (name.empty())
    return "value";
  if (name.back() == '_')
    name.pop_back();
  return isDigit(name.front()) ? "v" + name : name;
}

bool NameScope::isReserved(StringRef name) const {
  return reserved.contains(name) || (parent ? parent->isReserved(name) : isReservedWord(name));
}

bool NameScope::isTaken(StringRef name) const {
  return taken.contains(name) || (parent && parent->isTaken(name));
}

std::string NameScope::take(StringRef wish) {
  const std::string stem = toIdentifier(wish);
  auto escape = [&](const std::string &name) { return isReserved(name) ? name + "_" : name; };
  std::string name = escape(stem);
  while (!isFree(name)) {
    unsigned &number = lastNumber.try_emplace(stem, 1).first->second;
    name = escape(stem + (isDigit(stem.back()) ? "_" : "") + utostr(++number));
  }
  taken.insert(name);
  return name;
}

} // namespace fusec::emit
