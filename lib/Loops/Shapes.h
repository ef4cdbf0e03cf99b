// Ranks the schedules of a chain, a stack, or a window over a product. Each of those follows from a
// shape, a few numbers that can be tried one by one.
#pragma once

#include "Fuse/Schedule.h"
#include "Loops/LoopGraph.h"

namespace fusec {

struct ShapeEstimate {
  double cycles = HUGE_VAL;
  /// Cycles if only that resource counted.
  double issue = 0, shared = 0, tensor = 0, level2 = 0, memory = 0, latency = 0;
  double tiles = 0;
  int64_t registers = 0;

  /// All of those together: their sum for an `order` of 1, and ever nearer to the largest above.
  double overlapped(double order) const;
};

/// Schedules, each with its cycles, best first.
using Ranking = llvm::SmallVector<std::pair<double, fuse::Schedule>, 0>;

/// The schedules that fit. None if the graph is of no such kind.
Ranking rankShapes(const LoopGraph &graph);

} // namespace fusec
