#include "Driver.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <elf.h>
#include <sstream>
#include <utility>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming)
#define __CUDACC__
#define __device__
#define __global__ static
#define __grid_constant__
#define __shared__
#define __syncthreads()
struct int4 {
  int words[4];
};
constexpr struct {
  int x;
} gridDim{1}, blockDim{1}, blockIdx{0}, threadIdx{0};
#include "Runtime/copy.cuh"

struct CUctx_st {
  int device;
};
struct CUevent_st {
  double milliseconds;
};
struct CUkern_st {
  std::string symbol;
  int capability, sharedBytes = 48 << 10;
  double milliseconds;
};
struct CUlib_st {
  std::string cubin;
  CUkern_st kernel;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr size_t kMemoryBytes = size_t{2} << 30;

thread_local std::vector<CUcontext> contextStack;
thread_local std::function<void(const mock::Launch &)> launchWatcher;
thread_local double clockMilliseconds = 0;
std::atomic<bool> faulted = false;

int setting(const char *name) {
  const char *text = std::getenv(name);
  return text ? std::atoi(text) : 0;
}

const std::vector<int> &capabilities() {
  static const std::vector<int> kAll = [] {
    const char *text = std::getenv("MOCK_GPUS");
    std::istringstream words(text ? text : "90 80");
    std::vector<int> all;
    for (int capability = 0; words >> capability;)
      all.push_back(capability);
    return all;
  }();
  return kAll;
}

/// Does `work` if the thread has a context in which nothing has faulted.
template <typename Work>
CUresult inContext(Work work) {
  if (contextStack.empty())
    return CUDA_ERROR_INVALID_CONTEXT;
  if (faulted)
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  work();
  return CUDA_SUCCESS;
}

template <typename Value, typename Given>
CUresult give(Value *result, Given value) {
  *result = value;
  return CUDA_SUCCESS;
}

void *host(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

void runKernel(const CUkern_st &kernel, void **arguments) {
  static std::atomic<int> comparisons = 0;
  if (kernel.symbol.find("copyStrided") != std::string::npos)
    copyStrided(*static_cast<char **>(arguments[0]), *static_cast<char **>(arguments[1]),
                *static_cast<CopyLayout *>(arguments[2]));
  if (kernel.symbol.find("sumDifferences") != std::string::npos) {
    double *sums = *static_cast<double **>(arguments[4]);
    sums[0] = ++comparisons == setting("MOCK_WRONG");
    sums[1] = 1;
  }
  clockMilliseconds += kernel.milliseconds;
}

} // namespace

void mock::watchLaunches(std::function<void(const Launch &)> watcher) {
  launchWatcher = std::move(watcher);
}

CUcontext mock::context(int device, int number) {
  static CUctx_st contexts[2][2] = {{{0}, {0}}, {{1}, {1}}};
  return &contexts[device][number];
}

mock::Counts &mock::counts() {
  static Counts counts;
  return counts;
}

CUresult cuInit(unsigned) { return capabilities().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) {
  return give(version, setting("MOCK_DRIVER") ? setting("MOCK_DRIVER") : CUDA_VERSION);
}
CUresult cuGetErrorName(CUresult, const char **name) { return give(name, "CUDA_ERROR"); }
CUresult cuGetErrorString(CUresult, const char **text) { return give(text, "the mock refuses"); }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *) { return CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int *count) { return give(count, capabilities().size()); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return give(device, ordinal); }

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
  std::strncpy(name, "Mock GPU", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)
    return give(value, 1 << 20);
  int capability = capabilities()[device];
  return give(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? capability / 10
                                                                               : capability % 10);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return give(context, mock::context(device));
}

