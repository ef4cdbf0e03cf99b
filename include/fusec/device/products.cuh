// Turning float32 values into tensor-core operands, and feeding them with the copy engine.

// The nearest TF32 value, short of rounding a finite one to infinity.
__device__ inline float roundTf32(float value) {
  const float rounded = nearestTf32(value);
  return fabsf(value) >= 0x1.ffep127f ? __uint_as_float(__float_as_uint(value) & 0xffffe000u)
                                      : rounded;
}

// With value = high + low, one operand's (high, low) times the other's (low, high) gives both
// cross terms in one bfloat16 instruction. Infinity and NaN have none: high * high carries them.
__device__ inline float crossHighLow(float value) {
  const float high = roundTf32(value), low = value - high;
  return low == low ? packBFloat16(high, low) : 0.f;
}

// The other operand's half of the cross terms: (low, high), or zeros if the value is not finite.
__device__ inline float crossLowHigh(float value) {
  const float high = roundTf32(value), low = value - high;
  return low == low ? packBFloat16(low, high) : 0.f;
}

// The same for an operand that reaches the tensor cores as it is, and is truncated there. That can
// turn a NaN into an infinity, so here the cross terms carry it.
__device__ inline float crossOfTruncated(float value) {
  const float high = __uint_as_float(__float_as_uint(value) & 0xffffe000u);
  return fabsf(value) > 0x1.fffffep127f ? 0.f : packBFloat16(value - high, high);
}

// Two values that bfloat16 holds exactly, in one word with `first` in the low half.
__device__ inline float pairOfBFloat16(float first, float second) {
  return __uint_as_float(__float_as_uint(first) >> 16 | (__float_as_uint(second) & 0xffff0000u));
}

// The same for float16.
__device__ inline float pairOfHalf(float first, float second) {
  return __uint_as_float(toHalf(first).bits | toHalf(second).bits * 0x10000u);
}

// A thread's four words of one matrix instruction, from its warp's 16 rows of a swizzled tile.
__device__ inline void loadFragment(float (&words)[4], const float *rows, int step) {
  const int lane = threadIdx.x % 32;
  loadMatrices(words, rows + lane % 16 * 32 + ((2 * step + lane / 16) ^ lane % 8) * 4);
}

// Starts copying a slot's 16 bytes to shared memory as they are, or zeros unless `wanted`.
template <bool Aligned = true, class T>
__device__ inline void copySlot(float *slot, const T *from, bool wanted) {
  if constexpr (Aligned) {
    copyAsync(slot, from, wanted ? 16 : 0);
  } else {
#pragma unroll
    for (int i = 0; i < static_cast<int>(16 / sizeof(T)); ++i)
      reinterpret_cast<T *>(slot)[i] = wanted ? from[i] : T{};
  }
}

// One warp's 16 rows of d += a * b, where b is a patch of shared memory in slots of four words.
// The second half of the depth lies `DepthSlots` on, and the next 8 columns `GroupSlots` on.
template <int DepthSlots, int GroupSlots, bool Pairs, int Count>
__device__ inline void warpProduct(float (&d)[Count], const float (&a)[4], const float *b) {
  b += threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < Count / 4; ++j) {
    const float words[2] = {b[j * GroupSlots * 4], b[(j * GroupSlots + DepthSlots) * 4]};
    if constexpr (Pairs)
      mmaBf16(d + 4 * j, a, words);
    else
      mmaTf32(d + 4 * j, a, words);
  }
}

// What the copy engine does to an element on the way.
template <bool Round, class T>
__device__ inline T asCopied(T value) {
  if constexpr (Round)
    return nearestTf32(value);
  else
    return value;
}

// One warp fetches `Rows` rows of 128 bytes from a [planes][height][width] tensor into a swizzled
// tile, and counts them on `barrier`. Each of the cluster's `Blocks` blocks fetches a share for
// all. The copy engine needs an aligned tensor; without one, the warp does its work.
template <int Rows, int Blocks, bool Round, bool Aligned, class T>
__device__ inline void fetchTile(T *tile, const TensorMap &map, const T *tensor, long long height,
                                 long long width, int plane, int row, int column,
                                 unsigned long long &barrier) {
  constexpr int kWidth = 128 / sizeof(T), kUnit = 16 / sizeof(T), kShare = Rows / Blocks;
  const int lane = threadIdx.x % 32;
  if constexpr (!Aligned) {
    for (int i = lane; i < Rows * kWidth; i += 32) {
      const int r = i / kWidth, c = i % kWidth;
      const bool inside = row + r < height && column + c < width;
      tile[r * kWidth + (c ^ r % 8 * kUnit)] =
          inside ? asCopied<Round>(tensor[(plane * height + row + r) * width + column + c]) : T{};
    }
    publishShared();
    __syncwarp();
    if (lane == 0)
      barrierDeliver(barrier, Rows * 128);
  } else if constexpr (Blocks > 1) {
    const int first = blockIdx.x % Blocks * kShare;
    if (lane == 0)
      broadcastBoxAsync<Blocks>(tile + first * kWidth, map, plane, row + first, column, barrier);
  } else if (lane == 0) {
    copyBoxAsync(tile, map, plane, row, column, barrier);
  }
}
