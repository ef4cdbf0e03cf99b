// The rules of `fuse-simplify`. Each may replace the rewriter's op, which it is given again.
#pragma once

#include "Rewrites/Rewriter.h"

namespace fusec::rewrites {

/// Views, constants, reductions of one element and whole powers: all that holds in every mode.
void tidy(mlir::Operation *op, Rewriter &rewriter);

/// The maps whose value reaches a function with jumps, such as `floor`, through maps and views.
llvm::DenseSet<mlir::Operation *> findMapsBeforeJumps(fuse::ProgramOp program);

/// Turns a division into a product, and joins constant scales and offsets. With `beforeJump`, only
/// where that rounds no differently.
void foldArithmetic(fuse::MapOp op, bool beforeJump, Rewriter &rewriter);

/// Moves a sum before the affine maps, the contraction or the other sum that it follows.
void moveSum(fuse::ReduceOp op, Rewriter &rewriter);

/// Moves a maximum or minimum before the monotone maps that it follows.
void moveExtremum(fuse::ReduceOp op, Rewriter &rewriter);

} // namespace fusec::rewrites
