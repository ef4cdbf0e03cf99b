// A kernel that the driver has loaded.
#pragma once

#include "Runtime/Gpu.h"
#include "Runtime/KernelCompiler.h"

namespace fusec {

/// It belongs to no context: each context of the GPU can launch it.
class LoadedKernel {
public:
  /// `sharedBytes` is the dynamic shared memory of every launch.
  static llvm::Expected<std::unique_ptr<LoadedKernel>>
  load(const Gpu &gpu, const KernelBinary &binary, llvm::StringRef name, int64_t sharedBytes = 0);

  LoadedKernel(const LoadedKernel &) = delete;
  ~LoadedKernel();

  /// `arguments` point to the values. A context of the GPU must be current.
  llvm::Error launch(int64_t blocks, int64_t threads, void **arguments, CUstream stream) const;

private:
  LoadedKernel(const CudaDriver &driver, llvm::StringRef name, int64_t sharedBytes)
      : driver(driver), name(name), sharedBytes(sharedBytes) {}

  const CudaDriver &driver;
  std::string name;
  int64_t sharedBytes;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
};

} // namespace fusec
