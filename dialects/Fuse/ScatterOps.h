// `fuse.scatter` and `fuse.scan`, and what grouping makes of them. ScatterOps.td describes the ops.
#pragma once

#include "Fuse/Fuse.h"

#define GET_OP_CLASSES
#include "Fuse/ScatterOps.h.inc"

namespace fusec::fuse {

/// Whether `op` has kernels of its own, as the last op of a `fuse.fixed_group`. Only a short scan
/// can do without.
inline bool isFixed(mlir::Operation *op) {
  return llvm::isa_and_present<ScatterOp, SortOp, ScanOp>(op);
}

/// The operands of such an op that its kernels compute for themselves. They have one shape.
llvm::SmallVector<mlir::Value, 2> fusedOperandsOf(mlir::Operation *fixed);

/// The row of the monoids' table whose states the scan joins, or null for "linear". A product of
/// floats counts its powers of two apart.
const Monoid *monoidOf(ScanOp op);

} // namespace fusec::fuse
