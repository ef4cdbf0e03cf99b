// Copies between a dense tensor and one with any strides, on the GPU.
#pragma once

#include "Runtime/LoadedKernel.h"

namespace fusec {

/// Thread-safe. The first copy compiles and loads the kernel.
class StridedCopier {
public:
  /// The arguments must outlive this.
  StridedCopier(const Gpu &gpu, KernelCompiler &compiler) : gpu(gpu), compiler(compiler) {}

  /// As `copyStrided`, queued on `stream`, for addresses of any alignment. A context of the GPU
  /// must be current.
  llvm::Error copy(CUdeviceptr to, llvm::ArrayRef<int64_t> toStrides, CUdeviceptr from,
                   llvm::ArrayRef<int64_t> fromStrides, llvm::ArrayRef<int64_t> shape,
                   int64_t elementBytes, CUstream stream) const;

private:
  const Gpu &gpu;
  KernelCompiler &compiler;
  mutable LazyKernel kernel;
};

} // namespace fusec
