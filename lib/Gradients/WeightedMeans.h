// The backward pass of a product whose weights are a softmax.
//
// The softmax's derivative needs, for each row, the sum of its weights times their gradients. The
// product is linear in those weights, so that is also the sum of its results times theirs, which
// are far fewer. The gradients are then centred with it, so it must come from unrounded results.
#pragma once

#include "Fuse/WeightedMean.h"
#include "Gradients/Builder.h"

namespace fusec::gradients {

/// That sum, in the shape of the softmax's total, from the product's `unrounded` result and its
/// `cotangent`. Null unless each result takes the weights of one row only.
mlir::Value sumByResults(const fuse::WeightedMean &mean, mlir::Value unrounded,
                         mlir::Value cotangent, Builder &builder);

/// Makes `value` the same in every kernel that computes it, as `pin` does. But products, and what
/// follows from them element by element, become float32 in place of being rounded. Their operands
/// are pinned too.
void pinUnrounded(mlir::Value value, llvm::DenseSet<mlir::Value> &pinned);

/// Rounds `scores` to float32 before their maximum is taken or subtracted. Beside a mask of -1e9,
/// what a fused subtraction kept would be whole units in an exponent.
void pinShift(mlir::Value scores);

/// Whether a forward pass saves time by keeping the state of `mean`.
bool isWorthKeeping(const fuse::WeightedMean &mean);

} // namespace fusec::gradients
