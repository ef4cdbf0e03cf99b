// The rules of `fuse-simplify`. Each may replace the rewriter's op, which it is given again.
#pragma once

#include "Rewrites/Rewriter.h"

namespace fusec::rewrites {

/// Views, constants, identities and reductions of one element: all that holds in every mode.
void tidy(mlir::Operation *op, Rewriter &rewriter);

/// A scan with its monoid's identity put before it is the scan of terms that start with that.
void padBeforeScan(fuse::MapOp op, Rewriter &rewriter);

/// Counts a product's powers of two apart, since some of its factors may overflow or vanish
/// together where all of them do not. Scaling by a power of two changes no rounding.
void keepExponentApart(fuse::ReduceOp op, Rewriter &rewriter);

/// Negates a product's result in place of an operand, which can then be copied as it is.
void negateAfterProduct(fuse::ContractOp op, Rewriter &rewriter);

/// Moves a gather before the maps whose result would be stored only for it to read. `takesFew` says
/// that the gathers of that result take no more elements than it has. With `maySum`, a gather may
/// become a sum, which turns -0 into 0.
void moveGather(fuse::GatherOp op, bool takesFew, bool maySum, Rewriter &rewriter);

/// Turns a division into a product. With `beforeJump`, only where that rounds no differently.
void avoidDivision(fuse::MapOp op, bool beforeJump, Rewriter &rewriter);

/// Joins a constant scale or offset with the one before it.
void joinAffineSteps(fuse::MapOp op, Rewriter &rewriter);

/// Keeps a sum or difference from fusing with a product on which both of its operands depend.
void keepApart(fuse::MapOp op);

/// Moves a sum before the affine maps, the contraction or the other sum that it follows.
void moveSum(fuse::ReduceOp op, Rewriter &rewriter);

/// Moves a maximum or minimum before the monotone maps that it follows.
void moveExtremum(fuse::ReduceOp op, Rewriter &rewriter);

} // namespace fusec::rewrites
