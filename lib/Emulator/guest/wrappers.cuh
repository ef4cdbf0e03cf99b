// A host version of each wrapper in fusec/device/instructions.cuh, which says what they do.
//
// One that needs only its own thread is written out here. The others call the emulator.

namespace fusec::emulator {

// `bits` without its last `dropped` bits, rounded to nearest with ties to even.
FUSEC_INLINE unsigned roundedShift(unsigned bits, int dropped) {
  return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

FUSEC_INLINE float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }

FUSEC_INLINE void checkVector(const void *address, unsigned bytes) {
  const auto bits = reinterpret_cast<uintptr_t>(address);
  if (bits % bytes != 0 || bits % kSmallestPage >= kSmallestPage - kTailBytes)
    FUSEC_HOST.checkVector(address, bytes);
}

inline unsigned long long descriptorStart(const void *start) {
  const unsigned address = FUSEC_HOST.sharedAddress(start);
  if (address % 16 != 0)
    FUSEC_HOST.fail("a descriptor's start is not aligned to 16 bytes");
  return address >> 4;
}

} // namespace fusec::emulator

// The emitted kernels are in this namespace, and may add overloads.
namespace {

struct Half {
  unsigned short bits;
};

struct BFloat16 {
  unsigned short bits;
};

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

inline float toFloat(Half value) {
  const unsigned sign = (value.bits & 0x8000u) << 16, rest = value.bits & 0x7fffu;
  if (rest > 0x7c00)
    return __uint_as_float(0x7fffffff);
  const float size = rest == 0x7c00 ? __builtin_inff()
                     : rest < 0x400 ? static_cast<float>(rest) * 0x1p-24f
                                    : __uint_as_float((rest << 13) + (112 << 23));
  return __uint_as_float(sign | __float_as_uint(size));
}

inline Half toHalf(float value) {
  if (isnan(value))
    return {0x7fff};
  const float size = fabsf(value);
  const unsigned rest =
      size >= 65520     ? 0x7c00
      : size < 0x1p-14f ? static_cast<unsigned>(rintf(size * 0x1p24f))
                        : fusec::emulator::roundedShift(__float_as_uint(size) - (112 << 23), 13);
  return {static_cast<unsigned short>((__float_as_uint(value) >> 16 & 0x8000) | rest)};
}

FUSEC_INLINE float toFloat(BFloat16 value) { return __uint_as_float(value.bits * 0x10000u); }

inline BFloat16 toBFloat16(float value) {
  return {static_cast<unsigned short>(
      isnan(value) ? 0x7fff : fusec::emulator::roundedShift(__float_as_uint(value), 16))};
}

inline float maxNaN(float a, float b) {
  if (__builtin_isunordered(a, b))
    return __uint_as_float(0x7fffffff);
  return a > b || (a == b && signbit(b)) ? a : b;
}

inline float minNaN(float a, float b) {
  if (__builtin_isunordered(a, b))
    return __uint_as_float(0x7fffffff);
  return a < b || (a == b && signbit(a)) ? a : b;
}

inline float exp2Approx(float x) { return fusec::emulator::flushed(exp2f(x)); }

inline float reciprocalApprox(float x) {
  return fusec::emulator::flushed(1 / fusec::emulator::flushed(x));
}

inline float tanhApprox(float x) { return tanhf(x); }

inline float nearestTf32(float value) {
  if (isnan(value))
    return __uint_as_float(0x7fffe000);
#if __CUDA_ARCH__ >= 900
  return __uint_as_float(fusec::emulator::roundedShift(__float_as_uint(value), 13) << 13);
#else
  return __uint_as_float((__float_as_uint(value) + 0x1000) & 0xffffe000);
#endif
}

inline float nearestBFloat16s(float first, float second) {
  return __uint_as_float(toBFloat16(first).bits | toBFloat16(second).bits * 0x10000u);
}

inline float nearestHalves(float first, float second) {
  return __uint_as_float(toHalf(first).bits | toHalf(second).bits * 0x10000u);
}

template <class T, int Count>
struct alignas(sizeof(T) * Count) Vector {
  T elements[Count];
};

template <int Count, class T>
Vector<T, Count> readVector(const T *from) {
  Vector<T, Count> vector;
  fusec::emulator::checkVector(from, sizeof vector);
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <int Count, class T>
Vector<T, Count> readVectorIf(const T *from, bool wanted) {
  return wanted ? readVector<Count>(from) : Vector<T, Count>{};
}

template <int Count, class T>
void writeVector(T *to, Vector<T, Count> vector) {
  fusec::emulator::checkVector(to, sizeof vector);
  __builtin_memcpy(to, &vector, sizeof vector);
}

template <int Count, class T>
void writeVectorIf(T *to, Vector<T, Count> vector, bool wanted) {
  if (wanted)
    writeVector<Count>(to, vector);
}

inline void failIndex(const char *place, long long index, long long element, long long size) {
  FUSEC_HOST.failIndex(place, index, element, size);
}

FUSEC_INLINE float copyApart(float word, int tag) {
  return __uint_as_float(__float_as_uint(word) ^ (blockIdx.y & tag));
}

FUSEC_INLINE void startLoads() {}
FUSEC_INLINE void awaitEarlierKernels() {}

FUSEC_INLINE unsigned char *sharedMemory() { return fusec::emulator::bridge.shared; }

inline unsigned sharedAddress(const void *pointer, FUSEC_LINE) {
  return FUSEC_HOST.sharedAddress(pointer);
}

template <int Threads>
void syncFirstThreads(FUSEC_LINE) {
  static_assert(Threads % 32 == 0, "a barrier counts whole warps");
  FUSEC_HOST.syncFirstThreads(Threads);
}

template <int DepthBytes, int GroupBytes>
unsigned long long plainDescriptor(const void *start, FUSEC_LINE) {
  static_assert(DepthBytes % 16 == 0 && GroupBytes % 16 == 0, "strides count 16-byte units");
  static_assert((DepthBytes | GroupBytes) >> 18 == 0, "a stride has 14 bits");
  return fusec::emulator::descriptorStart(start) | (DepthBytes >> 4) << 16 |
         static_cast<unsigned long long>(GroupBytes >> 4) << 32;
}

inline unsigned long long swizzledDescriptor(const void *start, FUSEC_LINE) {
  return fusec::emulator::descriptorStart(start) | 1 << 16 | 64ull << 32 | 1ull << 62;
}

template <int Lines = 64>
unsigned long long transposedDescriptor(const void *start, FUSEC_LINE) {
  return fusec::emulator::descriptorStart(start) | Lines << 19 | 64ull << 32 | 1ull << 62;
}

FUSEC_INLINE unsigned long long advance(unsigned long long descriptor, int units) {
  return (descriptor & 0xffffffff00000000) | (static_cast<unsigned>(descriptor) + units);
}

inline void publishShared() { FUSEC_HOST.publishShared(); }

inline void wgmmaFence() { FUSEC_HOST.wgmmaFence(); }

inline void wgmmaCommit(FUSEC_LINE) { FUSEC_HOST.wgmmaCommit(); }

template <int Pending>
void wgmmaWait(FUSEC_LINE) {
  FUSEC_HOST.wgmmaWait(Pending);
}

// The printer generates these for the device, one for each size in use.
#define FUSEC_WGMMA(Element)                                                                       \
  template <int TransposeA = 0, int TransposeB = 0, int Count>                                     \
  void wgmma##Element(float (&d)[Count], const float (&a)[4], unsigned long long b,                \
                      bool accumulate, FUSEC_LINE) {                                               \
    FUSEC_HOST.wgmma({fusec::emulator::MatrixElement::Element, d, Count, a, 0, b, accumulate,      \
                      false, TransposeB != 0});                                                    \
  }                                                                                                \
  template <int TransposeA = 0, int TransposeB = 0, int Count>                                     \
  void wgmma##Element(float (&d)[Count], unsigned long long a, unsigned long long b,               \
                      bool accumulate, FUSEC_LINE) {                                               \
    FUSEC_HOST.wgmma({fusec::emulator::MatrixElement::Element, d, Count, nullptr, a, b,            \
                      accumulate, TransposeA != 0, TransposeB != 0});                              \
  }
