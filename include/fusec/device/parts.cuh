// Splitting floats into bfloat16 parts, which the tensor cores multiply exactly.

// Floats are scaled up by this first. Then the least of them has parts, and leading zeros in those
// cost the tensor cores' sums no more than three bits.
constexpr float kPartScale = 0x1p20f;

// One part of two floats, in one word. Three parts add up to a scaled float exactly, and two keep
// 17 bits. What is not finite after scaling has parts that are not finite either.
template <int Part>
__device__ inline float partOf(float first, float second) {
  first *= kPartScale;
  second *= kPartScale;
#pragma unroll
  for (int part = 0; part < Part; ++part) {
    const unsigned word = __float_as_uint(nearestBFloat16s(first, second));
    first -= __uint_as_float(word << 16);
    second -= __uint_as_float(word & 0xffff0000u);
  }
  // A third part needs no rounding, so it is the upper half of what is left.
  if constexpr (Part == 2)
    return __uint_as_float(__byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632));
  return nearestBFloat16s(first, second);
}

// The three parts of eight floats. A word holds two that are four apart.
__device__ inline void splitSlot(float (&words)[3][4], const float (&values)[2][4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    words[0][i] = partOf<0>(values[0][i], values[1][i]);
    words[1][i] = partOf<1>(values[0][i], values[1][i]);
    words[2][i] = partOf<2>(values[0][i], values[1][i]);
  }
}

// A thread's floats of the rows, for `Steps` depths of 8, become three parts for each two steps.
// A last step on its own gives its first part beside its second, and its third beside its first.
// `Repeats` has a bit for each step and row, set if its floats serve elsewhere too.
template <unsigned long long Repeats = 0, int Steps>
__device__ inline void splitSteps(float (&words)[(3 * Steps + 1) / 2][4],
                                  const float (&values)[Steps][4]) {
#pragma unroll
  for (int i = 0; i < 2 * Steps; ++i) {
    const float first = values[i / 2][i % 2], second = values[i / 2][2 + i % 2];
    float parts[3] = {partOf<0>(first, second), partOf<1>(first, second), partOf<2>(first, second)};
#pragma unroll
    for (float &part : parts)
      part = (Repeats >> (i % 64) & 1) != 0 ? copyApart(part, 2 * i + 1) : part;
    const int at = i / 4 * 3;
    words[at][i % 4] = parts[0];
    if (i < Steps / 2 * 4) {
      words[at + 1][i % 4] = parts[1];
      words[at + 2][i % 4] = parts[2];
    } else {
      words[at][2 + i % 2] = parts[1];
      words[at + 1][i % 2] = parts[2];
      words[at + 1][2 + i % 2] = copyApart(parts[0], 2 * i + 2);
    }
  }
}

// The tensor cores truncate as they sum, so a long sum goes on in registers.
template <int Count>
__device__ inline void addSums(float (&sums)[Count], const float (&part)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    sums[i] += part[i];
}

template <int Count>
__device__ inline void moveSums(float (&sums)[Count], float (&part)[Count]) {
  addSums(sums, part);
#pragma unroll
  for (int i = 0; i < Count; ++i)
    part[i] = 0;
}

// Takes both operands' scales off the sums of their parts' products.
template <int Count>
__device__ inline void unscale(float (&sums)[Count], bool isScaled = true) {
  const float scale = isScaled ? 1 / kPartScale / kPartScale : 1;
#pragma unroll
  for (int i = 0; i < Count; ++i)
    sums[i] *= scale;
}

__device__ inline bool isNoNumber(float value) { return !(fabsf(value) <= 0x1.fffffep127f); }

// Leaves doubts if a sum is not finite, or is very large, in one instruction for every two sums.
template <int Count>
__device__ inline void probeSums(const float (&sums)[Count], float (&doubts)[2]) {
#pragma unroll
  for (int i = 0; i < Count / 2; ++i)
    doubts[i % 2] = fmaf(sums[2 * i], sums[2 * i + 1], doubts[i % 2]);
}

// The four lanes that hold a row all get the doubts of each.
__device__ inline void shareDoubts(float (&doubts)[2]) {
#pragma unroll
  for (int row = 0; row < 2; ++row)
    doubts[row] = sumOfRow(doubts[row]);
}

__device__ inline bool hasDoubts(const float (&doubts)[2]) {
  return isNoNumber(doubts[0] + doubts[1]);
}

__device__ inline bool warpHasDoubts(const float (&doubts)[2]) {
  return __ballot_sync(~0u, hasDoubts(doubts)) != 0;
}

// Each lane gets the whole of its two rows, from `own`, which lies as an instruction's results do.
template <int Length>
__device__ inline void gatherRows(float (&rows)[2][Length], const float (&own)[Length / 2]) {
#pragma unroll 1
  for (int other = 0; other < 4; ++other)
#pragma unroll
    for (int i = 0; i < Length / 2; ++i)
      rows[i / 2 % 2][i / 4 * 8 + (threadIdx.x % 4 ^ other) * 2 + i % 2] =
          __shfl_xor_sync(~0u, own[i], other);
}
