// One GPU, and the context in which work for it runs.
#pragma once

#include "Runtime/CudaDriver.h"

#include <mutex>

namespace fusec {

class Gpu {
public:
  /// Lives as long as the process.
  static llvm::Expected<const Gpu &> get(int ordinal);

  /// The GPU of the thread's context, or else the first.
  static llvm::Expected<const Gpu &> current();

  /// The architecture to schedule for, such as `sm_90`.
  llvm::StringRef scheduleArch() const;

  std::string ownArch() const { return "sm_" + std::to_string(capability); }

  /// What NVRTC must compile for, to run a plan of that architecture here.
  llvm::Expected<std::string> binaryArch(llvm::StringRef planArch) const;

  const CudaDriver &driver;
  int ordinal = 0;
  CUdevice device = 0;
  std::string name;
  /// 90 for compute capability 9.0.
  int capability = 0;
  int l2Bytes = 0;

  explicit Gpu(const CudaDriver &driver) : driver(driver) {}

private:
  friend class ContextScope;

  mutable std::mutex mutex;
  /// Retained when a thread first comes without a context of its own.
  mutable CUcontext primary = nullptr;
};

/// Keeps the thread's context if it is on the GPU, and otherwise makes the GPU's primary context
/// current for as long as this lives.
class ContextScope {
public:
  static llvm::Expected<ContextScope> enter(const Gpu &gpu);

  ContextScope(ContextScope &&other) noexcept : pushed(std::exchange(other.pushed, nullptr)) {}
  ~ContextScope();

private:
  explicit ContextScope(const CudaDriver *pushed) : pushed(pushed) {}

  /// Null if there is nothing to pop.
  const CudaDriver *pushed;
};

} // namespace fusec
