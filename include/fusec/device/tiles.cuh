// Bringing operands into shared memory as they are, and from there into registers.
//
// A tile has rows of 128 bytes, in units of 16. In a swizzled tile, unit u of row r lies at
// u ^ r % 8. A ragged tile has nine units a row, in order, and the row starts within the first.

// Starts copying the first `count` elements of a unit to shared memory, and zeros for the others.
template <bool Aligned, class T>
__device__ inline void copyUnit(T *to, const T *from, int count) {
  if constexpr (Aligned) {
    copyAsync(to, from, count * sizeof(T));
  } else {
#pragma unroll
    for (int i = 0; i < static_cast<int>(16 / sizeof(T)); ++i)
      to[i] = i < count ? from[i] : T{};
  }
}

// Starts copying a slot's 16 bytes to shared memory as they are, or zeros unless `wanted`.
template <bool Aligned = true, class T>
__device__ inline void copySlot(float *slot, const T *from, bool wanted) {
  copyUnit<Aligned>(reinterpret_cast<T *>(slot), from, wanted ? 16 / sizeof(T) : 0);
}

// `Threads` threads start copying `Rows` rows of a matrix into a tile, from its row `first` on.
// Only `present` of those rows exist, and zeros stand for the others. The tile is ragged if the
// matrix's rows are no whole number of units, and else swizzled.
template <int Rows, int Threads, int Width, bool Aligned = true, class T>
__device__ inline void copyTile(T *tile, const T *matrix, long long first, long long present,
                                int column) {
  constexpr int kUnit = 16 / sizeof(T), kUnits = Width % kUnit == 0 ? 8 : 9;
  constexpr int kAtOnce = Threads / 8;
  const int row = threadIdx.x % Threads / 8, unit = threadIdx.x % 8;
  // The rows that one thread copies all start at the same place in a unit.
  const auto copy = [&](int r, int u, int count, int stride) {
    const long long start = (first + r) * Width + column;
    const int skip = u * kUnit - (kUnits == 8 ? 0 : static_cast<int>(start & (kUnit - 1)));
    const int left = Width - column - skip, length = left > kUnit ? kUnit : left > 0 ? left : 0;
    const int rows = present > Rows ? Rows : static_cast<int>(present);
    T *to = tile + (r * kUnits + (kUnits == 8 ? u ^ r % 8 : u)) * kUnit;
#pragma unroll
    for (int i = 0; i < count * stride; i += stride)
      if (i + stride <= Rows || r + i < Rows)
        copyUnit<Aligned>(to + i * kUnits * kUnit, matrix + start + skip + 1LL * i * Width,
                          r + i < rows ? length : 0);
  };
  copy(row, unit, (Rows + kAtOnce - 1) / kAtOnce, kAtOnce);
  if constexpr (kUnits == 9)
    copy(threadIdx.x % Threads, 8, (Rows + Threads - 1) / Threads, Threads);
}

// Arrives at the barrier once this thread's part of `copyTile` is done.
template <bool Aligned = true>
__device__ inline void announceTile(unsigned long long &barrier) {
  if constexpr (Aligned)
    barrierArriveAfterCopies(barrier);
  else
    barrierArrive(barrier);
}

// What the copy engine does to an element on the way.
template <bool Round, class T>
__device__ inline T asCopied(T value) {
  if constexpr (Round)
    return nearestTf32(value);
  else
    return value;
}

// One warp fetches `Rows` rows from a [planes][height][width] tensor into a swizzled tile, and
// counts them on `barrier`. Each of the cluster's `Blocks` blocks fetches a share for all. The copy
// engine needs an aligned tensor; without one, the warp does its work.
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
  } else if (lane == 0) {
    const int first = blockIdx.x % Blocks * kShare;
    if constexpr (Blocks > 1)
      broadcastBoxAsync<Blocks>(tile + first * kWidth, map, plane, row + first, column, barrier);
    else
      copyBoxAsync(tile, map, plane, row, column, barrier);
  }
}

// The block's last `Threads` threads fill `cross` with the cross terms of a tile's `Rows` rows.
template <int Rows, int Threads>
__device__ inline void splitTile(float *cross, const float *tile) {
#pragma unroll 4
  for (int unit = threadIdx.x + Threads - blockDim.x; unit < Rows * 8; unit += Threads) {
    Vector<float, 4> words = readVector<4>(tile + 4 * unit);
#pragma unroll
    for (float &word : words.elements)
      word = crossOfTruncated(word);
    writeVector<4>(cross + 4 * unit, words);
  }
  publishShared();
}

// A thread's four words of one matrix instruction, from its warp's 16 rows of a swizzled tile.
template <class T>
__device__ inline void loadFragment(float (&words)[4], const T *rows, int step) {
  const int lane = threadIdx.x % 32;
  loadMatrices(words,
               rows + (lane % 16 * 8 + ((2 * step + lane / 16) ^ lane % 8)) * (16 / sizeof(T)));
}

// The same from a ragged tile of a matrix of this width, whose first row starts `shift` elements
// in.
template <int Width, class T>
__device__ inline void loadRaggedFragment(float (&words)[4], const T *rows, int step, int shift) {
  constexpr int kUnit = 16 / sizeof(T);
  const int row = threadIdx.x % 32 / 4, word = threadIdx.x % 4;
  rows += (row * 9 + 2 * step) * kUnit + (shift + row * (Width % kUnit)) % kUnit + word * kUnit / 4;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const T *from = rows + (i % 2 * 8 * 9 + i / 2) * kUnit;
    if constexpr (sizeof(T) == 4)
      words[i] = *from;
    else
      words[i] = __uint_as_float(from[0].bits | from[1].bits * 0x10000u);
  }
}

// A thread's two words of mma.sync for each half of 16 columns of a swizzled tile.
template <class T>
__device__ inline void loadColumnFragments(float (&words)[4], const T *columns, int step) {
  const int lane = threadIdx.x % 32, column = lane % 8 + lane / 16 * 8;
  loadMatrices(words,
               columns + (column * 8 + ((2 * step + lane / 8 % 2) ^ lane % 8)) * (16 / sizeof(T)));
}
