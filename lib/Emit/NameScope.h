// Turns wished-for names into identifiers that are valid and unique.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/StringSet.h"

#include <string>

namespace fusec::emit {

/// The names of one pair of braces. None of them shadows a name of an enclosing scope.
class NameScope {
public:
  explicit NameScope(const NameScope *parent = nullptr) : parent(parent) {}

  /// Keeps `name` for something that is declared elsewhere.
  void reserve(llvm::StringRef name) { reserved.insert(name); }

  /// `wish` if it is free. A reserved name gains an underscore, and one that is taken a number.
  std::string take(llvm::StringRef wish);

  bool isFree(llvm::StringRef name) const { return !isTaken(name) && !isReserved(name); }

private:
  bool isReserved(llvm::StringRef name) const;
  bool isTaken(llvm::StringRef name) const;

  const NameScope *parent;
  llvm::StringSet<> reserved;
  /// Each name taken here, and the last number that this scope has appended to each stem.
  llvm::StringSet<> taken;
  llvm::StringMap<unsigned> lastNumber;
};

/// `text` with only letters, digits and single underscores between them.
std::string toIdentifier(llvm::StringRef text);

} // namespace fusec::emit
