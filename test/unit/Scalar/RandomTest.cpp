#include "DeviceOnHost.h"

#include <gtest/gtest.h>

namespace fusec::device {
namespace {

TEST(Random, MixesAsSplitMix64Does) {
  EXPECT_EQ(mixBits(0x9e3779b97f4a7c15), 0xe220a8397b1dcdaf); // its first number from seed 0
}

/// Pearson's statistic for pairs in a 16 by 16 grid: about 255 ± 23 if they are independent.
template <class Pair>
double chiSquared(Pair pair) {
  constexpr int kPerCell = 200;
  int cells[256] = {};
  for (int i = 0; i < 256 * kPerCell; ++i) {
    auto [a, b] = pair(i);
    EXPECT_TRUE(a >= 0 && a < 1);
    ++cells[static_cast<int>(a * 16) * 16 + static_cast<int>(b * 16)];
  }
  double sum = 0;
  for (int count : cells)
    sum += std::pow(count - kPerCell, 2) / kPerCell;
  return sum;
}

TEST(Random, NeighboursAreIndependent) {
  auto against = [](unsigned long long seed, int stream, long long shift) {
    return chiSquared([&](long long i) {
      return std::pair(uniformRandom(0, 0, 2 * i), uniformRandom(seed, stream, 2 * i + shift));
    });
  };
  EXPECT_NEAR(against(0, 0, 1), 255, 90);
  EXPECT_NEAR(against(0, 0, 1LL << 32), 255, 90);
  EXPECT_NEAR(against(0, 1, 0), 255, 90);
  EXPECT_NEAR(against(1, 0, 0), 255, 90);
  EXPECT_NEAR(against(1ULL << 63, 0, 0), 255, 90);
}

} // namespace
} // namespace fusec::device
