// A stable radix sort of keys that are not negative, and the segments of equal keys that it gives.
//
// A pass sorts by one byte, in three kernels: each tile counts its digits, the counts become
// offsets, and each tile moves its keys there. `counts` has a row for each digit, with an element
// for each tile. One more row counts the keys that are less than the one before them.

constexpr int kRadix = 256;

// The keys of one block, which has a thread for each digit.
constexpr int kRadixTile = 2048;

template <int Pass>
__device__ inline int digitOf(int key) {
  return (key >> 8 * Pass) & (kRadix - 1);
}

// The passes that `places` need take turns between two buffers, and the last stores the result.
template <int Pass>
__device__ inline bool storesResult(int places) {
  const int last = (places > 1 << 8) + (places > 1 << 16) + (places > 1 << 24);
  return (last - Pass) % 2 == 0;
}

__device__ inline int sumOfEarlierLanes(int value) {
  int sum = value;
#pragma unroll
  for (unsigned distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(0xffffffff, sum, distance);
    sum += threadIdx.x % 32 >= distance ? earlier : 0;
  }
  return sum - value;
}

// Stores the result for keys that are in order, and counts this tile's keys that are not.
__device__ inline void assumeSorted(int *sorted, int *order, int *counts, const int *keys,
                                    int count, int *tally) {
  if (threadIdx.x == 0)
    tally[kRadix] = 0;
  __syncthreads();
  int descents = 0;
#pragma unroll
  for (int step = 0; step < kRadixTile; step += kRadix) {
    const int item = static_cast<int>(blockIdx.x * kRadixTile + threadIdx.x) + step;
    if (item < count) {
      sorted[item] = keys[item];
      order[item] = item;
      descents += keys[item] < keys[max(item - 1, 0)];
    }
  }
  if (descents > 0)
    atomicAdd(&tally[kRadix], descents);
  __syncthreads();
  if (threadIdx.x == 0)
    counts[kRadix * gridDim.x + blockIdx.x] = tally[kRadix];
}

template <int Pass>
__device__ inline void countDigits(int *counts, const int *keys, int count, int *tally) {
  tally[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kRadixTile; step += kRadix) {
    const int item = static_cast<int>(blockIdx.x * kRadixTile + threadIdx.x) + step;
    if (item < count)
      atomicAdd(&tally[digitOf<Pass>(keys[item])], 1);
  }
  __syncthreads();
  counts[threadIdx.x * gridDim.x + blockIdx.x] = tally[threadIdx.x];
}

// A block of one warp replaces each count in its row by the sum of those before it.
__device__ inline void sumCounts(int *counts, int *totals, int tiles) {
  int *row = counts + static_cast<int>(blockIdx.x) * tiles;
  const int share = (tiles + 31) / 32, first = static_cast<int>(threadIdx.x) * share;
  const int end = min(first + share, tiles);
  int sum = 0;
  for (int tile = first; tile < end; ++tile)
    sum += row[tile];
  sum = sumOfEarlierLanes(sum);
  for (int tile = first; tile < end; ++tile) {
    const int own = row[tile];
    row[tile] = sum;
    sum += own;
  }
  if (threadIdx.x == 31)
    totals[blockIdx.x] = sum;
}

// Among the lanes in which `exists` holds, those that have this lane's digit.
__device__ inline unsigned lanesWithDigit(int digit, bool exists) {
  unsigned lanes = __ballot_sync(0xffffffff, exists);
#pragma unroll
  for (int bit = 1; bit < kRadix; bit *= 2) {
    const unsigned votes = __ballot_sync(0xffffffff, digit & bit);
    lanes &= digit & bit ? votes : ~votes;
  }
  return lanes;
}

// The first pass reads no order. `tally` has a row of digits for each warp, and one more.
template <int Pass>
__device__ inline void moveKeys(int *toKeys, int *toOrder, const int *keys, const int *order,
                                const int *offsets, const int *totals, int count, int *tally) {
  constexpr int kWarps = kRadix / 32, kRounds = kRadixTile / kRadix;
  const int thread = static_cast<int>(threadIdx.x), warp = thread / 32, lane = thread % 32;
  const int first = static_cast<int>(blockIdx.x) * kRadixTile + warp * kRounds * 32 + lane;
  int *own = tally + warp * kRadix, *warpTotals = tally + kWarps * kRadix;
  int key[kRounds], term[kRounds], rank[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int item = min(first + round * 32, count - 1);
    key[round] = keys[item];
    term[round] = Pass == 0 ? item : order[item];
    own[round * 32 + lane] = 0;
  }
  const int total = totals[thread];
  int start = sumOfEarlierLanes(total);
  if (lane == 31)
    warpTotals[warp] = start + total;
  __syncwarp();

  // Each key's rank among those of its warp that have its digit.
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int digit = digitOf<Pass>(key[round]);
    const unsigned alike = lanesWithDigit(digit, first + round * 32 < count);
    rank[round] = own[digit] + __popc(alike & ((1u << lane) - 1));
    __syncwarp();
    if (alike >> lane == 1)
      own[digit] = rank[round] + 1;
    __syncwarp();
  }
  __syncthreads();

  // Where each warp's keys with this thread's digit start.
  start += offsets[threadIdx.x * gridDim.x + blockIdx.x];
  for (int earlier = 0; earlier < warp; ++earlier)
    start += warpTotals[earlier];
#pragma unroll
  for (int other = 0; other < kWarps; ++other) {
    const int alike = tally[other * kRadix + thread];
    tally[other * kRadix + thread] = start;
    start += alike;
  }
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kRounds; ++round)
    if (first + round * 32 < count) {
      const int place = own[digitOf<Pass>(key[round])] + rank[round];
      toKeys[place] = key[round];
      toOrder[place] = term[round];
    }
}

// Sorts a few keys, of which each thread takes one.
__device__ inline void placeKey(int *sorted, int *order, const int *keys, int count, int item) {
  const int key = keys[item];
  int place = 0;
  for (int other = 0; other < count; ++other)
    place += keys[other] < key + (other < item);
  sorted[place] = key;
  order[place] = item;
}

// How many of the sorted keys are less than `key`.
__device__ inline int countKeysBelow(const int *sorted, int count, int key) {
  int low = 0;
  while (low < count) {
    const int middle = low + (count - low) / 2;
    if (sorted[middle] < key)
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

__device__ inline bool endsSegment(const int *sorted, int count, int item) {
  return item + 1 == count || sorted[item + 1] != sorted[item];
}

// The end of the segment that `item` starts. If it starts none, `item`.
__device__ inline int endOfSegment(const int *sorted, int count, int item) {
  if (item > 0 && sorted[item - 1] == sorted[item])
    return item;
  return endsSegment(sorted, count, item) ? item + 1
                                          : countKeysBelow(sorted, count, sorted[item] + 1);
}

// The first aligned run that starts at `first` or later.
template <int Run>
__device__ inline int firstRun(int first) {
  return (first + Run - 1) / Run;
}

// How many aligned runs lie wholly within the `count` items from `first`.
template <int Run>
__device__ inline int countRuns(int first, int count) {
  return max((first + count) / Run - firstRun<Run>(first), 0);
}

// The item `number` of those from `first` that lie outside the next `runs` aligned runs.
template <int Run>
__device__ inline int looseItem(int first, int runs, int number) {
  return first + number + (first + number < firstRun<Run>(first) * Run ? 0 : runs * Run);
}
