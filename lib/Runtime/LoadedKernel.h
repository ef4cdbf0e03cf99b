// A kernel that the driver has loaded.
#pragma once

#include "Runtime/Gpu.h"
#include "Runtime/KernelCompiler.h"
#include "Support/Failure.h"

#include <atomic>

namespace fusec {

/// The GPU, or the partition of it, cannot hold a kernel's cluster.
struct NoRoomForCluster : llvm::ErrorInfo<NoRoomForCluster, Failure> {
  /// Its schedules have no clusters, and run on every GPU that does.
  static constexpr llvm::StringLiteral kArchWithout = "sm_80";
  static inline char ID = 0;

  using ErrorInfo::ErrorInfo;
};

/// It belongs to no context: each context of the GPU can launch it.
class LoadedKernel {
public:
  /// `sharedBytes` is the dynamic shared memory of every launch.
  static llvm::Expected<std::unique_ptr<LoadedKernel>>
  load(const Gpu &gpu, const KernelBinary &binary, llvm::StringRef name, int64_t sharedBytes = 0);

  LoadedKernel(const LoadedKernel &) = delete;
  ~LoadedKernel();

  /// Asks the driver whether a cluster of `blocks` such blocks can run.
  llvm::Error checkCluster(const Gpu &gpu, int64_t blocks, int64_t threads) const;

  /// `arguments` point to the values. A context of the GPU must be current. Only a kernel that
  /// waits for those before it on the stream may start early.
  llvm::Error launch(int64_t blocks, int64_t threads, void **arguments, CUstream stream,
                     bool startsEarly = false) const;

private:
  LoadedKernel(const CudaDriver &driver, llvm::StringRef name, int64_t sharedBytes)
      : driver(driver), name(name), sharedBytes(sharedBytes) {}

  CUlaunchConfig configure(int64_t blocks, int64_t threads, CUstream stream) const;

  const CudaDriver &driver;
  std::string name;
  int64_t sharedBytes;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
};

/// A kernel that the first thread to need it compiles and loads. Later calls take no lock.
class LazyKernel {
public:
  llvm::Expected<const LoadedKernel &>
  get(const Gpu &gpu, llvm::StringRef name, int64_t sharedBytes,
      llvm::function_ref<llvm::Expected<const KernelBinary &>()> compile);

private:
  std::mutex mutex;
  std::unique_ptr<LoadedKernel> owner;
  /// Set once `owner` is.
  std::atomic<const LoadedKernel *> ready = nullptr;
};

} // namespace fusec
