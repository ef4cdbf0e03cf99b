// All that follows from a group's loops and its schedule: layouts, threads and shared memory.
//
// A schedule is legal if it has a plan. Lowering writes what the plan says, and `--explain`
// reports it.
#pragma once

#include "Loops/BoxStore.h"
#include "Loops/ChainLayout.h"
#include "Loops/HaloLayout.h"
#include "Loops/Stack.h"

#include <variant>

namespace fusec {

struct ChainPlan {
  Chain chain;
  ChainLayout layout;
};

struct HaloPlan {
  Halo halo;
  HaloLayout layout;
};

struct KernelPlan {
  /// Fails, with the reason, unless the schedule computes the graph and fits its target.
  static llvm::Expected<KernelPlan> of(const LoopGraph &graph, const fuse::Schedule &schedule);

  Variables variables;
  /// Set for every main loop on tensor cores, with the layout of that loop.
  std::optional<MatrixLayout> matrix;
  std::variant<std::monostate, StageLayout, PipeLayout, ChainPlan, StackPlan> loop;
  /// Set if an earlier product passes through shared memory, on its way to that loop.
  std::optional<HaloPlan> halo;
  /// Set if the copy engine stores the results.
  std::optional<BoxStore> boxes;
  /// Of a block, with its producers.
  int64_t threads = 0;
  /// The most that a block takes: for its main loop, its exchanges and its boxes.
  int64_t sharedBytes = 0;
};

inline llvm::Error checkSchedule(const LoopGraph &graph, const fuse::Schedule &schedule) {
  return KernelPlan::of(graph, schedule).takeError();
}

} // namespace fusec
