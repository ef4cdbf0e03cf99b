// Float64, for what rewrites make small and for the running totals of long loops.

__device__ inline double negate(double x) { return -x; }

__device__ inline double infinityToNaN(double x) { return fma(x, 0.0, x); }

__device__ inline int isFinite(double x) { return x - x == 0; }

// Chan's update. Either state may be empty.
__device__ inline void mergeMoments(double &count, double &mean, double &m2, double otherCount,
                                    double otherMean, double otherM2) {
  const double step = otherMean - (mean - mean == 0 ? mean : 0.0), total = count + otherCount;
  const double share = count == 0 ? 1.0 : otherCount / total;
  mean = fma(step, share, mean);
  m2 += fma(step * share * count, step, otherM2);
  count = total;
}

// `sum` is that of exp(x - top). Equal infinities are no distance apart.
__device__ inline void mergeLogSumExp(double &top, double &sum, double otherTop, double otherSum) {
  const double distance = otherTop > top ? top - otherTop : otherTop - top;
  const double ratio = distance < 0 ? exp(distance) : 1.0;
  sum = otherTop > top ? fma(sum, ratio, otherSum) : fma(otherSum, ratio, sum);
  top = otherTop > top || otherTop != otherTop ? otherTop : top;
}

// Sends the words of `value`, as `sendToBlock` does a float.
template <class T>
__device__ inline void sendWordsToBlock(T &to, T value, unsigned long long &barrier, int rank) {
  constexpr int kWords = sizeof(T) / sizeof(float);
  float words[kWords];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int i = 0; i < kWords; ++i)
    sendToBlock(reinterpret_cast<float *>(&to)[i], words[i], barrier, rank);
}
