// Turning values into tensor-core words, and multiplying those with mma.sync.

__device__ inline float truncateTf32(float value) {
  return __uint_as_float(__float_as_uint(value) & 0xffffe000u);
}

// The nearest TF32 value, short of rounding a finite one to infinity.
__device__ inline float roundTf32(float value) {
  const float rounded = nearestTf32(value);
  return fabsf(value) >= 0x1.ffep127f ? truncateTf32(value) : rounded;
}

// Moves the sums to `aside`, or with `adds` onto it. It is seldom used, so it stays in memory.
template <int Count>
__device__ inline void setAside(float (&sums)[Count], volatile float *aside, bool adds) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    aside[i] = adds ? aside[i] + sums[i] : sums[i];
    sums[i] = 0;
  }
}

template <int Count>
__device__ inline void addAside(float (&sums)[Count], const volatile float *aside) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    sums[i] += aside[i];
}

// Two values that bfloat16 holds exactly, in one word with `first` in the low half.
__device__ inline float pairOfBFloat16(float first, float second) {
  return __uint_as_float(__float_as_uint(first) >> 16 | (__float_as_uint(second) & 0xffff0000u));
}

// The kinds of word that mma.sync takes.
constexpr int kTf32Words = 0, kBFloat16Words = 1, kHalfWords = 2;

// One warp's d += a * b on 16 rows and 8 columns.
template <int Words>
__device__ inline void multiplyWords(float *d, const float *a, const float *b) {
  if constexpr (Words == kTf32Words)
    mmaTf32(d, a, b);
  else if constexpr (Words == kBFloat16Words)
    mmaBf16(d, a, b);
  else if constexpr (Words == kHalfWords)
    mmaF16(d, a, b);
}

// One warp's 16 rows of d += a * b, where b is a patch of shared memory in slots of four words.
// The second half of the depth lies `DepthSlots` on, and the next 8 columns `GroupSlots` on.
template <int DepthSlots, int GroupSlots, int Words, int Count>
__device__ inline void warpProduct(float (&d)[Count], const float (&a)[4], const float *b) {
  b += threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < Count / 4; ++j) {
    const float words[2] = {b[j * GroupSlots * 4], b[(j * GroupSlots + DepthSlots) * 4]};
    multiplyWords<Words>(d + 4 * j, a, words);
  }
}
