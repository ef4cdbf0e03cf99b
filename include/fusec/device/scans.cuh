// The monoids that only scans have, and how the blocks of one scan hand on their totals.

// A state stands for `y -> factor * y + sum`. The other one is applied second. A factor of 0
// drops even an infinite `y`.
__device__ inline void mergeLinear(double &factor, double &sum, double otherFactor,
                                   double otherSum) {
  factor = factor == 0 || otherFactor == 0 ? 0 : factor * otherFactor;
  sum = otherFactor == 0 ? otherSum : otherFactor * sum + otherSum;
}

// Numbers the blocks as they start. One that waits only for lower numbers waits for none that has
// yet to get a place on the GPU.
__device__ inline int takeTicket(long long *counter, int *shared) {
  if (threadIdx.x == 0)
    *shared = atomicAdd(reinterpret_cast<int *>(counter), 1);
  __syncthreads();
  return *shared;
}

// A slot is two words that start as zeros. Each takes half of a value, and a bit to say so.
template <class T>
__device__ inline void postToSlot(volatile long long *slot, T value) {
  unsigned halves[2];
  memcpy(halves, &value, sizeof(halves));
  slot[0] = 1LL << 32 | halves[0];
  slot[1] = 1LL << 32 | halves[1];
}

template <class T>
__device__ inline T awaitSlot(const volatile long long *slot) {
  long long words[2] = {};
  while (words[0] == 0 || words[1] == 0) {
    words[0] = slot[0];
    words[1] = slot[1];
  }
  const unsigned halves[2] = {static_cast<unsigned>(words[0]), static_cast<unsigned>(words[1])};
  T value;
  memcpy(&value, halves, sizeof(value));
  return value;
}

// Posts this tile's `total`, and returns the sum of the row's earlier tiles. `Threads`
// tiles make a band, whose last also posts the fold up to its end. So every fold has a fixed order,
// whichever block is ready first.
template <int Threads, class T, class Wide>
__device__ inline T foldEarlierTiles(long long *slots, long long tile, T total, Wide *shared) {
  const int thread = threadIdx.x, place = tile % Threads;
  long long *band = slots + tile / Threads * 2 * (Threads + 1);
  if (thread == 0)
    postToSlot(band + 2 * place, static_cast<Wide>(total));
  Wide fold = 0;
  if (thread < place)
    fold = awaitSlot<Wide>(band + 2 * thread);
  else if (thread == Threads - 1 && tile >= Threads)
    fold = awaitSlot<Wide>(band - 2);
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2)
    fold += __shfl_xor_sync(~0u, fold, distance);
  if (thread % 32 == 0)
    shared[thread / 32] = fold;
  __syncthreads();
  fold = shared[0];
#pragma unroll
  for (int warp = 1; warp < Threads / 32; ++warp)
    fold += shared[warp];
  if (thread == 0 && place == Threads - 1)
    postToSlot(band + 2 * Threads, fold + static_cast<Wide>(total));
  return static_cast<T>(fold);
}
