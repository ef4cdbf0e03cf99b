// CUDA's keywords and built-in functions, for a host compiler.
//
// The files of this folder follow Bridge.h and precede the emitted text. They are compiled on
// every run, so they include only the two smallest standard headers.

#include <stddef.h>
#include <stdint.h>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// Saves a call where the guest is compiled without optimisation.
#define FUSEC_INLINE __attribute__((always_inline)) inline

// A wrapper's last parameter, which tells the emulator where it was called.
#define FUSEC_LINE ::fusec::emulator::CallSite = __builtin_LINE()
#define FUSEC_HOST ::fusec::emulator::bridge.services

namespace fusec::emulator {

static Bridge bridge;

struct CallSite {
  FUSEC_INLINE CallSite(int line) { bridge.line = line; }
};

template <class T>
T shuffle(unsigned mask, T value, unsigned fromLane) {
  unsigned words[sizeof(T) / 4];
  __builtin_memcpy(words, &value, sizeof(T));
  for (unsigned &word : words)
    word = FUSEC_HOST.shuffle(mask, word, fromLane);
  __builtin_memcpy(&value, words, sizeof(T));
  return value;
}

} // namespace fusec::emulator

static const fusec::emulator::Index &threadIdx = fusec::emulator::bridge.thread,
                                    &blockIdx = fusec::emulator::bridge.block,
                                    &blockDim = fusec::emulator::bridge.threads,
                                    &gridDim = fusec::emulator::bridge.blocks;

inline void __syncthreads(FUSEC_LINE) { FUSEC_HOST.syncThreads(); }
inline void __syncwarp(unsigned mask = ~0u, FUSEC_LINE) { FUSEC_HOST.shuffle(mask, 0, 0); }
inline void __trap(FUSEC_LINE) { FUSEC_HOST.fail("the kernel traps"); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32, FUSEC_LINE) {
  return fusec::emulator::shuffle(mask, value, (threadIdx.x % 32 & -width) | (lane & (width - 1)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32, FUSEC_LINE) {
  const unsigned lane = threadIdx.x % 32, from = lane ^ (bits & 31);
  return fusec::emulator::shuffle(mask, value, from <= (lane | (width - 1)) ? from : lane);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32, FUSEC_LINE) {
  const unsigned lane = threadIdx.x % 32;
  return fusec::emulator::shuffle(mask, value,
                                  lane + by <= (lane | (width - 1)) ? lane + by : lane);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32, FUSEC_LINE) {
  const unsigned lane = threadIdx.x % 32;
  return fusec::emulator::shuffle(mask, value, by <= (lane & (width - 1)) ? lane - by : lane);
}

inline unsigned __ballot_sync(unsigned mask, int vote, FUSEC_LINE) {
  const unsigned lane = threadIdx.x % 32;
  unsigned votes = vote != 0 ? 1u << lane : 0;
  for (unsigned distance = 1; distance < 32; distance *= 2)
    votes |= FUSEC_HOST.shuffle(mask, votes, lane ^ distance);
  return votes;
}

FUSEC_INLINE int atomicAdd(int *to, int value) {
  return __atomic_fetch_add(to, value, __ATOMIC_RELAXED);
}
FUSEC_INLINE int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <class T>
FUSEC_INLINE T __ldg(const T *from) {
  return *from;
}

extern "C" {
float acosf(float), acoshf(float), asinf(float), asinhf(float), atanf(float), atanhf(float);
float atan2f(float, float), cbrtf(float), ceilf(float), copysignf(float, float), cosf(float);
float coshf(float), erfcf(float), erff(float), exp10f(float), exp2f(float), expf(float);
float expm1f(float), fabsf(float), floorf(float), fmaf(float, float, float), fmaxf(float, float);
float fminf(float, float), fmodf(float, float), hypotf(float, float), frexpf(float, int *);
float lgammaf(float), log10f(float), log1pf(float), log2f(float), logf(float), nearbyintf(float);
float powf(float, float), remainderf(float, float), rintf(float), roundf(float), sinf(float);
float sinhf(float), sqrtf(float), tanf(float), tanhf(float), truncf(float);
void *memcpy(void *, const void *, size_t);
double exp(double), rint(double), fma(double, double, double);
}

FUSEC_INLINE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
FUSEC_INLINE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
FUSEC_INLINE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
FUSEC_INLINE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
FUSEC_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  const unsigned long long bytes = low | static_cast<unsigned long long>(high) << 32;
  const auto byte = [&](int i) { return (bytes >> (choices >> 4 * i & 7) * 8 & 0xff) << 8 * i; };
  return static_cast<unsigned>(byte(0) | byte(1) | byte(2) | byte(3));
}
inline int __float2int_rz(float x) {
  return x != x ? 0 : x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : static_cast<int>(x);
}
inline long long __float2ll_rz(float x) {
  return x >= 0x1p63f ? INT64_MAX : x > -0x1p63f ? static_cast<long long>(x) : INT64_MIN;
}

FUSEC_INLINE bool isnan(float x) { return __builtin_isnan(x); }
FUSEC_INLINE bool isinf(float x) { return __builtin_isinf(x); }
FUSEC_INLINE bool isfinite(float x) { return __builtin_isfinite(x); }
FUSEC_INLINE bool signbit(float x) { return __builtin_signbit(x); }

// These stay apart from their neighbours, even if the host compiler is told to contract.
FUSEC_INLINE float fusecOpaque(float x) {
  asm("" : "+r"(x));
  return x;
}
FUSEC_INLINE float __fadd_rn(float a, float b) { return fusecOpaque(a) + fusecOpaque(b); }
FUSEC_INLINE float __fsub_rn(float a, float b) { return fusecOpaque(a) - fusecOpaque(b); }
FUSEC_INLINE float __fmul_rn(float a, float b) { return fusecOpaque(a * b); }
FUSEC_INLINE float __fdiv_rn(float a, float b) { return a / b; }
FUSEC_INLINE float __frcp_rn(float x) { return 1 / x; }
FUSEC_INLINE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
FUSEC_INLINE float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
inline float __fdividef(float a, float b) { return a * (fabsf(b) > 0x1p126f ? 0 * b : 1 / b); }
inline float __expf(float x) { return exp2f(x * 1.44269504f); }
inline float __logf(float x) { return log2f(x) * 0.693147181f; }
inline float rsqrtf(float x) { return static_cast<float>(1 / __builtin_sqrt(x)); }

FUSEC_INLINE unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

template <class A, class B>
FUSEC_INLINE auto min(A a, B b) {
  return b < a || a != a ? b : a;
}

template <class A, class B>
FUSEC_INLINE auto max(A a, B b) {
  return b > a || a != a ? b : a;
}
