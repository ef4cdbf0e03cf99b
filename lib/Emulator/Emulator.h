// Runs an emitted CUDA file on the CPU, and catches the mistakes that a GPU would hide.
#pragma once

#include "Plan/CudaSource.h"
#include "Plan/HostTensor.h"

#include "llvm/Support/Error.h"

#include <functional>

namespace fusec {

/// One of the ways in which a GPU may run a program. A right program gives the same bits in all.
struct EmulatorMode {
  /// Copies and matrix instructions complete as late as they may, not as soon as they start.
  bool late = false;
  /// Threads and blocks take their turns from the last to the first.
  bool reversed = false;
  /// Tensors are aligned only to their element, and the workspace not at all.
  bool misaligned = false;
  /// Buffers start right after a guard page, instead of ending right before one.
  bool guardFront = false;
};

struct EmulatorProgress {
  llvm::StringRef kernel;
  int64_t blocksDone = 0, blocks = 0;
  /// Since the call began.
  double seconds = 0;
};

struct EmulatorOptions {
  EmulatorMode mode;
  /// Also runs a set of other modes, which must give the same bits.
  bool allModes = false;
  /// How many processes may share a large grid. 0 is one for each core.
  unsigned workers = 0;
  /// Called on the caller's thread a few times a second. Returning false cancels the call.
  std::function<bool(const EmulatorProgress &)> progress;
};

/// Compiles the kernels and the launcher with the host's C++ compiler, and calls the launcher.
/// Fills in `call.results` and updates the `mut` parameters; after an error, `call` is unchanged.
/// Kernels run in child processes, so that no fault of theirs can harm the caller.
/// A call that does not fit the plan is `Fault::Input`, and a missing compiler `Unavailable`.
/// Whatever else stops the run, such as a kernel's mistake, is `Device`, as on a GPU.
llvm::Error emulate(const CudaSource &source, const LaunchPlan &plan, HostCall &call,
                    const EmulatorOptions &options = {});

} // namespace fusec
