// Turning values into tensor-core words, and multiplying those with mma.sync.

__device__ inline float truncateTf32(float value) {
  return __uint_as_float(__float_as_uint(value) & 0xffffe000u);
}

// The nearest TF32 value, short of rounding a finite one to infinity.
__device__ inline float roundTf32(float value) {
  const float rounded = nearestTf32(value);
  return fabsf(value) >= 0x1.ffep127f ? truncateTf32(value) : rounded;
}

// A float is a high part, which TF32 holds, plus a low one. Low parts are scaled up by this, so
// that they underflow no sooner than their values.
constexpr float kLowScale = 1024;

// An infinity or NaN is all low part. Its sign stands in, so that no zero meets another infinity.
__device__ inline float highPart(float value) {
  const float edge = fabsf(value) <= 0x1.fffffep127f ? truncateTf32(value) : copysignf(1, value);
  return fabsf(value) < 0x1.ffep127f ? nearestTf32(value) : edge;
}

__device__ inline float lowPart(float value) {
  return nearestTf32((value - highPart(value)) * kLowScale);
}

// Splits the values in plane 0 of each instruction's words.
// Most are far from the end of float's range, and one sum shows that for all.
template <int Steps>
__device__ inline void splitRows(float (&words)[Steps][2][4]) {
  float sizes[2] = {};
#pragma unroll
  for (int i = 0; i < 4 * Steps; ++i)
    sizes[i % 2] += fabsf(words[i / 4][0][i % 4]);
  if (sizes[0] + sizes[1] < 0x1p127f) {
#pragma unroll
    for (int i = 0; i < 4 * Steps; ++i) {
      const float value = words[i / 4][0][i % 4], high = nearestTf32(value);
      words[i / 4][0][i % 4] = high;
      words[i / 4][1][i % 4] = nearestTf32((value - high) * kLowScale);
    }
  } else {
#pragma unroll
    for (int i = 0; i < 4 * Steps; ++i) {
      const float value = words[i / 4][0][i % 4];
      words[i / 4][0][i % 4] = highPart(value);
      words[i / 4][1][i % 4] = lowPart(value);
    }
  }
}

// Scales a sum of cross terms back, for the high parts to be added to it.
template <int Count>
__device__ inline void unscale(float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    sums[i] *= 1 / kLowScale;
}

template <int Count>
__device__ inline void addCross(float (&sums)[Count], const float (&cross)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    sums[i] = fmaf(cross[i], 1 / kLowScale, sums[i]);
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
