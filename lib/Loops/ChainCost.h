// How long a chain takes in each shape. Grouping asks whether it pays, and tiling for the best.
#pragma once

#include "Loops/ChainLayout.h"

namespace fusec {

struct ChainEstimate {
  double cycles = HUGE_VAL;
  /// Cycles if only that resource counted.
  double issue = 0, shared = 0, tensor = 0, level2 = 0, memory = 0, latency = 0;
  double tiles = 0;
  int64_t registers = 0;
};

/// Schedules, each with its cycles, best first.
using Ranking = llvm::SmallVector<std::pair<double, fuse::Schedule>, 0>;

ChainEstimate estimateChain(const LoopGraph &graph, const Chain &chain, const ChainLayout &layout);

/// The schedules that fit. None unless the graph is a chain, a stack, or a window over a product.
Ranking rankChain(const LoopGraph &graph);

} // namespace fusec
