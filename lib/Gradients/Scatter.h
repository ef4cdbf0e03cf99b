// Gathers and scatters, each of which is the other's transpose, and scans.
#pragma once

#include "Fuse/ScatterOps.h"
#include "Gradients/Builder.h"

namespace fusec::gradients {

/// For each element of the source, the sum of `cotangent` wherever `gather` picked it.
mlir::Value transposeGather(fuse::GatherOp gather, mlir::Value cotangent, Builder &builder);

/// Whether `op` is a scatter whose gradient compares its operands with its result.
bool findsExtrema(mlir::Operation *op);

/// The gradient of the terms, or else of the base. As in PyTorch, equal extrema share it, and a
/// term gets it even if a later one takes its place.
mlir::Value transposeScatter(fuse::ScatterOp scatter, bool byTerms, mlir::Value cotangent,
                             Builder &builder);

/// The gradient of each operand, from a scan in the other direction.
llvm::SmallVector<mlir::Value, 2> transposeScan(fuse::ScanOp scan, mlir::Value cotangent,
                                                Builder &builder);

} // namespace fusec::gradients
