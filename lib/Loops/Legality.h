// Where a schedule may put each axis of its group.
#pragma once

#include "Loops/Variables.h"

#include "llvm/Support/Error.h"

namespace fusec {

/// The axes over which a reduction is broadcast back.
IndexSet broadcastAxes(const LoopGraph &graph);

/// The axes along which scans run. They lie in one warp: on its lanes and in their registers.
IndexSet scannedAxes(const LoopGraph &graph);

/// How many blocks may share such reductions, as a cluster.
int64_t maxRanks(const LoopGraph &graph);

/// The axes that may lie on the grid: those of the stores and, where all that is stored is the
/// state of one reduction, the axes that it folds; but none over which a reduction is broadcast
/// back.
IndexSet spreadableAxes(const LoopGraph &graph);

/// The axes of the reductions within the operands of the contraction.
IndexSet prologueAxes(const LoopGraph &graph);

/// The rules that need no layout. `KernelPlan::of` applies these and all others.
llvm::Error checkDigitsAndSettings(const LoopGraph &graph, const fuse::Schedule &schedule);

} // namespace fusec
