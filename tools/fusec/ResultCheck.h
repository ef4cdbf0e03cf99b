// Checks a schedule's outputs against those of the default schedule, on the GPU.
#pragma once

#include "Invocation.h"

namespace fusec {

class ResultCheck {
public:
  /// Runs `executable` into poisoned memory, and fails if its outputs differ from those in `check`.
  /// If that is empty, it is made from this one, and the other arguments must outlive it.
  static llvm::Error verify(std::optional<ResultCheck> &check, const Executable &executable,
                            const Invocation &invocation, DeviceTensors &tensors, const Gpu &gpu,
                            KernelCompiler &compiler);

private:
  struct Output {
    const Port *port;
    const DeviceBuffer *found;
    DeviceBuffer expected;
    double tolerance = 0;
  };

  ResultCheck(const Invocation &invocation, DeviceTensors &tensors)
      : invocation(&invocation), tensors(&tensors) {}

  static llvm::Expected<ResultCheck> create(const Invocation &invocation, DeviceTensors &tensors,
                                            const Executable &baseline, const Gpu &gpu,
                                            KernelCompiler &compiler);
  llvm::Error compare(const Executable &executable);
  llvm::Error keepOutputs(const CudaDriver &driver);
  llvm::Error calibrate(const Executable &baseline);
  /// Sets the parameters first: all of them, or only those that a call changes.
  llvm::Error run(const Executable &executable, bool allParams, bool nudged);
  /// ‖found − expected‖ / ‖expected‖.
  llvm::Expected<double> measure(const Output &output) const;

  const Invocation *invocation;
  DeviceTensors *tensors;
  std::vector<Output> outputs;
  std::unique_ptr<LoadedKernel> kernel;
  DeviceBuffer sums;
};

} // namespace fusec
