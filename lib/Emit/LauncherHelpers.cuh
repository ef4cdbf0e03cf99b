// The host functions that emitted launchers call. Like the device library, this is cut into
// pieces, and a file holds only those that it uses.

// Rounds down, also below zero. A divisor that is not positive gives 0.
int64_t floorDiv(int64_t a, int64_t b) { return b > 0 ? a / b - (a % b < 0 ? 1 : 0) : 0; }

int64_t floorMod(int64_t a, int64_t b) { return b > 0 ? a - floorDiv(a, b) * b : 0; }

int64_t atMost(int64_t value, int64_t limit) { return value < limit ? value : limit; }

// Whether no size is negative, and the product of those that are not zero is at most 2^bits.
template <size_t Count>
bool isCountable(const int64_t (&sizes)[Count], int bits) {
  int64_t room = int64_t{1} << bits;
  for (int64_t size : sizes) {
    if (size < 0 || size > room)
      return false;
    room /= size > 0 ? size : 1;
  }
  return true;
}

bool isAligned(const void *pointer, size_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

char *alignWorkspace(void *workspace, size_t bytes) {
  return static_cast<char *>(workspace) + (0 - reinterpret_cast<uintptr_t>(workspace)) % bytes;
}

// Asking the runtime for a function of the driver spares the program a link to the driver.
cudaError_t findInDriver(const char *name, void **function) {
#if CUDART_VERSION >= 12050
  return cudaGetDriverEntryPointByVersion(name, function, 12000, cudaEnableDefault, nullptr);
#else
  return cudaGetDriverEntryPoint(name, function, cudaEnableDefault, nullptr);
#endif
}

// One axis of a tensor. The stride counts elements, and a box takes `box` of them, `step` apart.
struct Side {
  int64_t size = 1, stride = 0, box = 1, step = 1;
};

// Describes a tensor and its boxes to the copy engine, adjacent elements first. Unless the kernel's
// tensors are `aligned`, it gets the same facts as plain words. An empty tensor is never read.
template <class T>
cudaError_t encodeTensorMap(TensorMap &map, bool aligned, CUtensorMapDataType type, const T *tensor,
                            const Side (&sides)[5]) {
  cuuint64_t sizes[5], strides[5];
  cuuint32_t box[5], steps[5];
  map.opaque[0] = reinterpret_cast<uintptr_t>(tensor);
  for (int i = 0; i < 5; ++i) {
    if (sides[i].size == 0)
      return cudaSuccess;
    map.opaque[1 + 3 * i] = sizes[i] = sides[i].size;
    map.opaque[2 + 3 * i] = sides[i].stride;
    map.opaque[3 + 3 * i] = sides[i].box + (sides[i].step << 16);
    strides[i] = sides[i].stride * sizeof(T);
    box[i] = static_cast<cuuint32_t>(sides[i].box * sides[i].step);
    steps[i] = static_cast<cuuint32_t>(sides[i].step);
  }
  if (!aligned)
    return cudaSuccess;

  void *function = nullptr;
  if (cudaError_t error = findInDriver("cuTensorMapEncodeTiled", &function))
    return error;
  if (!function)
    return cudaErrorNotSupported;

  const CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
      reinterpret_cast<CUtensorMap *>(&map), type, 5, const_cast<T *>(tensor), sizes, strides + 1,
      box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      box[0] * sizeof(T) == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// Past 48 KiB of shared memory a kernel has to ask, and the answer holds only on the current
// device. Asking also gives a new thread its context, without which the driver makes no tensor map.
template <class Kernel>
cudaError_t prepareKernel(Kernel *kernel, int sharedBytes) {
  const cudaError_t error =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sharedBytes);
  return error == cudaErrorInvalidValue ? cudaErrorLaunchOutOfResources : error;
}

// A small partition of a GPU may have no room for a cluster.
template <class Kernel>
cudaError_t checkCluster(Kernel *kernel, int blocks, int threads, int sharedBytes) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = sharedBytes;
  int clusters = 0;
  if (cudaError_t error = cudaOccupancyMaxActiveClusters(&clusters, kernel, &config))
    return error;
  return clusters > 0 ? cudaSuccess : cudaErrorInvalidClusterSize;
}

// Starts a kernel, unless its grid is empty.
template <class... Parameters, class... Arguments>
cudaError_t launchKernel(void (*kernel)(Parameters...), int64_t blocks, int threads,
                         int sharedBytes, cudaStream_t stream, const Arguments &...arguments) {
  if (blocks <= 0)
    return cudaSuccess;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = sharedBytes;
  config.stream = stream;
#if defined(__CUDA_ARCH_LIST__) && CUDART_VERSION >= 12030
  // It may start early if each of its builds waits, and the driver can capture that in a graph.
  constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};
  int driver = 0;
  cudaDriverGetVersion(&driver);
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  config.attrs = &early;
  config.numAttrs = kArchitectures[0] >= 900 && driver >= 12030 ? 1 : 0;
#endif
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}
