#include "Runtime/Gpu.h"

#include "Support/Failure.h"

#include <array>
#include <deque>

using namespace llvm;

namespace fusec {

static Error readProperties(Gpu &gpu, int ordinal) {
  const CudaDriver &driver = gpu.driver;
  std::array<char, 256> name{};
  int major = 0, minor = 0;
  CUresult result = driver.cuDeviceGet(&gpu.device, ordinal);
  if (result == CUDA_SUCCESS)
    result = driver.cuDeviceGetName(name.data(), name.size() - 1, gpu.device);
  for (auto [value, attribute] : {std::pair(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                  std::pair(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                                  std::pair(&gpu.l2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)})
    if (result == CUDA_SUCCESS)
      result = driver.cuDeviceGetAttribute(value, attribute, gpu.device);
  gpu.ordinal = ordinal;
  gpu.name = name.data();
  gpu.capability = 10 * major + minor;
  return driver.check(result, "query GPU " + Twine(ordinal));
}

/// Never destroyed: another thread may launch while the process exits.
static Expected<const std::deque<Gpu> *> listGpus() {
  Expected<const CudaDriver &> driver = CudaDriver::get();
  if (!driver)
    return driver.takeError();
  int count = 0;
  if (Error error = driver->check(driver->cuDeviceGetCount(&count), "count the GPUs"))
    return error;
  auto gpus = std::make_unique<std::deque<Gpu>>();
  for (int ordinal = 0; ordinal < count; ++ordinal)
    if (Error error = readProperties(gpus->emplace_back(*driver), ordinal))
      return error;
  return gpus.release();
}

Expected<const Gpu &> Gpu::get(int ordinal) {
  static const std::deque<Gpu> *gpus = nullptr;
  static const std::string problem = toString(listGpus().moveInto(gpus));
  if (!gpus)
    return fail(Fault::Unavailable, "{0}", problem);
  if (ordinal < 0 || static_cast<size_t>(ordinal) >= gpus->size())
    return fail(Fault::Unavailable, "there is no GPU {0}: the driver shows {1}", ordinal,
                gpus->size());
  const Gpu &gpu = (*gpus)[ordinal];
  if (gpu.capability < 80)
    return fail(Fault::Unavailable, "{0} is sm_{1}; fusec needs sm_80 (Ampere) or later", gpu.name,
                gpu.capability);
  return gpu;
}

/// The device of the thread's context. Asking for it without one is an error to compute-sanitizer.
static std::optional<CUdevice> currentDevice(const CudaDriver &driver) {
  CUcontext context = nullptr;
  CUdevice device = 0;
  if (driver.cuCtxGetCurrent(&context) != CUDA_SUCCESS || !context ||
      driver.cuCtxGetDevice(&device) != CUDA_SUCCESS)
    return std::nullopt;
  return device;
}

Expected<const Gpu &> Gpu::current() {
  Expected<const CudaDriver &> driver = CudaDriver::get();
  if (!driver)
    return driver.takeError();
  // A device's handle is its ordinal.
  return get(currentDevice(*driver).value_or(0));
}

StringRef Gpu::scheduleArch() const {
  if (capability >= 100)
    return capability >= 120 ? "sm_120" : "sm_100";
  if (capability >= 89)
    return capability == 90 ? "sm_90" : "sm_89";
  return capability == 80 ? "sm_80" : "sm_86";
}

Expected<std::string> Gpu::binaryArch(StringRef planArch) const {
  std::string own = ownArch();
  // Only an architecture with this suffix has instructions that later ones lack.
  if (!planArch.ends_with("a"))
    return own;
  if (planArch.drop_back() == own)
    return planArch.str();
  return fail(Fault::Input, "code for {0} cannot run on {1}, which is {2}", planArch.drop_back(),
              name, own);
}

Expected<ContextScope> ContextScope::enter(const Gpu &gpu) {
  const CudaDriver &driver = gpu.driver;
  if (currentDevice(driver) == gpu.device)
    return ContextScope(nullptr);
  std::lock_guard lock(gpu.mutex);
  if (!gpu.primary)
    if (Error error = driver.check(driver.cuDevicePrimaryCtxRetain(&gpu.primary, gpu.device),
                                   "create a CUDA context"))
      return error;
  if (Error error = driver.check(driver.cuCtxPushCurrent(gpu.primary), "enter the CUDA context"))
    return error;
  return ContextScope(&driver);
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed)
    pushed->cuCtxPopCurrent(&popped);
}

} // namespace fusec
