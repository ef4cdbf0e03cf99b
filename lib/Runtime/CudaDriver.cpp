#include "Runtime/CudaDriver.h"

#include "Runtime/SharedLibrary.h"
#include "Support/Failure.h"

#include <atomic>

using namespace llvm;

namespace fusec {

static std::atomic<int> initialisedVersion = 0;

static Error load(CudaDriver &driver) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return fail(Fault::Unavailable,
                "no NVIDIA driver was found ({0}); install one for CUDA 12 or later", dlerror());
#define FUSEC_LOAD(function)                                                                       \
  if (!findSymbol(library, FUSEC_SYMBOL_NAME(function), driver.function))                          \
    return fail(Fault::Unavailable,                                                                \
                "the NVIDIA driver is too old to have {0}; install one for CUDA 12 or later",      \
                #function);
  FUSEC_DRIVER_FUNCTIONS(FUSEC_LOAD)
#undef FUSEC_LOAD
  // The second version came with CUDA 12.8, and takes the same arguments.
  if (!findSymbol(library, "cuEventElapsedTime_v2", driver.elapsedTime))
    findSymbol(library, "cuEventElapsedTime", driver.elapsedTime);

  if (Error error = driver.check(driver.cuInit(0), "start the NVIDIA driver"))
    return fail(Fault::Unavailable,
                "no GPU is usable: {0}; check nvidia-smi and "
                "CUDA_VISIBLE_DEVICES",
                toString(std::move(error)));
  if (Error error = driver.check(driver.cuDriverGetVersion(&driver.version), "query the driver"))
    return error;
  initialisedVersion = driver.version;
  return Error::success();
}

Expected<const CudaDriver &> CudaDriver::get() {
  static CudaDriver driver;
  static const std::string problem = toString(load(driver));
  if (!problem.empty())
    return fail(Fault::Unavailable, "{0}", problem);
  return driver;
}

int CudaDriver::versionInUse() { return initialisedVersion; }

Error CudaDriver::describe(CUresult result, const Twine &action) const {
  const char *name = nullptr, *meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &meaning) != CUDA_SUCCESS)
    return fail(Fault::Device, "cannot {0}: CUDA error {1}", action.str(),
                static_cast<int>(result));
  return fail(Fault::Device, "cannot {0}: {1} ({2})", action.str(), meaning, name);
}

} // namespace fusec
