// What `bench` and `tune` share: a spec with its made-up call on the GPU, and a timer.
#pragma once

#include "Inputs.h"

#include "Runtime/DeviceMemory.h"

namespace fusec {

/// A spec that has been through the front end, with the sizes of the call to time.
struct Workload {
  static llvm::Expected<Workload> create(const Request &request, llvm::StringRef path,
                                         const Gpu &gpu);

  /// Allocates the tensors, and fills the parameters.
  llvm::Expected<DeviceTensors> place(const Gpu &gpu) const;

  /// A few megabytes that stand for the whole parameter: the GPU repeats them.
  HostTensor makePattern(size_t param) const;

  /// Such as "a.fuse: scale, f32, N = 128".
  std::string title() const;

  Spec spec;
  Inputs inputs;
  Compilation compilation;
  CallSizes sizes;
  std::vector<InputHint> hints;
  uint64_t seed;
};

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
