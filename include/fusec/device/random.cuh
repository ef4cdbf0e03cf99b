// Counter-based random numbers. The interpreter compiles this file too, and so draws the same ones.

// SplitMix64's output function: each bit of the result depends on every bit of `bits`.
__device__ inline unsigned long long mixBits(unsigned long long bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  return bits ^ bits >> 31;
}

// A multiple of 2^-24 in [0, 1): number `counter` of the sequence that `seed` and `stream` select.
__device__ inline float uniformRandom(unsigned long long seed, int stream, long long counter) {
  constexpr unsigned long long kStep = 0x9e3779b97f4a7c15ull;
  const unsigned long long start = mixBits(mixBits(seed) + kStep * (stream + 1ull));
  return static_cast<unsigned>(mixBits(start + kStep * counter) >> 40) * 0x1p-24f;
}
