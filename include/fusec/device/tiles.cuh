// Bringing operands into shared memory as they are, and from there into registers.
//
// A tile has rows of 128 bytes, in units of 16. In a swizzled tile, unit u of row r lies at
// u ^ r % 8. A ragged tile has one or two more units a row, in order, and starts before it.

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

// What the copy engine does to an element on the way.
template <bool Round, class T>
__device__ inline T asCopied(T value) {
  if constexpr (Round)
    return nearestTf32(value);
  else
    return value;
}

// The copy engine needs an aligned tensor. Without one, a warp does its work, from the address and
// the sides that the launcher has written into the map. `move` gets each element of the box, and
// its twin in the tensor or null. Returns the box's bytes.
template <class T, class Move>
__device__ inline int walkBox(T *box, const TensorMap &map, const int (&corner)[5], Move move) {
  const unsigned long long *sides = map.opaque + 1;
  int count = 1;
  for (int side = 0; side < 5; ++side)
    count *= sides[3 * side + 2] & 0xffff;
  constexpr int kUnit = 16 / sizeof(T);
  const bool swizzles = (sides[2] & 0xffff) == 8 * kUnit;
#pragma unroll 1
  for (int i = threadIdx.x % 32; i < count; i += 32) {
    unsigned long long position = 0;
    bool inside = true;
    for (int side = 0, rest = i; side < 5; ++side) {
      const int length = sides[3 * side + 2] & 0xffff, step = sides[3 * side + 2] >> 16;
      const unsigned long long index = 1LL * corner[side] + rest % length * step;
      inside = inside && index < sides[3 * side];
      position += index * sides[3 * side + 1];
      rest /= length;
    }
    move(box[swizzles ? i ^ i / (8 * kUnit) % 8 * kUnit : i],
         inside ? reinterpret_cast<T *>(map.opaque[0]) + position : nullptr);
  }
  return count * sizeof(T);
}

// One warp fetches the box whose corner has these indices, adjacent elements first, and counts its
// bytes on `barrier`. The cluster's `Blocks` blocks take turns to fetch the pieces of a tile for
// all.
template <int Blocks, int Round, bool Aligned, class T, class... Indices>
__device__ inline void fetchBox(T *to, const TensorMap &map, unsigned long long &barrier, int piece,
                                Indices... indices) {
  const int corner[5] = {indices...};
  const bool leads = threadIdx.x % 32 == 0;
  if constexpr (!Aligned) {
    const int bytes = walkBox(to, map, corner, [](T &element, const T *twin) {
      element = twin ? asCopied<Round>(*twin) : T{};
    });
    publishShared();
    __syncwarp();
    if (leads)
      barrierDeliverStored(barrier, bytes);
  } else if constexpr (Blocks == 1) {
    if (leads)
      copyBoxAsync(to, map, corner, barrier);
  } else if (leads && piece % Blocks == static_cast<int>(blockIdx.x % Blocks)) {
    broadcastBoxAsync<Blocks>(to, map, corner, barrier);
  }
}

// The same for `Rows` rows of `Bytes` bytes, of which only those below `height` matter. The copy
// engine is slow to fill in missing rows, so the last box has a map of its own.
template <int Rows, int Bytes, int Blocks, int Round, bool Aligned, class T, class... Indices>
__device__ inline void fetchRows(T *to, const TensorMap &whole, const TensorMap &remainder,
                                 int height, unsigned long long &barrier, int piece, int column,
                                 int row, Indices... indices) {
  const int left = height - row;
  const bool isLast = left < Rows && row % Rows == 0;
  const int missing = left <= 0 ? Rows : isLast ? Rows - left : 0;
  if (left > 0)
    fetchBox<Blocks, Round, Aligned>(to, isLast ? remainder : whole, barrier, piece, column, row,
                                     indices...);
  if (missing > 0 && threadIdx.x % 32 == 0)
    barrierDeliver(barrier, missing * Bytes);
}

// Waits until at most `Pending` of the warp's boxes are still being read.
template <int Pending>
__device__ inline void awaitBoxes() {
  if (threadIdx.x % 32 == 0)
    storeWait<Pending>();
  __syncwarp();
}

// Puts two adjacent results into a swizzled box.
template <class T>
__device__ inline void putPair(T *box, int row, int column, const float (&pair)[2]) {
  constexpr int kUnit = 16 / sizeof(T);
  storeVector<2>(box + row * 8 * kUnit + (column ^ row % 8 * kUnit), pair);
}

// Starts storing a box that the warp has filled. What lies outside the tensor is left out.
template <bool Aligned, class T, class... Indices>
__device__ inline void storeBox(const TensorMap &map, T *box, Indices... indices) {
  const int corner[5] = {indices...};
  publishShared();
  __syncwarp();
  if constexpr (!Aligned)
    walkBox(box, map, corner, [](T element, T *twin) {
      if (twin)
        *twin = element;
    });
  else if (threadIdx.x % 32 == 0)
    storeBoxAsync(map, corner, box);
}

// The block's last `Threads` threads split a tile's `Rows` rows. Each 16 floats give their place to
// their first two parts, and the third goes to the start of that place in `last`.
template <int Rows, int Threads>
__device__ inline void splitTile(float *last, float *tile) {
#pragma unroll 1
  for (int group = threadIdx.x + Threads - blockDim.x; group < 2 * Rows; group += Threads) {
    // Adjacent lanes take adjacent rows, and so meet no bank conflict.
    const int row = group / 16 * 8 + group % 8, first = group / 8 % 2 * 4;
    const auto place = [&](int unit) { return 32 * row + 4 * ((first + unit) ^ row % 8); };
    float values[2][2][4];
#pragma unroll
    for (int unit = 0; unit < 4; ++unit)
      loadVector<4>(values[unit / 2][unit % 2], tile + place(unit));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float words[3][4];
      splitSlot(words, values[half]);
      storeVector<4>(tile + place(half), words[0]);
      storeVector<4>(tile + place(2 + half), words[1]);
      storeVector<4>(last + place(half), words[2]);
    }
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

// `Count` adjacent rows at one depth, from a swizzled tile of floats whose lines run across.
template <int Count>
__device__ inline void loadAcross(float *words, const float *tile, int row, int depth) {
  loadVector<Count>(words, tile + row / 32 * 1024 + depth * 32 + (row % 32 ^ depth % 8 * 4));
}

// The word that starts at an element of a ragged tile, where that may be half way through one.
template <int Straddles, class T>
__device__ inline float loadWord(const T *from) {
  if constexpr (Straddles)
    return __uint_as_float(from[0].bits | from[1].bits * 0x10000u);
  else
    return readVector<1>(reinterpret_cast<const float *>(from)).elements[0];
}

// A thread's two words of mma.sync for each half of 16 columns of a swizzled tile.
template <class T>
__device__ inline void loadColumnFragments(float (&words)[4], const T *columns, int step) {
  const int lane = threadIdx.x % 32, column = lane % 8 + lane / 16 * 8;
  loadMatrices(words,
               columns + (column * 8 + ((2 * step + lane / 8 % 2) ^ lane % 8)) * (16 / sizeof(T)));
}