CUresult cuCtxPushCurrent(CUcontext context) {
  contextStack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (contextStack.empty())
    return CUDA_ERROR_INVALID_CONTEXT;
  *context = contextStack.back();
  contextStack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = contextStack.empty() ? nullptr : contextStack.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return inContext([&] { *device = contextStack.back()->device; });
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return inContext([&] { *free = *total = kMemoryBytes; });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  if (bytes == 0 || bytes > kMemoryBytes)
    return bytes == 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OUT_OF_MEMORY;
  ++mock::counts().allocations;
  return inContext([&] { *address = reinterpret_cast<CUdeviceptr>(std::calloc(bytes, 1)); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return inContext([&] { std::free(host(address)); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return inContext([&] { std::memcpy(host(to), from, bytes); });
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyHtoD(reinterpret_cast<CUdeviceptr>(to), host(from), bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  return cuMemcpyHtoD(to, host(from), bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) {
  // Flushing a cache that is not there would only slow the tests.
  return inContext([&] { std::memset(host(to), value, std::min<size_t>(bytes, 1 << 20)); });
}

CUresult cuStreamSynchronize(CUstream) {
  return inContext([] { ++mock::counts().waits; });
}

CUresult cuEventCreate(CUevent *event, unsigned) {
  return inContext([&] { *event = new CUevent_st; });
}

CUresult cuEventDestroy(CUevent event) {
  return inContext([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream) {
  return inContext([&] { event->milliseconds = clockMilliseconds; });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return give(milliseconds, end->milliseconds - start->milliseconds);
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *, void **, unsigned,
                           CUlibraryOption *, void **, unsigned) {
  const auto &header = *static_cast<const Elf64_Ehdr *>(code);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return CUDA_ERROR_INVALID_IMAGE;
  ++mock::counts().loads;
  *library = new CUlib_st{std::string(static_cast<const char *>(code), header.e_shoff)};
  // Version 8 of the cubin format moved the architecture up by a byte.
  (*library)->kernel.capability =
      header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
  (*library)->kernel.milliseconds = 1 + std::hash<std::string>()((*library)->cubin) % 100 / 100.0;
  return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library) {
  delete library;
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *symbol) {
  if (library->cubin.find(std::string(".text.") + symbol + '\0') == std::string::npos)
    return CUDA_ERROR_NOT_FOUND;
  library->kernel.symbol = symbol;
  return give(kernel, &library->kernel);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  if (!contextStack.empty() && capabilities()[contextStack.back()->device] != kernel->capability)
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  return inContext([&] { *function = reinterpret_cast<CUfunction>(kernel); });
}

CUresult cuKernelSetAttribute(CUfunction_attribute, int bytes, CUkernel kernel, CUdevice device) {
  int capability = capabilities()[device];
  if (bytes > (capability == 90 ? 227 : capability == 80 ? 163 : 99) << 10)
    return CUDA_ERROR_INVALID_VALUE;
  return give(&kernel->sharedBytes, bytes);
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function,
                                      const CUlaunchConfig *config) {
  const int largest = setting("MOCK_CLUSTER") ? setting("MOCK_CLUSTER") : 8;
  const int allowed = reinterpret_cast<CUkernel>(function)->sharedBytes;
  return inContext([&] {
    *clusters = std::cmp_less_equal(config->gridDimX, largest) &&
                std::cmp_less_equal(config->sharedMemBytes, allowed);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **) {
  static const int kInterrupt = setting("MOCK_INTERRUPT"), kFault = setting("MOCK_FAULT");
  static std::atomic<int> launches = 0;
  auto *kernel = reinterpret_cast<CUkernel>(function);
  if (CUresult result = cuKernelGetFunction(&function, kernel))
    return result;
  if (config->gridDimX == 0 || config->blockDimX == 0 || config->blockDimX > 1024 ||
      std::cmp_greater(config->sharedMemBytes, kernel->sharedBytes))
    return CUDA_ERROR_INVALID_VALUE;
  if (config->numAttrs > 0 && kernel->capability < 90)
    return CUDA_ERROR_NOT_SUPPORTED;
  int number = launches.fetch_add(1, std::memory_order_relaxed) + 1;
  if (number == kInterrupt)
    std::raise(SIGINT);
  if (number == kFault)
    faulted = true;
  runKernel(*kernel, arguments);
  if (launchWatcher)
    launchWatcher({kernel->symbol, contextStack.back(), *config, arguments});
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  bool narrow = type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 || type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  unsigned rowBytes = box[0] * (narrow ? 2 : 4);
  bool valid = reinterpret_cast<uintptr_t>(map) % 64 == 0 && rank >= 1 && rank <= 5 &&
               reinterpret_cast<uintptr_t>(address) % 16 == 0 && rowBytes % 16 == 0 &&
               rowBytes <= 128;
  for (unsigned axis = 0; valid && axis < rank; ++axis)
    valid = sizes[axis] - 1 < 1ULL << 32 && box[axis] - 1 < 256 && steps[axis] - 1 < 8 &&
            (axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] < 1ULL << 40));
  return valid ? inContext([] {}) : CUDA_ERROR_INVALID_VALUE;
}
