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
  /// The state of no elements. For integers, an infinity stands for the end of their range.
  llvm::ArrayRef<double> identity;
  /// The definitions, which the interpreter runs: take in one element, or another state.
  void (*add)(double *state, double element);
  void (*merge)(double *state, const double *other);
  /// If the components are independent, the scalar function that joins two of them; otherwise
  /// empty. Only such a monoid folds integers.
  llvm::StringLiteral join;
  /// Without a `join`, the device library's `add(float &component..., float element)`
  /// and `merge(float &component..., float other...)`; otherwise empty.
  llvm::StringLiteral deviceAdd = "";
  llvm::StringLiteral deviceMerge = "";
  /// One pass over elements that are all at hand. The device library's functions take the state's
  /// components and then the scratch values.
  struct Sweep {
    /// Takes in one element.
    llvm::StringLiteral gather;
    /// Threads can share the sweep: these components are then joined by the scalar function.
    llvm::ArrayRef<unsigned> gathered;
    llvm::StringLiteral join;
    /// Runs once afterwards, unless it is empty.
    llvm::StringLiteral finish = "";
  };
  /// A cheaper way to fill an empty state, if there is one.
  llvm::ArrayRef<Sweep> sweeps;
  /// The names of the values, at first zero, that only the sweeps need.
  llvm::ArrayRef<llvm::StringLiteral> scratch;
  /// Roughly how many instructions taking in one element costs.
  unsigned cost = 1;
};

/// Null if there is none of that name.
const Monoid *findMonoid(llvm::StringRef name);

/// The monoid of `count` sums side by side, each of its own terms.
constexpr size_t kMaxSums = 4;
const Monoid &monoidOfSums(size_t count);

} // namespace fusec
