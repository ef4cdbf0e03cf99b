// Between the shapes that a caller sees and those of a signature.
//
// A caller's shape has the axes that `...` stands for, and has its channels on axis 1. A port's
// shape is the tensor as it lies in memory:
//
//   declared                         caller's shape   port's shape    caller's strides
//   f32[..., 8]                      [2, 3, 8]        [6, 8]          [24, 8, 1]
//   f32[N, 3, 4, 5] channels_last    [2, 3, 4, 5]     [2, 4, 5, 3]    [60, 1, 15, 3]
#pragma once

#include "Plan/LaunchPlan.h"
#include "Support/Strides.h"

#include "llvm/Support/Error.h"

namespace fusec {

/// The open dimensions of one call, read off its tensors.
class CallSizes {
public:
  explicit CallSizes(const Signature &signature);

  /// Checks the caller's shape of a parameter, and learns the sizes that are not known yet: 5 for
  /// `2 * L + 1` gives `L`. What needs another parameter's sizes first is left to `finish`.
  llvm::Error bind(const Port &param, llvm::ArrayRef<int64_t> shape);

  bool isKnown(size_t dim) const { return values[dim] >= 0; }
  void set(size_t dim, int64_t size);

  /// Gives each unknown dimension its usual size, and checks that the sizes make sense together.
  /// The methods below need this to have succeeded.
  llvm::Error finish();

  llvm::ArrayRef<int64_t> dims() const { return values; }
  Extents memoryShape(const Port &port) const;
  Extents callerShape(const Port &port) const;
  /// The strides that make `callerShape` lie in memory as the port does.
  Extents callerStrides(const Port &port) const;
  int64_t bytes(const Port &port) const;

private:
  llvm::Error checkTheRest();
  std::string spell(const Size &size) const;
  llvm::Error mismatch(const Port &param, llvm::ArrayRef<int64_t> shape) const;

  const Signature *signature;
  /// Negative where unknown.
  Extents values;
  /// The axes that `...` stands for.
  std::optional<Extents> leading;
  /// The parameters, with the caller's shapes, that have an axis which could not be checked yet.
  std::vector<std::pair<const Port *, Extents>> unchecked;
};

/// Fails if the size overflows.
llvm::Expected<int64_t> evaluateSize(const Size &size, llvm::ArrayRef<int64_t> dims);

} // namespace fusec
