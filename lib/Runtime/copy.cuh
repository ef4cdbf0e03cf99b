// Copies a tensor between two layouts on the GPU. The host includes this for `CopyLayout`.

// Axes come innermost first, and strides are in bytes.
struct CopyLayout {
  static constexpr int kMaxAxes = 32;

  long long count;
  int axes;
  // The bytes that one access moves: a power of two, up to 16.
  int unit;
  // Whether the source lies along the second axis, and not the first. Blocks then take squares of
  // the two, and `count` counts those.
  bool transposes;
  long long sizes[kMaxAxes], toStrides[kMaxAxes], fromStrides[kMaxAxes];
};

constexpr int kCopySide = 64;

#ifdef __CUDACC__
// Moves both pointers to the element that `index` numbers in the axes from `first` on.
template <typename Index>
__device__ void seek(char *&to, const char *&from, const CopyLayout &layout, int first,
                     Index index) {
  for (int axis = first; axis < layout.axes; ++axis) {
    const Index size = layout.sizes[axis];
    const long long position = index % size;
    index /= size;
    to += position * layout.toStrides[axis];
    from += position * layout.fromStrides[axis];
  }
}

template <typename Unit>
__device__ void copyUnits(char *start, const char *source, const CopyLayout &layout) {
  const long long step = 1LL * gridDim.x * blockDim.x;
  for (long long i = 1LL * blockIdx.x * blockDim.x + threadIdx.x; i < layout.count; i += step) {
    char *to = start;
    const char *from = source;
    // Dividing 32 bits is several times faster.
    if (layout.count < 1LL << 32)
      seek<unsigned>(to, from, layout, 0, i);
    else
      seek<unsigned long long>(to, from, layout, 0, i);
    *reinterpret_cast<Unit *>(to) = *reinterpret_cast<const Unit *>(from);
  }
}

template <typename Unit>
__device__ void copySquares(char *start, const char *source, const CopyLayout &layout,
                            int (&square)[kCopySide][kCopySide + 1]) {
  const long long across = (layout.sizes[0] + kCopySide - 1) / kCopySide;
  const long long down = (layout.sizes[1] + kCopySide - 1) / kCopySide;
  for (long long i = blockIdx.x; i < layout.count; i += gridDim.x) {
    const long long left = i % across * kCopySide, top = i / across % down * kCopySide;
    char *to = start + left * layout.toStrides[0] + top * layout.toStrides[1];
    const char *from = source + left * layout.fromStrides[0] + top * layout.fromStrides[1];
    seek<unsigned long long>(to, from, layout, 2, i / across / down);
    const long long width = layout.sizes[0] - left, height = layout.sizes[1] - top;
#pragma unroll 8
    for (int place = threadIdx.x; place < kCopySide * kCopySide; place += blockDim.x)
      if (const int x = place / kCopySide, y = place % kCopySide; x < width && y < height)
        square[x][y] = *reinterpret_cast<const Unit *>(from + x * layout.fromStrides[0] +
                                                       y * layout.fromStrides[1]);
    __syncthreads();
    for (int place = threadIdx.x; place < kCopySide * kCopySide; place += blockDim.x)
      if (const int x = place % kCopySide, y = place / kCopySide; x < width && y < height)
        *reinterpret_cast<Unit *>(to + x * layout.toStrides[0] + y * layout.toStrides[1]) =
            static_cast<Unit>(square[x][y]);
    __syncthreads();
  }
}

__global__ void copyStrided(char *to, const char *from, const __grid_constant__ CopyLayout layout) {
  __shared__ int square[kCopySide][kCopySide + 1];
  if (layout.transposes && layout.unit == 4)
    copySquares<int>(to, from, layout, square);
  else if (layout.transposes)
    copySquares<short>(to, from, layout, square);
  else if (layout.unit == 16)
    copyUnits<int4>(to, from, layout);
  else if (layout.unit == 8)
    copyUnits<long long>(to, from, layout);
  else if (layout.unit == 4)
    copyUnits<int>(to, from, layout);
  else if (layout.unit == 2)
    copyUnits<short>(to, from, layout);
  else
    copyUnits<char>(to, from, layout);
}
#endif
