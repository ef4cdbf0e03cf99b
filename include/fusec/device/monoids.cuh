// The reductions whose state is several numbers.
//
// Differences use __fsub_rn, which no product before it fuses into: an element must be no distance
// from itself.

__device__ inline void mergeExtremes(float &top, float &bottom, float otherTop, float otherBottom) {
  top = maxNaN(top, otherTop);
  bottom = minNaN(bottom, otherBottom);
}

__device__ inline void addExtremes(float &top, float &bottom, float x) {
  mergeExtremes(top, bottom, x, x);
}

// A state stands for fraction * 2^exponent. A finite fraction is 0, or from 0.5 to 1 in size.
template <class T>
__device__ inline void mergeScaledProduct(T &exponent, T &fraction, T otherExponent,
                                          T otherFraction) {
  const T product = fraction * otherFraction;
  const bool isLow = fabsf(static_cast<float>(product)) < 0.5f;
  exponent += isLow ? otherExponent - 1.f : otherExponent;
  fraction = isLow ? 2.f * product : product;
}

__device__ inline void startScaledProduct(float &exponent, float &fraction, float x) {
  int power = 0;
  fraction = frexpf(x, &power);
  exponent = static_cast<float>(power);
}

__device__ inline void addScaledProduct(float &exponent, float &fraction, float x) {
  float power, rest;
  startScaledProduct(power, rest, x);
  mergeScaledProduct(exponent, fraction, power, rest);
}

// Two powers of two, of at most 2^100 each, reach past both ends of the range.
__device__ inline float unscaled(float exponent, float fraction) {
  const int power = static_cast<int>(fminf(fmaxf(exponent, -200.f), 200.f)), half = power >> 1;
  return fraction * __uint_as_float((127 + half) << 23) *
         __uint_as_float((127 + power - half) << 23);
}

// The same state in one word: the exponent, and then the fraction.
__device__ inline long long packScaled(float x) {
  float state[2];
  startScaledProduct(state[0], state[1], x);
  long long word;
  memcpy(&word, state, sizeof(word));
  return word;
}

__device__ inline long long multiplyScaled(long long word, long long otherWord) {
  float state[2], other[2];
  memcpy(state, &word, sizeof(word));
  memcpy(other, &otherWord, sizeof(word));
  mergeScaledProduct(state[0], state[1], other[0], other[1]);
  memcpy(&word, state, sizeof(word));
  return word;
}

__device__ inline float unpackScaled(long long word) {
  float state[2];
  memcpy(state, &word, sizeof(word));
  return unscaled(state[0], state[1]);
}

// x if it is finite, else 0.
__device__ inline float finiteOrZero(float x) { return fabsf(x) <= 0x1.fffffep127f ? x : 0.f; }

// Welford's update, which does not cancel. An infinite mean stays infinite, as a sum would.
__device__ inline void addMoments(float &count, float &mean, float &m2, float x) {
  const float step = __fsub_rn(x, finiteOrZero(mean));
  count += 1.f;
  mean = fmaf(step, reciprocalApprox(count), mean);
  m2 = fmaf(step, __fsub_rn(x, mean), m2);
}

// Chan's update. Either state may be empty.
__device__ inline void mergeMoments(float &count, float &mean, float &m2, float otherCount,
                                    float otherMean, float otherM2) {
  const float step = otherMean - finiteOrZero(mean), total = count + otherCount;
  const float share = count == 0 ? 1.f : otherCount * reciprocalApprox(total);
  mean = fmaf(step, share, mean);
  m2 += fmaf(step * share * count, step, otherM2);
  count = total;
}

// `sum` is that of exp(x - top). Equal infinities are no distance apart: fminf drops their NaN.
__device__ inline void mergeLogSumExp(float &top, float &sum, float otherTop, float otherSum) {
  const float ratio = fminf(expFlushed(-fabsf(__fsub_rn(otherTop, top))), 1.f);
  sum = otherTop > top ? fmaf(sum, ratio, otherSum) : fmaf(otherSum, ratio, sum);
  top = maxNaN(top, otherTop);
}

