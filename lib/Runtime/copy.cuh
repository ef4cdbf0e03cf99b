// Copies a tensor between two layouts on the GPU. The host includes this for `CopyLayout`.

// Axes come innermost first, and strides are in bytes.
struct CopyLayout {
  static constexpr int kMaxAxes = 32;

  long long count;
  int axes;
  // The bytes that one access moves: 1, 2 or 4.
  int unit;
  long long sizes[kMaxAxes], toStrides[kMaxAxes], fromStrides[kMaxAxes];
};

#ifdef __CUDACC__
template <typename Index>
__device__ void copyUnit(char *to, const char *from, const CopyLayout &layout, Index index) {
  for (int axis = 0; axis < layout.axes; ++axis) {
    const Index size = layout.sizes[axis];
    const long long position = index % size;
    index /= size;
    to += position * layout.toStrides[axis];
    from += position * layout.fromStrides[axis];
  }
  if (layout.unit == 4)
    *reinterpret_cast<int *>(to) = *reinterpret_cast<const int *>(from);
  else if (layout.unit == 2)
    *reinterpret_cast<short *>(to) = *reinterpret_cast<const short *>(from);
  else
    *to = *from;
}

__global__ void copyStrided(char *to, const char *from, const __grid_constant__ CopyLayout layout) {
  const long long step = 1LL * gridDim.x * blockDim.x;
  for (long long i = 1LL * blockIdx.x * blockDim.x + threadIdx.x; i < layout.count; i += step) {
    // Dividing 32 bits is several times faster.
    if (layout.count < 1LL << 32)
      copyUnit<unsigned>(to, from, layout, i);
    else
      copyUnit<unsigned long long>(to, from, layout, i);
  }
}
#endif
