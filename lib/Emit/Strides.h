// Names the strides of a kernel's tensors, so that an offset shows which axis each term moves
// along.
#pragma once

#include "Emit/CodeWriter.h"
#include "Emit/Expr.h"
#include "Emit/NameScope.h"
#include "Emit/Placement.h"
#include "Plan/Size.h"

namespace fusec::emit {

class Strides {
public:
  Strides(kernel::FuncOp func, const Placement &placement);

  /// Declares the constants that the offsets into `tensor` use. `name` is the tensor's.
  void declare(mlir::BlockArgument tensor, llvm::StringRef name, NameScope &scope, CodeWriter &out);

  /// If `op` is an offset into a tensor, rewrites its `size` from `512 * i + 256 * j + k` to
  /// `(2 * i + j) * stride + k`, and appends the strides to its `inputs`.
  void factor(kernel::IndexOp op, Size &size, llvm::SmallVectorImpl<Expr> &inputs) const;

private:
  struct Stride {
    size_t axis;
    int64_t value;
    /// Whether an offset uses it, and whether one does so in 32 bits.
    bool used = false, narrow = false;
    Expr name;
  };
  struct Tensor {
    llvm::SmallVector<Size> shape;
    /// The constant strides above 1, the largest first.
    llvm::SmallVector<Stride> strides;
  };

  Tensor &tensorOf(mlir::BlockArgument argument);
  /// Which stride a term of this weight moves by, or else the number of strides.
  static size_t strideOf(const Tensor &tensor, int64_t weight);

  kernel::FuncOp func;
  llvm::DenseMap<mlir::Value, Tensor> tensors;
  /// The tensor that each offset goes into.
  llvm::DenseMap<mlir::Operation *, mlir::Value> offsets;
};

} // namespace fusec::emit
