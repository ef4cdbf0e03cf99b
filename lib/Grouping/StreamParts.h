// Shares the long sum of a chain with few rows out among blocks, as a weight's gradient needs.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec {

/// A fold's terms with the number of their part as a first axis, and their place in it on one axis.
class StreamParts {
public:
  /// For a fold over `axes`, whose `terms` span all of those and its rows. Nothing if the rows
  /// alone keep the GPU busy, or if no parts divide the sum evenly.
  static std::optional<StreamParts> of(mlir::Operation *fold, llvm::ArrayRef<int64_t> axes,
                                       mlir::Value terms);

  /// The type and index of the view that shows an operand in parts.
  std::pair<fuse::TensorType, mlir::AffineMap> viewOf(fuse::TensorType operand) const;

  mlir::AffineExpr count, length;
  /// The fold's axis that stands for all of them.
  int64_t stream = 0;

private:
  /// Those that are longer than 1, each with its extent.
  llvm::SmallVector<std::pair<int64_t, mlir::AffineExpr>> folded;
  unsigned symbols = 0;
};

} // namespace fusec
