// How long a chain takes in each shape. Grouping asks whether it pays, and tiling for the best.
#pragma once

#include "Loops/ChainLayout.h"

namespace fusec {

struct ChainEstimate {
  double cycles = HUGE_VAL;
  /// Cycles if only that resource counted.
  double issue = 0, tensor = 0, level2 = 0, memory = 0, latency = 0;
  double tiles = 0;
};

ChainEstimate estimateChain(const LoopGraph &graph, const Chain &chain, const ChainLayout &layout);

/// The schedules that fit, each with its cycles, best first. None if the graph is neither a
/// chain nor a window over a product.
llvm::SmallVector<std::pair<double, fuse::Schedule>, 0> rankChain(const LoopGraph &graph);

} // namespace fusec
