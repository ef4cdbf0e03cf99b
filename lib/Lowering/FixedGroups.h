// Writes the kernels of a `fuse.fixed_group`. Its own kernel comes last.
#pragma once

#include "Fuse/ScatterOps.h"
#include "Lowering/Memories.h"

namespace fusec::lowering {

/// What all the kernels of one group share.
struct FixedGroup {
  FixedGroup(fuse::FixedGroupOp op, kernel::ProgramOp program, Memories &memories);

  /// The graph's axes, where the fused operands are needed at `index`.
  Placement place(const Variables &variables, llvm::ArrayRef<mlir::AffineExpr> index) const;

  fuse::FixedGroupOp op;
  kernel::ProgramOp program;
  Memories &memories;
  /// It computes the fused operands.
  const LoopGraph graph;
  MemoryMap inputs;
};

void lowerFixedGroup(fuse::FixedGroupOp op, kernel::ProgramOp program, Memories &memories);

void lowerScatter(FixedGroup &group, fuse::ScatterOp op);
void lowerScan(FixedGroup &group, fuse::ScanOp op);
void lowerSort(FixedGroup &group, fuse::SortOp op);

/// A variable for `value`, or for the last number below `extent` if that is less. Threads past the
/// end so repeat the last one's work, and need no guard until they store.
mlir::AffineExpr defineClamped(Thread &thread, const llvm::Twine &name, mlir::AffineExpr value,
                               mlir::AffineExpr extent);

} // namespace fusec::lowering
