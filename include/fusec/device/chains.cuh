// The steps of a chain of products, between its matrix instructions.

// The four lanes that hold one row of a matrix instruction's results all get its maximum.
__device__ inline float maxOfRow(float value) {
  value = maxNaN(value, __shfl_xor_sync(~0u, value, 1));
  return maxNaN(value, __shfl_xor_sync(~0u, value, 2));
}

__device__ inline float sumOfRow(float value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

// What a row's values are measured from. While all are -infinity, their exponentials are zeros.
__device__ inline float originOf(float top) { return top < -0x1.fffffep127f ? 0.f : top; }

// 2 ** ((x - origin) * rate).
__device__ inline float exp2From(float x, float origin, float rate) {
  return exp2Approx(__fsub_rn(x, origin) * rate);
}

// The same in one instruction fewer, for an origin so near that its product is as good as exact.
__device__ inline float exp2Near(float x, float origin, float rate) {
  return exp2Approx(fmaf(x, rate, __fmul_rn(-origin, rate)));
}

// Whether one of the warp's origins is not that near.
__device__ inline bool isAnyFar(const float (&origins)[2], float rate) {
  return __ballot_sync(~0u, fmaxf(fabsf(origins[0]), fabsf(origins[1])) * rate > 256) != 0;
}

// Brings sums that were set aside from the maxima that follow them there to the new ones.
template <int Count>
__device__ inline void shrinkAside(volatile float *aside, const float (&tops)[2], float rate,
                                   bool hasSums) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    if (hasSums) {
      const float shrink = exp2From(aside[Count + row], originOf(tops[row]), rate);
      for (int i = 2 * row; i < Count; i += 4) {
        aside[i] = aside[i] * shrink;
        aside[i + 1] = aside[i + 1] * shrink;
      }
    }
    aside[Count + row] = tops[row];
  }
}

// Fetches a box of floats into a plane of 16-bit parts.
template <bool Aligned, class T, class... Indices>
__device__ inline void fetchFloats(T *to, const TensorMap &map, unsigned long long &barrier,
                                   int piece, Indices... indices) {
  fetchBox<1, 0, Aligned>(reinterpret_cast<float *>(to), map, barrier, piece, indices...);
}

// Writes the parts of four floats, `Plane` words apart.
template <int Parts, int Plane, int Part = 0>
__device__ inline void putParts(float *to, const float (&values)[4]) {
  const Vector<float, 2> words{
      {partOf<Part>(values[0], values[1]), partOf<Part>(values[2], values[3])}};
  writeVector<2>(to + Part * Plane, words);
  if constexpr (Part + 1 < Parts)
    putParts<Parts, Plane, Part + 1>(to, values);
}

// The block's last `Threads` threads split `Lines` swizzled lines of 64 floats into their parts, in
// place. Each line has landed in two halves, in the first two planes. Half a warp takes a line.
template <int Lines, int Parts, int Threads, class T>
__device__ inline void splitLines(T *planes) {
  constexpr int kPlane = 32 * Lines;
  const unsigned member = threadIdx.x + Threads - blockDim.x, quad = member % 16;
#pragma unroll 1
  for (unsigned first = member / 16 * 2; first < Lines; first += Threads / 8) {
    float *line = reinterpret_cast<float *>(planes) + 32 * first;
    Vector<float, 4> values[2];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      values[i] =
          readVector<4>(line + quad / 8 * kPlane + 32 * i + 4 * (quad % 8 ^ (first + i) % 8));
    __syncwarp();
    putParts<Parts, kPlane>(line + (2 * quad ^ first % 8 * 4), values[0].elements);
    putParts<Parts, kPlane>(line + 32 + (2 * quad ^ (first + 1) % 8 * 4), values[1].elements);
  }
  publishShared();
}

// A word of a mask's table has 1 if the mask holds somewhere in its part of a tile, and 2 if it
// fails somewhere. This joins those of a warp's lanes.
__device__ inline int bitsOfWarp(int bits) {
  return (__ballot_sync(~0u, bits & 1) != 0 ? 1 : 0) | (__ballot_sync(~0u, bits & 2) != 0 ? 2 : 0);
}

__device__ inline int holdsForAny(const int (&words)[4]) {
  return (words[0] | words[1] | words[2] | words[3]) & 1;
}

__device__ inline int holdsForAll(const int (&words)[4]) {
  return ((words[0] | words[1] | words[2] | words[3]) & 2) == 0 ? 1 : 0;
}

// A chain's tile of 16-bit elements has pieces of `Lines` swizzled lines, each 64 elements long.
template <int Lines>
__device__ inline int placeInTile(int line, int element) {
  return (element / 64 * Lines + line) * 64 + (element % 64 ^ line % 8 * 8);
}

// `Threads` threads start copying `Lines` lines of `Length` elements into such a tile. Zeros stand
// for what lies beyond the `lines` and the `length` that the tensor has left.
template <int Lines, int Length, int Threads, bool Aligned = true, class T>
__device__ inline void copyLines(T *tile, const T *from, long long stride, long long lines,
                                 long long length) {
  constexpr int kUnits = Length / 8, kAll = Lines * kUnits;
  const int height = lines > Lines ? Lines : static_cast<int>(lines);
  const int width = length > Length ? Length : static_cast<int>(length);
#pragma unroll
  for (int first = 0; first < kAll; first += Threads) {
    const unsigned unit = first + threadIdx.x % Threads;
    const int line = unit / kUnits, element = unit % kUnits * 8;
    const int left = line < height ? width - element : 0, count = left > 8 ? 8 : left;
    if (first + Threads <= kAll || unit < kAll)
      copyUnit<Aligned>(tile + placeInTile<Lines>(line, element), from + line * stride + element,
                        count > 0 ? count : 0);
  }
}

// Four 8 x 8 matrices of a tile. Each group of 8 lanes names the corner of one. In a transposed
// tile, the depth runs across the lines.
template <int Lines, int Transposed, class T>
__device__ inline void loadSquares(float (&words)[4], const T *tile, int across, int depth) {
  if constexpr (Transposed)
    loadTransposed(words, tile + placeInTile<Lines>(depth + threadIdx.x % 8, across));
  else
    loadMatrices(words, tile + placeInTile<Lines>(across + threadIdx.x % 8, depth));
}

// A thread's words of mma.sync for 16 rows of a tile, and 16 of its depth.
template <int Lines, int Transposed, class T>
__device__ inline void loadRows(float (&words)[4], const T *tile, int row, int depth) {
  loadSquares<Lines, Transposed>(words, tile, row + (threadIdx.x & 8),
                                 depth + (threadIdx.x & 16) / 2);
}

// One warp's 16 rows of sums += rows * tile, for 16 of the depth.
template <int Lines, int Transposed, int Words, int Count, class T>
__device__ inline void multiplyByTile(float (&sums)[Count], const float (&rows)[4], const T *tile,
                                      int depth) {
#pragma unroll
  for (int i = 0; i < Count; i += 8) {
    float columns[4];
    loadSquares<Lines, Transposed>(columns, tile, 2 * i + (threadIdx.x & 16) / 2,
                                   depth + (threadIdx.x & 8));
    multiplyWords<Words>(sums + i, rows, columns);
    if (i + 4 < Count)
      multiplyWords<Words>(sums + i + 4, rows, columns + 2);
  }
}
