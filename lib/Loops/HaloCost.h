// How long a window over a product takes in each shape.
#pragma once

#include "Loops/ChainCost.h"
#include "Loops/HaloLayout.h"

namespace fusec {

struct HaloEstimate : ChainEstimate {
  double shared = 0;
  int64_t registers = 0, residency = 0;
};

HaloEstimate estimateHalo(const LoopGraph &graph, const Halo &halo, const HaloLayout &layout);

/// The best schedules that fit, each with its cycles, best first. None if the graph has no halo.
llvm::SmallVector<std::pair<double, fuse::Schedule>, 0> rankHalo(const LoopGraph &graph);

} // namespace fusec
