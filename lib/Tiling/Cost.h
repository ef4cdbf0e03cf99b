// The cost model: what a schedule asks of each part of the GPU, and how long that takes.
//
// It follows the lowering step by step, and counts instructions, cache wavefronts, tensor-core
// cycles, bytes and waits. Rates.h has its constants.
#pragma once

#include "Tiling/Rates.h"
#include "Tiling/Spread.h"

namespace fusec::tiling {

struct Estimate {
  /// Infinite if the schedule cannot run.
  double cycles = HUGE_VAL;
  /// Whether it seems to need more registers than there are, or very long code. It still runs.
  bool isOversized = false;
  /// Cycles if only that resource counted.
  double issue = 0, cache = 0, tensor = 0, level2 = 0, memory = 0, latency = 0;
  double blocks = 0;
  /// How many partial states each result has.
  double partials = 1;
  int64_t registers = 0, sharedBytes = 0;
};

/// Also fills in what follows from the digits: the residency, and the piped loop's stages.
Estimate estimate(const Workload &work, fuse::Schedule &schedule, const Rates &rates = kRates);

} // namespace fusec::tiling
