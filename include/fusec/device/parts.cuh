// Splitting floats into bfloat16 parts, which the tensor cores multiply exactly.

// Each part is scaled up by this over the one before, so that it underflows hardly sooner. With
// 256, a sum of small parts could overflow where that of their values does not.
constexpr float kPartScale = 128;

// Takes the halves of `word` off two values, and scales what is left up for the next part.
__device__ inline void takeOff(float word, float &first, float &second) {
  first = (first - __uint_as_float(__float_as_uint(word) << 16)) * kPartScale;
  second = (second - __uint_as_float(__float_as_uint(word) & 0xffff0000u)) * kPartScale;
}

// One part of two floats, in one word. Three parts add up to a float exactly, and two keep 17 bits.
// An infinity or NaN is all in the last part. The first then has its sign and is near 1, and any
// other is zero, so that no zero meets an infinity.
template <int Part, int Parts>
__device__ inline float partOf(float first, float second) {
  float words[Parts];
#pragma unroll
  for (int part = 0; part < Parts - 1; ++part) {
    words[part] = packBFloat16(first, second);
    takeOff(words[part], first, second);
  }
  // A third part needs no rounding, so it is the upper half of what is left.
  const unsigned upper = __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632);
  const float last = Parts == 3 ? __uint_as_float(upper) : nearestBFloat16s(first, second);
  if constexpr (Part == Parts - 1)
    return last;
  const unsigned cleared = notFiniteHalves(last) & (Part == 0 ? 0x40004000u : ~0u);
  return __uint_as_float(__float_as_uint(words[Part]) & ~cleared);
}

// The three parts of eight floats. A word holds two that are four apart.
__device__ inline void splitSlot(float (&words)[3][4], const float (&values)[2][4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    words[0][i] = partOf<0, 3>(values[0][i], values[1][i]);
    words[1][i] = partOf<1, 3>(values[0][i], values[1][i]);
    words[2][i] = partOf<2, 3>(values[0][i], values[1][i]);
  }
}

// A thread's floats of the rows, for `Steps` depths of 8, become three parts for each two steps.
// A last step on its own has the part before in its second half, where the columns have their
// second part.
template <int Steps>
__device__ inline void splitSteps(float (&words)[(Steps + 1) / 2 * 3][4],
                                  const float (&values)[Steps][4]) {
#pragma unroll
  for (int i = 0; i < 2 * Steps; ++i) {
    const float first = values[i / 2][i % 2], second = values[i / 2][2 + i % 2];
    words[i / 4 * 3][i % 4] = partOf<0, 3>(first, second);
    words[i / 4 * 3 + 1][i % 4] = partOf<1, 3>(first, second);
    words[i / 4 * 3 + 2][i % 4] = partOf<2, 3>(first, second);
  }
  if constexpr (Steps % 2 == 1) {
    constexpr int kLast = Steps / 2 * 3;
#pragma unroll
    for (int i = 0; i < 6; ++i)
      words[kLast + i / 2][2 + i % 2] = i < 2 ? 0 : words[kLast + i / 2 - 1][i % 2];
  }
}

// Scales a sum of small parts back, for that of the next larger ones to be added.
template <int Count>
__device__ inline void unscale(float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    sums[i] *= 1 / kPartScale;
}

// Adds sums of products that are scaled up `order` times.
template <int Count>
__device__ inline void addUnscaled(float (&sums)[Count], const float (&scaled)[Count], int order) {
  const float scale = order == 0 ? 1 : order == 1 ? 1 / kPartScale : 1 / kPartScale / kPartScale;
#pragma unroll
  for (int i = 0; i < Count; ++i)
    sums[i] = fmaf(scaled[i], scale, sums[i]);
}
