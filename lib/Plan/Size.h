// Sizes that depend on a program's open dimensions.
#pragma once

#include "llvm/ADT/ArrayRef.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace fusec {

/// An integer expression over the open dimensions.
struct Size {
  enum class Kind : uint8_t { Constant, Dim, Add, Mul, FloorDiv, CeilDiv, Mod };

  Kind kind = Kind::Constant;
  /// The constant, or which dimension.
  int64_t value = 0;
  /// Two, for the other kinds.
  std::vector<Size> operands;

  /// Nothing if it overflows. A division by zero gives 0.
  std::optional<int64_t> evaluate(llvm::ArrayRef<int64_t> dims) const;
};

} // namespace fusec
