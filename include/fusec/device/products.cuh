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

// One operand's (high, low) times the other's (low, high) gives both cross terms in one bfloat16
// instruction. Here infinity and NaN have none: high * high carries them.
__device__ inline float crossHighLow(float value) {
  const float high = roundTf32(value), low = (value - high) * kLowScale;
  return low == low ? packBFloat16(high, low) : 0.f;
}

// The other operand's half of the cross terms: (low, high), or zeros if the value is not finite.
__device__ inline float crossLowHigh(float value) {
  const float high = roundTf32(value), low = (value - high) * kLowScale;
  return low == low ? packBFloat16(low, high) : 0.f;
}

// Columns may reach the tensor cores as they are, to be truncated there. That shrinks them by about
// this share, which would double their low parts. So they stand for their values over `1 + kLean`,
// and their rows lean the other way, by that factor.
constexpr float kLean = 0x1p-12f;

__device__ inline float lowOfTruncated(float value) {
  return fmaf(value, 1 - kLean + kLean * kLean, -truncateTf32(value)) * kLowScale;
}

// Truncation can turn a NaN into an infinity, so here the cross terms carry it.
__device__ inline float crossOfTruncated(float value) {
  return fabsf(value) > 0x1.fffffep127f ? 0.f : packBFloat16(lowOfTruncated(value), value);
}

__device__ inline float highOfLeaning(float value) {
  return fabsf(value) >= 0x1.ffp127f ? truncateTf32(value) : nearestTf32(fmaf(value, kLean, value));
}

__device__ inline float crossOfLeaning(float value) {
  const float high = highOfLeaning(value), low = fmaf(value, kLean, value - high) * kLowScale;
  return low == low ? packBFloat16(high, low) : 0.f;
}

// Splits the values in plane 0 of each instruction's words, for a product of `Terms` instructions.
// Most are far from the end of float's range, and one sum shows that for all.
template <int Terms, bool Leans, int Steps>
__device__ inline void splitRows(float (&words)[Steps][2][4]) {
  float sizes[2] = {};
#pragma unroll
  for (int i = 0; i < 4 * Steps; ++i)
    sizes[i % 2] += fabsf(words[i / 4][0][i % 4]);
  if (sizes[0] + sizes[1] < 0x1p127f) {
#pragma unroll
    for (int i = 0; i < 4 * Steps; ++i) {
      const float word = words[i / 4][0][i % 4], value = Leans ? fmaf(word, kLean, word) : word;
      const float high = nearestTf32(value), low = (value - high) * kLowScale;
      words[i / 4][0][i % 4] = high;
      words[i / 4][1][i % 4] = Terms == 3 ? nearestTf32(low) : packBFloat16(high, low);
    }
  } else {
#pragma unroll
    for (int i = 0; i < 4 * Steps; ++i) {
      const float value = words[i / 4][0][i % 4];
      float &high = words[i / 4][0][i % 4], &low = words[i / 4][1][i % 4];
      high = Terms == 3 ? highPart(value) : Leans ? highOfLeaning(value) : roundTf32(value);
      low = Terms == 3 ? lowPart(value) : Leans ? crossOfLeaning(value) : crossHighLow(value);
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
