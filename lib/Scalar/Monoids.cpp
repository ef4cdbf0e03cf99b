#include "Scalar/Monoids.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fusec {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double maximum(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }

double minimum(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }

/// Chan's update of (count, mean, M2). With a non-finite element the mean is the sum's, and M2 NaN.
void mergeMoments(double *state, const double *other) {
  if (other[0] == 0)
    return;
  double count = state[0] + other[0], share = other[0] / count, step = other[1] - state[1];
  state[1] += std::isfinite(step) ? step * share : other[1];
  state[2] += other[2] + step * (other[1] - state[1]) * other[0];
  state[0] = count;
}

void addMoments(double *state, double element) {
  const double single[] = {1, element, 0};
  mergeMoments(state, single);
}

/// Joins two (maximum, sum of exp(x - maximum)). An element that equals an infinite maximum counts
/// as 1, so that `maximum + log(sum)` is that infinity.
void mergeLogSumExp(double *state, const double *other) {
  double top = maximum(state[0], other[0]);
  auto rescale = [&](double from) { return from == top ? 1 : std::exp(from - top); };
  state[1] = state[1] * rescale(state[0]) + other[1] * rescale(other[0]);
  state[0] = top;
}

void addLogSumExp(double *state, double element) {
  const double single[] = {element, 1};
  mergeLogSumExp(state, single);
}

void mergeLogSumExpAndSum(double *state, const double *other) {
  mergeLogSumExp(state, other);
  state[2] += other[2];
}

void addLogSumExpAndSum(double *state, double element) {
  const double single[] = {element, 1, element};
  mergeLogSumExpAndSum(state, single);
}

/// The last two are a count, and the sum of `maximum - x`, in which equal infinities give 0.
void mergeLogSumExpAndGaps(double *state, const double *other) {
  if (const double lower = other[0] > state[0] ? state[2] : other[2];
      lower > 0 && other[0] != state[0])
    state[3] += std::abs(other[0] - state[0]) * lower;
  state[3] += other[3];
  state[2] += other[2];
  mergeLogSumExp(state, other);
}

void addLogSumExpAndGaps(double *state, double element) {
  const double single[] = {element, 1, 1, 0};
  mergeLogSumExpAndGaps(state, single);
}

void mergeExtremes(double *state, const double *other) {
  state[0] = maximum(state[0], other[0]);
  state[1] = minimum(state[1], other[1]);
}

void addExtremes(double *state, double element) {
  const double single[] = {element, element};
  mergeExtremes(state, single);
}

/// A state stands for `fraction * 2^exponent`.
void mergeScaledProduct(double *state, const double *other) {
  int shift = 0;
  state[1] = std::frexp(state[1] * other[1], &shift);
  state[0] += other[0] + (std::isfinite(state[1]) ? shift : 0);
}

void addScaledProduct(double *state, double element) {
  const double single[] = {0, element};
  mergeScaledProduct(state, single);
}

constexpr llvm::StringLiteral kScaledProduct[] = {"exponent", "fraction"};
constexpr llvm::StringLiteral kMax[] = {"max"}, kMin[] = {"min"};
constexpr llvm::StringLiteral kMoments[] = {"count", "mean", "m2"}, kLogSumExp[] = {"max", "sum"};
constexpr llvm::StringLiteral kExtremes[] = {"max", "min"}, kProduct[] = {"product"};
constexpr llvm::StringLiteral kWithSum[] = {"max", "sum", "beside"};
constexpr llvm::StringLiteral kWithGaps[] = {"max", "sum", "count", "gaps"};

constexpr double kEmptyWithSum[] = {-kInfinity, 0, 0}, kEmptyWithGaps[] = {-kInfinity, 0, 0, 0};
constexpr double kEmptyScaledProduct[] = {0, 1};
constexpr double kEmptyMax[] = {-kInfinity}, kEmptyMin[] = {kInfinity};
constexpr double kEmptyMoments[] = {0, 0, 0}, kEmptyLogSumExp[] = {-kInfinity, 0};
constexpr double kEmptyExtremes[] = {-kInfinity, kInfinity}, kEmptyProduct[] = {1};

constexpr unsigned kFirst[] = {0}, kSecond[] = {1}, kFirstPair[] = {0, 1}, kSecondPair[] = {2, 3};
constexpr llvm::StringLiteral kMomentScratch[] = {"drift"};
constexpr Monoid::Sweep kMomentSweeps[] = {{"gatherTotal", kFirstPair, "add", "totalToMean"},
                                           {"gatherSquares", kSecondPair, "add", "removeDrift"}};
