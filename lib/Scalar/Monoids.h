// The table of monoids that `fuse.reduce` folds with.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace fusec {

/// A state of a few numbers, and an associative way to join two states.
struct Monoid {
  llvm::StringLiteral name;
  /// The names of the state's components.
  llvm::ArrayRef<llvm::StringLiteral> components;
  /// The state of no elements.
  llvm::ArrayRef<double> identity;
  /// The definitions, which the interpreter runs: take in one element, or another state.
  void (*add)(double *state, double element);
  void (*merge)(double *state, const double *other);
  /// With one component, the scalar function that joins two states; otherwise empty.
  llvm::StringLiteral join;
  /// With several components, the device library's `add(float &component..., float element)`
  /// and `merge(float &component..., float other...)`; otherwise empty.
  llvm::StringLiteral deviceAdd = "";
  llvm::StringLiteral deviceMerge = "";
  /// A cheaper way to fill an empty state from elements that are all at hand: the first function
  /// takes each in, the second, if any, runs once, and the third takes each in again.
  llvm::StringLiteral deviceSweeps[3] = {"", "", ""};
  /// How threads share such sweeps: for each component, which of the two gathers it, and the scalar
  /// function that joins what two threads have gathered.
  struct Share {
    unsigned sweep;
    llvm::StringLiteral join;
  };
  llvm::ArrayRef<Share> shares;
  /// Roughly how many instructions taking in one element costs.
  unsigned cost = 1;
};

/// Null if there is none of that name.
const Monoid *findMonoid(llvm::StringRef name);

} // namespace fusec
