// Calls the guest's launcher, and runs the grids that it launches.
#pragma once

#include "Emulator/Bridge.h"
#include "Emulator/Emulator.h"
#include "Emulator/GuardedBuffer.h"

namespace fusec::emulator {

struct Counters;

struct Run {
  const CudaSource &source;
  const LaunchPlan &plan;
  Bridge &bridge;
  /// 90 for sm_90.
  int capability;
  EmulatorMode mode;
  unsigned workers;
  llvm::ArrayRef<int64_t> dims;
  uint64_t seed;
  /// Parameters, results, and then the workspace.
  llvm::ArrayRef<GuardedBuffer> buffers;
};

/// In the sandbox's child. The JIT follows the plan, so the launcher must agree with it.
void runLauncher(const Run &run, Counters &counters);

} // namespace fusec::emulator
