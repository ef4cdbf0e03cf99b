// What `bench` and `tune` share: a timer, and the loop over their specs.
#pragma once

#include "CommandLine.h"

#include "Runtime/DeviceMemory.h"

namespace fusec {

/// Times work on the default stream, with the L2 cache flushed before each sample.
class Timer {
public:
  /// A context of the GPU must be current for as long as the result lives.
  static llvm::Expected<std::unique_ptr<Timer>> create(const Gpu &gpu);

  Timer(const Timer &) = delete;
  ~Timer();

  /// The median milliseconds of each kernel. The events between them take some time too.
  llvm::Expected<std::vector<double>> timeKernels(const Executable &executable,
                                                  const DeviceCall &call, unsigned repeats);

  /// The median milliseconds of a whole call.
  llvm::Expected<double> timeCall(const Executable &executable, const DeviceCall &call,
                                  unsigned repeats);

  /// How many calls of that length fill the budget, within sensible bounds.
  static unsigned repeatsFor(double milliseconds, double budgetMilliseconds);

private:
  Timer(const CudaDriver &driver, DeviceBuffer scratch)
      : driver(driver), scratch(std::move(scratch)) {}

  /// Runs `step` with each index below `steps`, `repeats` times over. Returns the median
  /// milliseconds of each step.
  llvm::Expected<std::vector<double>> timeSteps(size_t steps, unsigned repeats,
                                                llvm::function_ref<llvm::Error(size_t)> step);

  const CudaDriver &driver;
  DeviceBuffer scratch;
  std::vector<CUevent> events;
};

/// Calls `work` with the position of each spec, in a context of the GPU. A spec that fails is
/// reported, and the others still run unless it has left the GPU unusable.
llvm::Error forEachSpecOnGpu(const Request &request, const Gpu &gpu,
                             llvm::function_ref<llvm::Error(size_t, Timer &)> work);

} // namespace fusec
