// Moving and converting elements.

template <class T, class Held>
__device__ inline void assign(T &to, Held value) {
  to = static_cast<T>(value);
}

__device__ inline void assign(Half &to, float value) { to = toHalf(value); }

__device__ inline void assign(BFloat16 &to, float value) { to = toBFloat16(value); }

template <class T>
__device__ inline T toRegister(T value) {
  return value;
}

__device__ inline float toRegister(Half value) { return toFloat(value); }

__device__ inline float toRegister(BFloat16 value) { return toFloat(value); }

// Loads `Count` adjacent elements: at once if the tensor is aligned, else one by one.
template <int Count, bool Aligned = true, class T, class Held>
__device__ inline void loadVector(Held *to, const T *from) {
  if constexpr (Aligned) {
    const Vector<T, Count> vector = readVector<Count>(from);
#pragma unroll
    for (int i = 0; i < Count; ++i)
      to[i] = toRegister(vector.elements[i]);
  } else {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      to[i] = toRegister(from[i]);
  }
}

// Loads `Count` adjacent, read-only elements if `wanted`, and else gives zeros.
template <int Count, bool Aligned = true, class T, class Held>
__device__ inline void loadIf(Held *to, const T *from, bool wanted) {
  constexpr int kAtOnce = Aligned ? Count : 1;
#pragma unroll
  for (int first = 0; first < Count; first += kAtOnce) {
    const Vector<T, kAtOnce> vector = readVectorIf<kAtOnce>(from + first, wanted);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      to[first + i] = toRegister(vector.elements[i]);
  }
}

// Stores `Count` adjacent elements: at once if the tensor is aligned, else one by one.
template <int Count, bool Aligned = true, class T, class Held>
__device__ inline void storeVector(T *to, const Held *from) {
  Vector<T, Count> vector;
#pragma unroll
  for (int i = 0; i < Count; ++i)
    assign(Aligned ? vector.elements[i] : to[i], from[i]);
  if constexpr (Aligned)
    writeVector<Count>(to, vector);
}

// Stores `Count` adjacent elements to global memory if `wanted`.
template <int Count, bool Aligned = true, class T, class Held>
__device__ inline void storeIf(T *to, const Held *from, bool wanted) {
  constexpr int kAtOnce = Aligned ? Count : 1;
#pragma unroll
  for (int first = 0; first < Count; first += kAtOnce) {
    Vector<T, kAtOnce> vector;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      assign(vector.elements[i], from[first + i]);
    writeVectorIf<kAtOnce>(to + first, vector, wanted);
  }
}

template <int Count, bool Aligned = true, class T, class Held>
__device__ inline void storeAll(T *to, const Held *from) {
  storeIf<Count, Aligned>(to, from, true);
}

template <class T, class Held>
__device__ inline void storeOneIf(T *to, Held value, bool wanted) {
  storeIf<1>(to, &value, wanted);
}

// threadIdx.x. The remainder shows the compiler its range, and so which tests cannot fail.
template <unsigned Threads>
__device__ inline int threadNumber() {
  return static_cast<int>(threadIdx.x % Threads);
}

// The warp's number in its block. The shuffle shows the compiler that all lanes have the same, so
// that what follows from it, such as a matrix descriptor, stays in the warp's own registers.
__device__ inline int warpNumber() {
  return __shfl_sync(~0u, static_cast<int>(threadIdx.x / 32), 0);
}

// The nearest `int` that is far from overflowing. It compares with small numbers as `value` does.
__device__ inline int clampToInt(long long value) {
  return static_cast<int>(value > 1 << 30 ? 1 << 30 : value < -(1 << 30) ? -(1 << 30) : value);
}

// Rounds down, also below zero. The divisor is positive.
__device__ inline long long floorQuotient(long long dividend, long long divisor) {
  return (dividend < 0 ? dividend - (divisor - 1) : dividend) / divisor;
}

__device__ inline long long floorRemainder(long long dividend, long long divisor) {
  return dividend - floorQuotient(dividend, divisor) * divisor;
}
