// A product that takes a softmax as its weights, and what a forward pass can keep of it.
//
// With the softmax's maximum and total, and the product's result before it is rounded, a backward
// pass needs no loop of its own over the weights. Gradients/WeightedMeans.h says why.
#pragma once

#include "Fuse/GradientOps.h"

namespace fusec::fuse {

/// The rule of the `fuse.derivative` that ties a product to its unrounded result.
constexpr llvm::StringLiteral kUnrounded = "unrounded";

struct WeightedMean {
  ContractOp product;
  /// From the product's operand back to the softmax. Each is linear in the next.
  llvm::SmallVector<mlir::Value> path;
  DerivativeOp softmax;

  /// Nothing unless `value` is linear in such a product, element by element. Its operands must be
  /// of bfloat16: in a finer type, the tensor cores' truncation would show in the gradients.
  static std::optional<WeightedMean> of(mlir::Value value);

  /// The product's other operand.
  mlir::Value values() const { return product->getOperand(product->getOperand(0) == path[0]); }
  /// What the softmax is taken of.
  mlir::Value scores() const;
  /// Its sum of exponentials, which has size 1 on its axes.
  mlir::Value total() const;
  /// The reduction to its maximum and total. Null once those come from elsewhere.
  ReduceOp statistics() const;

  /// Has the product's users take `unrounded`, which must come before them. By default that is the
  /// same product in float32. Returns it.
  mlir::Value takeResult(mlir::Value unrounded = {}) const;
};

} // namespace fusec::fuse
