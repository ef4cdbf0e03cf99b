// Checks a schedule's outputs against those of the default schedule, on the GPU.
#pragma once

#include "Invocation.h"

namespace fusec {

class ResultCheck {
public:
  /// Runs `baseline` and keeps its outputs. The arguments but that one must outlive the result.
  static llvm::Expected<ResultCheck> create(const Invocation &invocation, DeviceTensors &tensors,
                                            const Executable &baseline, const Gpu &gpu,
                                            KernelCompiler &compiler);

  /// Runs `executable` on the same inputs, into poisoned memory. Returns what differs, or nothing.
  llvm::Expected<std::optional<std::string>> findMismatch(const Executable &executable);

private:
  struct Output {
    const Port *port;
    const DeviceBuffer *found;
    DeviceBuffer expected;
    double tolerance = 0;
  };

  ResultCheck(const Invocation &invocation, DeviceTensors &tensors)
      : invocation(&invocation), tensors(&tensors) {}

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
