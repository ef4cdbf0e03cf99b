#include "Runtime/LoadedKernel.h"

using namespace llvm;

namespace fusec {
namespace {

/// Lets this thread load and unload code while a graph is being captured, on any thread.
class RelaxedCapture {
public:
  explicit RelaxedCapture(const CudaDriver &driver) : driver(driver) {
    driver.cuThreadExchangeStreamCaptureMode(&mode);
  }
  ~RelaxedCapture() { driver.cuThreadExchangeStreamCaptureMode(&mode); }

private:
  const CudaDriver &driver;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

} // namespace

Expected<std::unique_ptr<LoadedKernel>> LoadedKernel::load(const Gpu &gpu,
                                                           const KernelBinary &binary,
                                                           StringRef name, int64_t sharedBytes) {
  Expected<ContextScope> context = ContextScope::enter(gpu);
  if (!context)
    return context.takeError();
  const CudaDriver &driver = gpu.driver;
  RelaxedCapture relaxed(driver);
  std::unique_ptr<LoadedKernel> loaded(new LoadedKernel(driver, name, sharedBytes));

  CUresult result = driver.cuLibraryLoadData(&loaded->library, binary.cubin.data(), nullptr,
                                             nullptr, 0, nullptr, nullptr, 0);
  if (result == CUDA_SUCCESS)
    result = driver.cuLibraryGetKernel(&loaded->kernel, loaded->library, binary.symbol.c_str());
  // Loading is lazy. Asking for the function makes it happen now, instead of in a launch.
  CUfunction function = nullptr;
  if (result == CUDA_SUCCESS)
    result = driver.cuKernelGetFunction(&function, loaded->kernel);
  if (result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU)
    return fail(Fault::Unavailable,
                "the driver, which is for CUDA {0}.{1}, refuses NVRTC's code; install a newer "
                "driver, or set FUSEC_NVRTC to an NVRTC of CUDA {0}",
                driver.version / 1000, driver.version % 1000 / 10);
  if (Error error = driver.check(result, "load the kernel " + name))
    return error;
  if (sharedBytes > 0)
    if (Error error = driver.check(
            driver.cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        static_cast<int>(sharedBytes), loaded->kernel, gpu.device),
            "give " + name + " " + Twine(sharedBytes) + " bytes of shared memory on " + gpu.name))
      return error;
  return loaded;
}

LoadedKernel::~LoadedKernel() {
  if (!library)
    return;
  RelaxedCapture relaxed(driver);
  driver.cuLibraryUnload(library);
}

CUlaunchConfig LoadedKernel::configure(int64_t blocks, int64_t threads, CUstream stream) const {
  CUlaunchConfig config{};
  config.gridDimX = blocks;
  config.blockDimX = threads;
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = sharedBytes;
  config.hStream = stream;
  return config;
}

Error LoadedKernel::checkCluster(const Gpu &gpu, int64_t blocks, int64_t threads) const {
  Expected<ContextScope> context = ContextScope::enter(gpu);
  if (!context)
    return context.takeError();
  RelaxedCapture relaxed(driver);
  const CUlaunchConfig config = configure(blocks, threads, nullptr);
  CUfunction function = nullptr;
  int clusters = 0;
  CUresult result = driver.cuKernelGetFunction(&function, kernel);
  if (result == CUDA_SUCCESS)
    result = driver.cuOccupancyMaxActiveClusters(&clusters, function, &config);
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE || (result == CUDA_SUCCESS && clusters == 0))
    return make_error<NoRoomForCluster>(
        Fault::Input, formatv("{0} has no room for a cluster of {1} blocks of {2}; compile for the "
                              "architecture {3}, which needs none",
                              gpu.name, blocks, name, NoRoomForCluster::kArchWithout));
  return driver.check(result, "query the clusters of " + Twine(name));
}

Error LoadedKernel::launch(int64_t blocks, int64_t threads, void **arguments, CUstream stream,
                           bool startsEarly) const {
  if (blocks > INT32_MAX)
    return fail(Fault::Input, "the sizes are too large: {0} would need {1} blocks", name, blocks);
  CUlaunchConfig config = configure(blocks, threads, stream);
  CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  config.attrs = &early;
  config.numAttrs = startsEarly ? 1 : 0;
  return driver.check(
      driver.cuLaunchKernelEx(&config, reinterpret_cast<CUfunction>(kernel), arguments, nullptr),
      "launch " + Twine(name));
}

Expected<const LoadedKernel &>
LazyKernel::get(const Gpu &gpu, StringRef name, int64_t sharedBytes,
                function_ref<Expected<const KernelBinary &>()> compile) {
  if (const LoadedKernel *loaded = ready.load(std::memory_order_acquire))
    return *loaded;
  std::lock_guard lock(mutex);
  if (!owner) {
    Expected<const KernelBinary &> binary = compile();
    if (!binary)
      return binary.takeError();
    if (Error error = LoadedKernel::load(gpu, *binary, name, sharedBytes).moveInto(owner))
      return error;
    ready.store(owner.get(), std::memory_order_release);
  }
  return *owner;
}

} // namespace fusec
