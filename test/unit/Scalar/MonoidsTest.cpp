// The monoids of several components, in the table and on the device, split at every point.

#include "Scalar/Monoids.h"
#include "DeviceOnHost.h"

#include <gtest/gtest.h>

#include <array>

namespace fusec {
namespace {

constexpr double kInfinity = INFINITY, kNaN = NAN;

using State = std::array<double, 3>;

State foldInTable(const Monoid &monoid, llvm::ArrayRef<double> elements, size_t cut) {
  State halves[2] = {};
  for (State &half : halves)
    llvm::copy(monoid.identity, half.begin());
  for (auto [i, element] : llvm::enumerate(elements))
    monoid.add(halves[i < cut ? 0 : 1].data(), element);
  monoid.merge(halves[0].data(), halves[1].data());
  return halves[0];
}

/// With `sweeps`, the elements are all at hand.
std::array<float, 3> fillOnDevice(const Monoid &monoid, const std::vector<float> &elements,
                                  bool sweeps) {
  using namespace device;
  std::array<float, 3> s = {};
  llvm::copy(monoid.identity, s.begin());
  auto each = [&](auto takeIn, auto &...state) {
    for (float x : elements)
      takeIn(state..., x);
  };
  if (monoid.name == "extremes") {
    each(addExtremes, s[0], s[1]);
  } else if (monoid.name == "logsumexp") {
    each(sweeps ? gatherTop : addLogSumExp, s[0], s[1]);
    if (sweeps)
      each(gatherExp, s[0], s[1]);
  } else if (sweeps) {
    float drift = 0;
    each(gatherTotal, s[0], s[1], s[2], drift);
    totalToMean(s[0], s[1], s[2], drift);
    each(gatherSquares, s[0], s[1], s[2], drift);
    removeDrift(s[0], s[1], s[2], drift);
  } else {
    each(addMoments, s[0], s[1], s[2]);
  }
  return s;
}

State foldOnDevice(const Monoid &monoid, llvm::ArrayRef<double> elements, size_t cut, bool sweeps) {
  auto a = fillOnDevice(monoid, {elements.begin(), elements.begin() + cut}, sweeps);
  auto b = fillOnDevice(monoid, {elements.begin() + cut, elements.end()}, sweeps);
  if (monoid.name == "moments")
    device::mergeMoments(a[0], a[1], a[2], b[0], b[1], b[2]);
  else if (monoid.name == "extremes")
    device::mergeExtremes(a[0], a[1], b[0], b[1]);
  else
    device::mergeLogSumExp(a[0], a[1], b[0], b[1]);
  return {a[0], a[1], a[2]};
}

template <class Check>
void forEachFold(llvm::StringRef name, const std::vector<double> &elements, Check check) {
  SCOPED_TRACE(testing::PrintToString(elements));
  for (size_t cut = 0; cut <= elements.size(); ++cut) {
    check(foldInTable(*findMonoid(name), elements, cut));
    for (bool sweeps : {false, true})
      device::forEachBias([&] { check(foldOnDevice(*findMonoid(name), elements, cut, sweeps)); });
  }
}

void expectValue(double found, double expected, double tolerance) {
  if (std::isnan(expected))
    EXPECT_TRUE(std::isnan(found)) << found;
  else if (std::isinf(expected))
    EXPECT_EQ(found, expected);
  else
    EXPECT_NEAR(found, expected, tolerance * std::abs(expected));
}

void expectMoments(const std::vector<double> &elements, double mean, double m2,
                   double tolerance = 1e-6) {
  forEachFold("moments", elements, [&](const State &state) {
    EXPECT_EQ(state[0], elements.size());
    expectValue(state[1], mean, 1e-6);
    expectValue(state[2], m2, tolerance);
  });
}

void expectLogSumExp(const std::vector<double> &elements, double expected) {
  forEachFold("logsumexp", elements, [&](const State &state) {
    expectValue(state[0] + std::log(state[1]), expected, 1e-6);
  });
}

TEST(Moments, OfOrdinaryNumbers) {
  expectMoments({}, 0, 0);
  expectMoments({-3}, -3, 0);
  expectMoments({4, -2, 7, 1, 5}, 3, 50);
}

TEST(Moments, DoNotCancel) { expectMoments({10000, 10001, 10002, 10003}, 10001.5, 5, 1e-3); }

TEST(Moments, OfEqualElementsAreExact) {
  for (float element : {12345.5F, 12345.678F, -0.1F, 7.7e20F})
    for (size_t count : {3, 7, 11, 41, 100})
      forEachFold("moments", std::vector<double>(count, element), [&](const State &state) {
        EXPECT_EQ(state[1], element);
        EXPECT_EQ(state[2], 0);
      });
}

TEST(Moments, HaveTheMeanOfASum) {
  expectMoments({kInfinity}, kInfinity, kNaN);
  expectMoments({kInfinity, 1}, kInfinity, kNaN);
  expectMoments({1, -kInfinity, 2, -kInfinity}, -kInfinity, kNaN);
  expectMoments({kInfinity, 1, -kInfinity}, kNaN, kNaN);
  expectMoments({1, kNaN, 2}, kNaN, kNaN);
}

TEST(LogSumExp, OfOrdinaryNumbers) {
  expectLogSumExp({1, 2, -3, 2}, std::log(std::exp(1) + 2 * std::exp(2) + std::exp(-3)));
  expectLogSumExp({1000, -1000, 1000}, 1000 + std::log(2));
  expectLogSumExp({-3e38F, 3e38F}, 3e38F);
}

TEST(LogSumExp, OfNonFiniteNumbers) {
  expectLogSumExp({}, -kInfinity);
  expectLogSumExp({-kInfinity, -kInfinity, 0, 0}, std::log(2));
  expectLogSumExp({-kInfinity, -kInfinity, -kInfinity}, -kInfinity);
  expectLogSumExp({kInfinity, 1, kInfinity, -kInfinity}, kInfinity);
  expectLogSumExp({1, kNaN, kInfinity}, kNaN);
}

TEST(Extremes, AreFoundTogether) {
  auto expectExtremes = [](const std::vector<double> &elements, double largest, double smallest) {
    forEachFold("extremes", elements, [&](const State &state) {
      expectValue(state[0], largest, 0);
      expectValue(state[1], smallest, 0);
    });
  };
  expectExtremes({}, -kInfinity, kInfinity);
  expectExtremes({-2, -7, -1, -3}, -1, -7);
  expectExtremes({1, kNaN, 2}, kNaN, kNaN);
}

TEST(Extremes, KeepNaN) {
  for (const char *name : {"max", "min"})
    for (size_t cut = 0; cut <= 3; ++cut)
      EXPECT_TRUE(std::isnan(foldInTable(*findMonoid(name), {1, kNaN, 2}, cut)[0]));
}

} // namespace
} // namespace fusec
