// The cost model: what a schedule asks of each part of the GPU, and how long that takes.
//
// It counts instructions, cache wavefronts, tensor-core cycles, bytes and waits. Rates.h has its
// constants.
#pragma once

#include "Loops/KernelPlan.h"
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
  /// The settings that suit the digits: the blocks on a multiprocessor, and the loop's stages.
  int64_t residency = 1, stages = 1;
};

/// Of the kernel that `plan` describes, with its shared memory, its patch and its stages.
Estimate estimate(const Workload &work, const KernelPlan &plan, const Rates &rates = kRates);

/// The same with a guess at those, and as many stages as fit. It takes a small part of a plan's
/// time, so a search narrows its candidates down by it.
Estimate sketch(const Workload &work, const fuse::Schedule &schedule);

} // namespace fusec::tiling