constexpr Monoid::Sweep kLogSumExpSweeps[] = {{"gatherTop", kFirst, "maximum"},
                                              {"gatherExp", kSecond, "add"}};

constexpr unsigned kAllButFirst[] = {1, 2, 3};
constexpr Monoid::Sweep kGapSweeps[] = {{"gatherTopOfGaps", kFirst, "maximum"},
                                        {"gatherGaps", kAllButFirst, "add"}};

constexpr llvm::StringLiteral kSums[kMaxSums] = {"sum", "second_sum", "third_sum", "fourth_sum"};
constexpr double kEmptySums[kMaxSums] = {};

template <unsigned Count>
constexpr Monoid sums(llvm::StringLiteral name) {
  return {.name = name,
          .components = {kSums, Count},
          .identity = {kEmptySums, Count},
          .add =
              [](double *state, double element) {
                std::for_each_n(state, Count, [&](double &sum) { sum += element; });
              },
          .merge =
              [](double *state, const double *other) {
                std::transform(state, state + Count, other, state, std::plus());
              },
          .join = "add",
          .cost = Count};
}

constexpr Monoid kMonoids[] = {
    sums<1>("sum"),
    sums<2>("two sums"),
    sums<3>("three sums"),
    sums<4>("four sums"),
    {.name = "product",
     .components = kProduct,
     .identity = kEmptyProduct,
     .add = [](double *state, double element) { *state *= element; },
     .merge = [](double *state, const double *other) { *state *= *other; },
     .join = "mul"},
    {.name = "scaled_product",
     .components = kScaledProduct,
     .identity = kEmptyScaledProduct,
     .add = addScaledProduct,
     .merge = mergeScaledProduct,
     .join = "",
     .deviceAdd = "addScaledProduct",
     .deviceMerge = "mergeScaledProduct",
     .cost = 12},
    {.name = "max",
     .components = kMax,
     .identity = kEmptyMax,
     .add = [](double *state, double element) { *state = maximum(*state, element); },
     .merge = [](double *state, const double *other) { *state = maximum(*state, *other); },
     .join = "maximum"},
    {.name = "min",
     .components = kMin,
     .identity = kEmptyMin,
     .add = [](double *state, double element) { *state = minimum(*state, element); },
     .merge = [](double *state, const double *other) { *state = minimum(*state, *other); },
     .join = "minimum"},
    {.name = "extremes",
     .components = kExtremes,
     .identity = kEmptyExtremes,
     .add = addExtremes,
     .merge = mergeExtremes,
     .join = "",
     .deviceAdd = "addExtremes",
     .deviceMerge = "mergeExtremes",
     .cost = 2},
    {.name = "moments",
     .components = kMoments,
     .identity = kEmptyMoments,
     .add = addMoments,
     .merge = mergeMoments,
     .join = "",
     .deviceAdd = "addMoments",
     .deviceMerge = "mergeMoments",
     .sweeps = kMomentSweeps,
     .scratch = kMomentScratch,
     .cost = 8},
    {.name = "logsumexp",
     .components = kLogSumExp,
     .identity = kEmptyLogSumExp,
     .add = addLogSumExp,
     .merge = mergeLogSumExp,
     .join = "",
     .deviceAdd = "addLogSumExp",
     .deviceMerge = "mergeLogSumExp",
     .sweeps = kLogSumExpSweeps,
     .cost = 8},
    {.name = "logsumexp_and_sum",
     .components = kWithSum,
     .identity = kEmptyWithSum,
     .add = addLogSumExpAndSum,
     .merge = mergeLogSumExpAndSum,
     .join = "",
     .deviceAdd = "addLogSumExpAndSum",
     .deviceMerge = "mergeLogSumExpAndSum",
     .cost = 9},
    {.name = "logsumexp_and_gaps",
     .components = kWithGaps,
     .identity = kEmptyWithGaps,
     .add = addLogSumExpAndGaps,
     .merge = mergeLogSumExpAndGaps,
     .join = "",
     .deviceAdd = "addLogSumExpAndGaps",
     .deviceMerge = "mergeLogSumExpAndGaps",
     .sweeps = kGapSweeps,
     .cost = 13},
};

} // namespace

const Monoid *findMonoid(llvm::StringRef name) {
  const auto *found = llvm::find_if(kMonoids, [&](const auto &row) { return row.name == name; });
  return found == std::end(kMonoids) ? nullptr : found;
}

const Monoid &monoidOfSums(size_t count) { return kMonoids[count - 1]; }

} // namespace fusec
