// Where a call runs, which follows from the options and from where its tensors are.
#pragma once

#include "Jit/JitOptions.h"
#include "Runtime/Gpu.h"

#include "fusec/dlpack.h"

namespace fusec {

struct Placement {
  static llvm::Expected<Placement> choose(const JitOptions &options, const Declaration &declaration,
                                          llvm::ArrayRef<DLTensor> params);

  /// Refuses a tensor in memory that the device cannot reach.
  llvm::Error checkReach(llvm::StringRef name, DLDevice where) const;

  /// Where results belong.
  DLDevice memory() const { return gpu ? DLDevice{kDLCUDA, gpu->ordinal} : DLDevice{kDLCPU, 0}; }

  bool operator==(const Placement &) const = default;

  Device device = Device::Emulator;
  /// Only for `Device::Cuda`.
  const Gpu *gpu = nullptr;
};

} // namespace fusec