FUSEC_WGMMA(Tf32)
FUSEC_WGMMA(Bf16)
FUSEC_WGMMA(F16)

template <class T>
FUSEC_INLINE void pinRegisters(T &) {}

inline void loadMatrices(float (&words)[4], const void *row, FUSEC_LINE) {
  FUSEC_HOST.loadMatrices(words, row, false);
}

inline void loadTransposed(float (&words)[4], const void *row, FUSEC_LINE) {
  FUSEC_HOST.loadMatrices(words, row, true);
}

inline void mmaTf32(float *d, const float *a, const float *b, FUSEC_LINE) {
  FUSEC_HOST.mma(fusec::emulator::MatrixElement::Tf32, d, a, b);
}

inline void mmaBf16(float *d, const float *a, const float *b, FUSEC_LINE) {
  FUSEC_HOST.mma(fusec::emulator::MatrixElement::Bf16, d, a, b);
}

inline void mmaF16(float *d, const float *a, const float *b, FUSEC_LINE) {
  FUSEC_HOST.mma(fusec::emulator::MatrixElement::F16, d, a, b);
}

inline void copyAsync(void *to, const void *from, int bytes, FUSEC_LINE) {
  FUSEC_HOST.copyAsync(to, from, bytes);
}

inline void copyCommit() { FUSEC_HOST.copyCommit(); }

