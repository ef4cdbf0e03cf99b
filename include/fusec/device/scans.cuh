// The monoids that only scans have.

// A state stands for `y -> factor * y + sum`. The other one is applied second.
__device__ inline void mergeLinear(float &factor, float &sum, float otherFactor, float otherSum) {
  factor *= otherFactor;
  sum = fmaf(otherFactor, sum, otherSum);
}