__device__ inline void addLogSumExp(float &top, float &sum, float x) {
  mergeLogSumExp(top, sum, x, 1.f);
}

template <class T>
__device__ inline void mergeLogSumExpAndSum(T &top, T &sum, T &beside, T otherTop, T otherSum,
                                            T otherBeside) {
  mergeLogSumExp(top, sum, otherTop, otherSum);
  beside += otherBeside;
}

__device__ inline void addLogSumExpAndSum(float &top, float &sum, float &beside, float x) {
  mergeLogSumExpAndSum(top, sum, beside, x, 1.f, x);
}

// `gaps` is the sum of top - x over `count` elements. No term is negative, so none cancels.
__device__ inline void mergeLogSumExpAndGaps(float &top, float &sum, float &count, float &gaps,
                                             float otherTop, float otherSum, float otherCount,
                                             float otherGaps) {
  const float lower = otherTop > top ? count : otherCount;
  if (lower > 0 && otherTop != top)
    gaps = fmaf(fabsf(__fsub_rn(otherTop, top)), lower, gaps);
  gaps += otherGaps;
  count += otherCount;
  mergeLogSumExp(top, sum, otherTop, otherSum);
}

__device__ inline void addLogSumExpAndGaps(float &top, float &sum, float &count, float &gaps,
                                           float x) {
  mergeLogSumExpAndGaps(top, sum, count, gaps, x, 1.f, 1.f, 0.f);
}

// The moments of elements that are all at hand take two sweeps. The first finds about their mean,
// from a total that is scaled so as not to overflow.
__device__ inline void gatherTotal(float &count, float &total, float &, float &, float x) {
  count += 1.f;
  total = fmaf(x, 0x1p-20f, total);
}

// The product must not fuse into its users, which all need the same rounded mean.
__device__ inline void totalToMean(float &count, float &mean, float &, float &) {
  mean = __fmul_rn(mean, 0x1p20f * reciprocalApprox(fmaxf(count, 1.f)));
}

// Deviations from a huge mean are scaled, or the square of its rounding error would overflow.
__device__ inline float deviationScale(float mean) {
  return fabsf(mean) > 0x1p60f ? 0x1p-64f : 1.f;
}

// `drift` sums the deviations, and so measures how the total was rounded.
__device__ inline void gatherSquares(float &, float &mean, float &m2, float &drift, float x) {
  const float scale = deviationScale(mean), deviation = fmaf(x, scale, -mean * scale);
  drift += deviation;
  m2 = fmaf(deviation, deviation, m2);
}

// With the Newton step, equal elements have exactly their mean, and no variance.
__device__ inline void removeDrift(float &count, float &mean, float &m2, float &drift) {
  const float share = reciprocalApprox(fmaxf(count, 1.f)), rough = drift * share;
  const float shift = finiteOrZero(fmaf(fmaf(-rough, count, drift), share, rough));
  const float unit = deviationScale(mean) < 1.f ? 0x1p64f : 1.f;
  mean = fmaf(shift, unit, mean);
  m2 = maxNaN(fmaf(-shift, shift * count, m2), 0.f) * unit * unit;
}

// A sum of exponentials of elements that are all at hand takes two sweeps. The first finds the top.
__device__ inline void gatherTop(float &top, float &, float x) { top = maxNaN(top, x); }

// Equal infinities are no distance apart: fminf drops their NaN.
__device__ inline void gatherExp(float &top, float &sum, float x) {
  sum += fminf(expFlushed(__fsub_rn(x, top)), 1.f);
}

__device__ inline void gatherTopOfGaps(float &top, float &, float &, float &, float x) {
  top = maxNaN(top, x);
}

__device__ inline void gatherGaps(float &top, float &sum, float &count, float &gaps, float x) {
  gatherExp(top, sum, x);
  count += 1.f;
  gaps += fmaxf(__fsub_rn(top, x), 0.f);
}