template <int Pending>
void copyWait(FUSEC_LINE) {
  FUSEC_HOST.copyWait(Pending);
}

inline void barrierInit(unsigned long long &barrier, int arrivals, FUSEC_LINE) {
  FUSEC_HOST.barrierInit(&barrier, arrivals);
}

inline void barrierArrive(unsigned long long &barrier, FUSEC_LINE) {
  FUSEC_HOST.barrierUpdate(&barrier, 1, 0);
}

inline void barrierArriveAt(unsigned long long &barrier, int rank, FUSEC_LINE) {
  FUSEC_HOST.barrierArriveAt(&barrier, rank);
}

inline void barrierExpect(unsigned long long &barrier, int bytes, FUSEC_LINE) {
  FUSEC_HOST.barrierUpdate(&barrier, 1, bytes);
}

inline void barrierDeliver(unsigned long long &barrier, int bytes, FUSEC_LINE) {
  FUSEC_HOST.barrierUpdate(&barrier, 0, -bytes);
}

inline void barrierDeliverStored(unsigned long long &barrier, int bytes, FUSEC_LINE) {
  FUSEC_HOST.barrierUpdate(&barrier, 0, -bytes);
}

inline void barrierWait(unsigned long long &barrier, int parity, FUSEC_LINE) {
  FUSEC_HOST.barrierWait(&barrier, parity);
}

inline void barrierWaitForBlocks(unsigned long long &barrier, int parity, FUSEC_LINE) {
  FUSEC_HOST.barrierWait(&barrier, parity);
}

inline void syncCluster(FUSEC_LINE) { FUSEC_HOST.syncCluster(); }

inline void publishBarriers(FUSEC_LINE) { FUSEC_HOST.syncCluster(); }

inline void sendToBlock(float &to, float value, unsigned long long &barrier, int rank, FUSEC_LINE) {
  FUSEC_HOST.sendToBlock(&to, value, &barrier, rank);
}

inline void copyBoxAsync(void *to, const TensorMap &map, const int (&corner)[5],
                         unsigned long long &barrier, FUSEC_LINE) {
  FUSEC_HOST.copyBox(to, &map, corner, &barrier, 0);
}

template <int Blocks>
void broadcastBoxAsync(void *to, const TensorMap &map, const int (&corner)[5],
                       unsigned long long &barrier, FUSEC_LINE) {
  FUSEC_HOST.copyBox(to, &map, corner, &barrier, Blocks);
}

inline void storeBoxAsync(const TensorMap &map, const int (&corner)[5], const void *from,
                          FUSEC_LINE) {
  FUSEC_HOST.storeBox(&map, corner, from);
}

template <int Pending>
void storeWait(FUSEC_LINE) {
  FUSEC_HOST.storeWait(Pending);
}

template <int Registers>
void releaseRegisters(FUSEC_LINE) {
  FUSEC_HOST.setRegisters(Registers);
}

template <int Registers>
void claimRegisters(FUSEC_LINE) {
  FUSEC_HOST.setRegisters(Registers);
}

} // namespace
