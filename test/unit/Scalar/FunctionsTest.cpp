// The table of scalar functions against its own claims, and the device's forms against the table.

#include "Scalar/Functions.h"
#include "DeviceOnHost.h"
#include "Scalar/Edges.h"

#include "llvm/ADT/StringMap.h"

#include <gtest/gtest.h>

#include <fstream>
#include <functional>
#include <random>
#include <regex>

namespace fusec {
namespace {

constexpr float kInfinity = INFINITY, kNaN = NAN;

using DeviceForm = std::function<float(const float *)>;

DeviceForm formOf(float (*f)(float)) {
  return [f](const float *x) { return f(x[0]); };
}
DeviceForm formOf(float (*f)(float, float)) {
  return [f](const float *x) { return f(x[0], x[1]); };
}
DeviceForm formOf(float (*f)(float, float, float)) {
  return [f](const float *x) { return f(x[0], x[1], x[2]); };
}
DeviceForm formOf(int (*f)(float)) {
  return [f](const float *x) { return static_cast<float>(f(x[0])); };
}
DeviceForm formOf(int (*f)(float, float)) {
  return [f](const float *x) { return static_cast<float>(f(x[0], x[1])); };
}

/// Everything that the table may name.
const llvm::StringMap<DeviceForm> &deviceForms() {
  using namespace device;
#define FORM(name)                                                                                 \
  {                                                                                                \
    #name, formOf(name)                                                                            \
  }
  // clang-format off
  static const llvm::StringMap<DeviceForm> kForms = {
      {"+", [](const float *x) { return x[0] + x[1]; }},
      {"-", [](const float *x) { return x[0] - x[1]; }},
      {"*", [](const float *x) { return x[0] * x[1]; }},
      {"/", [](const float *x) { return x[0] / x[1]; }},
      FORM(__fadd_rn), FORM(__fsub_rn), FORM(infinityToNaN), FORM(quotient), FORM(unscaled),
      FORM(divide), FORM(negate), FORM(fabsf), FORM(signOf), FORM(square), FORM(reciprocal),
      FORM(reciprocalExact), FORM(sqrtf), FORM(rsqrtf), FORM(rsqrtExact), FORM(powf),
      FORM(floorDivide), FORM(flooredRemainder), FORM(fmodf), FORM(hypotf), FORM(copysignf),
      FORM(maxNaN), FORM(minNaN), FORM(where), FORM(isLess), FORM(isAtMost), FORM(isGreater),
      FORM(isAtLeast), FORM(isEqual), FORM(isUnequal), FORM(logicalAnd), FORM(logicalOr),
      FORM(logicalXor), FORM(logicalNot), FORM(isNaN), FORM(isInfinite), FORM(isFinite),
      FORM(floorf), FORM(ceilf), FORM(truncf), FORM(rintf), FORM(roundHalf), FORM(roundBFloat16),
      FORM(expCoarse), FORM(expf), FORM(exp2f), FORM(expm1f),
      FORM(logf), FORM(log2f), FORM(log10f), FORM(log1pf), FORM(sinFast), FORM(sinf), FORM(cosFast),
      FORM(cosf), FORM(tanf), FORM(asinf), FORM(acosf), FORM(atanf), FORM(atan2f), FORM(sinhf),
      FORM(coshf), FORM(asinhf), FORM(acoshf), FORM(atanhf), FORM(erff), FORM(erfcf), FORM(relu),
      FORM(relu6), FORM(leakyRelu), FORM(hardtanh), FORM(hardsigmoid), FORM(hardsigmoidExact),
      FORM(hardswish), FORM(hardswishExact), FORM(sigmoid), FORM(sigmoidExact), FORM(logSigmoid),
      FORM(logSigmoidExact), FORM(tanhf), FORM(silu), FORM(siluExact), FORM(mish),
      FORM(mishExact), FORM(gelu), FORM(geluCoarse), FORM(geluExact), FORM(geluTanh),
      FORM(geluTanhExact), FORM(elu), FORM(eluExact), FORM(celu), FORM(selu),
      FORM(seluExact), FORM(tanhApprox), FORM(sigmoidCoarse), FORM(siluCoarse), FORM(mishCoarse),
      FORM(normalCdf), FORM(normalCdfCoarse), FORM(normalCdfExact),
      FORM(sigmoidRest), FORM(sigmoidRestCoarse), FORM(sigmoidRestExact),
      FORM(softplus), FORM(softplusExact), FORM(softsign), FORM(softsignExact)};
  // clang-format on
#undef FORM
  return kForms;
}

double define(const ScalarFunction &function, const float *x) {
  const double wide[] = {x[0], x[1], x[2]};
  return function.evaluate(wide);
}

/// Whether `found` is NaN or infinite exactly where float32 has to be.
bool agreesOnNonFinite(float found, double expected) {
  if (std::isnan(expected) || std::isnan(found))
    return std::isnan(expected) && std::isnan(found);
  if (std::isinf(expected))
    return found == expected;
  return std::abs(expected) > 3.4e38 ? found / expected > 0.99 : std::isfinite(found);
}

const std::vector<float> kSpecial = {-kInfinity, -3e38F, -100,   -7,        -3,  -1,  -0.5F,
                                     -1e-40F,    0,      1e-40F, 0.5F,      1,   2.5, 3,
                                     6,          100,    3e38F,  kInfinity, kNaN};

TEST(DeviceForms, AgreeWithTheTableOnSpecialValues) {
  for (const ScalarFunction &function : scalarFunctions()) {
    // An activation's parameters are ordinary numbers.
    bool hasParameters = llvm::is_contained({"celu", "softplus", "hardtanh"}, function.name.str());
    std::vector<float> seconds = hasParameters ? std::vector<float>{0.5F, 1, 2} : kSpecial;
    for (llvm::StringRef name : {function.device, function.deviceExact, function.deviceCoarse}) {
      if (name.empty())
        continue;
      ASSERT_TRUE(deviceForms().contains(name)) << name.str();
      for (float first : kSpecial) {
        for (float second : seconds) {
          const bool inverts = function.name == "quotient";
          if (inverts && std::fpclassify(second) == FP_SUBNORMAL)
            continue;
          const float x[] = {first, second, inverts ? 1 / second : 20};
          float found = deviceForms().at(name)(x);
          double expected = define(function, x);
          bool isClose = !std::isfinite(found) ||
                         std::abs(found - expected) <= 3e-6 * std::max(std::abs(expected), 1.0);
          EXPECT_TRUE(agreesOnNonFinite(found, expected) && isClose)
              << name.str() << "(" << first << ", " << second << ") is " << found << ", expected "
              << expected;
        }
      }
    }
  }
}

/// A row of the manual's table of cheap forms.
struct Promise {
  std::string function, form;
  /// |error| / max(1, |y|), for every float.
  double absolute;
  /// |error| / |y|, for x from `from` to `to` and |y| above 1e-35.
  double relative;
  float from, to;
};

std::vector<Promise> readPromises() {
  const std::regex row(R"(\| `(\w+)` \| `(\w+)` \|.*\| (\S+) \| (\S+) \| (all|(\S+) to (\S+)) \|)");
  std::vector<Promise> promises;
  std::ifstream manual(FUSEC_SOURCE_DIR "/docs/numerics.md");
  for (std::string line; std::getline(manual, line);)
    if (std::smatch cells; std::regex_match(line, cells, row))
      promises.push_back({cells[1], cells[2], std::stod(cells[3]), std::stod(cells[4]),
                          cells[6].matched ? std::stof(cells[6]) : -kInfinity,
                          cells[7].matched ? std::stof(cells[7]) : kInfinity});
  return promises;
}

/// Tries every 65,521st float, or every FUSEC_SWEEP_STEP-th, and more of those near 1.
template <class Visitor>
void sweepFloats(Visitor visit) {
  const char *setting = std::getenv("FUSEC_SWEEP_STEP");
  uint64_t step = setting ? std::max(std::strtoull(setting, nullptr, 10), 1ULL) : 65521;
  for (uint64_t bits = 0; bits >> 32 == 0;) {
    auto x = std::bit_cast<float>(static_cast<uint32_t>(bits));
    visit(x);
    bits += std::abs(x) > 0x1p-4F && std::abs(x) < 0x1p7F ? (step + 15) / 16 : step;
  }
}

TEST(DeviceForms, KeepTheirPromisesOverTheWholeRange) {
  std::vector<Promise> promises = readPromises();
  ASSERT_EQ(promises.size(), 21);
  for (const Promise &promise : promises) {
    const ScalarFunction &function = *findScalarFunction(promise.function);
    const DeviceForm &form = deviceForms().at(promise.form);
    double absolute = 0, relative = 0;
    int64_t nonFinite = 0;
    sweepFloats([&](float first) {
      const float x[] = {first, 1, 20};
      double expected = define(function, x);
      device::forEachBias([&] {
        float found = form(x);
        nonFinite += agreesOnNonFinite(found, expected) ? 0 : 1;
        if (!std::isfinite(found))
          return;
        double error = std::abs(found - expected), size = std::abs(expected);
        absolute = std::max(absolute, error / std::max(size, 1.0));
        if (first >= promise.from && first <= promise.to && size > 1e-35)
          relative = std::max(relative, error / size);
      });
    });
    std::printf("%-12s absolute %.2e, relative %.2e\n", promise.form.c_str(), absolute, relative);
    EXPECT_EQ(nonFinite, 0) << promise.form;
    EXPECT_LE(absolute, promise.absolute) << promise.form;
    EXPECT_LE(relative, promise.relative) << promise.form;
  }
}

TEST(DeviceForms, KeepSubnormalResults) {
  for (auto [name, sign] : {std::pair("exp", -1.F),
                            {"sigmoid", -1.F},
                            {"silu", -1.F},
                            {"mish", -1.F},
                            {"softplus", -1.F},
                            {"logsigmoid", 1.F}}) {
    const ScalarFunction &function = *findScalarFunction(name);
    // PyTorch's sigmoid ends where exp(-x) overflows, and so do the coarse ones.
    for (auto [form, last] : {std::pair(function.device, 95.F), {function.deviceCoarse, 88.5F}})
      for (float size : {87.5F, last}) {
        const float x[] = {sign * size, 1, 20};
        if (!form.empty())
          EXPECT_NEAR(deviceForms().at(form)(x) / define(function, x), 1, 1e-3) << form.str();
      }
  }
}

TEST(DeviceForms, CosineReachesItsPeaks) {
  EXPECT_EQ(device::cosFast(0), 1);
  EXPECT_EQ(device::cosFast(3.14159274F), -1);
  EXPECT_EQ(device::sinFast(1.57079637F), 1);
}

TEST(DeviceForms, DivisionIsRightForAnyTwoFloats) {
  std::mt19937 bits(1);
  device::forEachBias([&] {
    for (int i = 0; i < 100000; ++i) {
      auto a = std::bit_cast<float>(static_cast<uint32_t>(bits()));
      auto b = std::bit_cast<float>(static_cast<uint32_t>(bits()));
      double expected = double{a} / b;
      float found = device::divide(a, b);
      ASSERT_TRUE(agreesOnNonFinite(found, expected)) << a << " / " << b;
      if (std::isfinite(found))
        ASSERT_NEAR(found, expected, 2e-7 * std::abs(expected) + 2e-45) << a << " / " << b;
    }
  });
}

TEST(DeviceForms, AnExactQuotientIsExact) {
  device::forEachBias([] {
    for (int divisor = 1; divisor < 300; ++divisor)
      for (int quotient = -100; quotient < 100; ++quotient)
        ASSERT_EQ(device::divide(quotient * divisor, divisor), quotient);
  });
}

TEST(DeviceForms, DivisionRoundsAsTheProcessorDoes) {
  std::mt19937 bits(2);
  std::uniform_real_distribution<float> mantissa(1, 2);
  device::forEachBias([&] {
    for (int i = 0; i < 100000; ++i) {
      const int exponent = i % 276 - 149;
      const float a = std::ldexp(mantissa(bits), exponent),
                  b = std::ldexp(mantissa(bits), exponent);
      ASSERT_EQ(device::divide(a, b), a / b) << a << " / " << b;
      ASSERT_EQ(device::divide(a, a), 1) << a;
      if (exponent > -100)
        ASSERT_EQ(device::quotient(a, b, 1 / b), a / b) << a << " / " << b;
    }
  });
}

TEST(DeviceForms, AQuotientOfZeroHasItsSign) {
  for (float a : {0.F, -0.F})
    for (float b : {3.F, -3.F, kInfinity, -kInfinity})
      EXPECT_EQ(std::signbit(device::divide(a, b)), std::signbit(a / b)) << a << " / " << b;
}

TEST(Table, EdgesAreWhereFiniteOperandsStopGivingNumbers) {
  for (const char *name : {"sqrt", "rsqrt", "log", "log1p", "acos", "atanh", "acosh", "pow"})
    EXPECT_TRUE(hasEdge(*findScalarFunction(name), 0)) << name;
  for (const char *name : {"exp", "gelu", "add", "div"})
    EXPECT_FALSE(hasEdge(*findScalarFunction(name), 0)) << name;
  EXPECT_TRUE(hasEdge(*findScalarFunction("div"), 1));
}

TEST(Table, TrendsHold) {
  int checked = 0;
  for (const ScalarFunction &function : scalarFunctions()) {
    for (unsigned operand = 0; operand < 2; ++operand) {
      for (float other : {-2.F, 0.5F}) {
        Trend trend = function.trend[operand];
        if (trend == Trend::Unknown || trend == Trend::Valley ||
            (trend == Trend::Sloped && other < 0))
          continue;
        double sign = trend == Trend::Falling || (trend == Trend::Scaled && other < 0) ? -1 : 1;
        double previous = -kInfinity;
        for (float value : kSpecial) {
          float x[] = {other, other, 20};
          x[operand] = value;
          double next = sign * define(function, x);
          EXPECT_TRUE(std::isnan(value) ? std::isnan(next) : next >= previous)
              << function.name.str() << " at " << value;
          previous = next;
        }
        ++checked;
      }
    }
  }
  EXPECT_GT(checked, 50);
}

TEST(Table, ValleysNeverFallOnceTheyHaveRisen) {
  int checked = 0;
  for (const ScalarFunction &function : scalarFunctions()) {
    if (function.trend[0] != Trend::Valley)
      continue;
    auto f = [&](double x) { return function.evaluate(&x); };
    bool hasRisen = false;
    for (int step = -50 * 64; step < 50 * 64; ++step) {
      double rise = f((step + 1) / 64.0) - f(step / 64.0);
      ASSERT_FALSE(hasRisen && rise < 0) << function.name.str() << " at " << step / 64.0;
      hasRisen |= rise > 0;
    }
    EXPECT_TRUE(std::isnan(f(kNaN)) && f(kInfinity) == kInfinity) << function.name.str();
    ++checked;
  }
  EXPECT_GT(checked, 5);
}

TEST(Table, LinearitiesHold) {
  for (const ScalarFunction &function : scalarFunctions()) {
    auto f = [&](float a, float b) { return define(function, std::array{a, b, 0.F}.data()); };
    SCOPED_TRACE(function.name.str());
    if (function.linearity == Linearity::Joint)
      EXPECT_EQ(f(3, -8) + f(-5, 2), f(-2, -6));
    if (function.linearity == Linearity::Separate || function.linearity == Linearity::First)
      EXPECT_EQ(f(3, -8) + f(-5, -8), f(-2, -8));
    if (function.linearity == Linearity::Separate)
      EXPECT_EQ(f(3, -8) + f(3, 2), f(3, -6));
  }
}

TEST(Table, FindsFunctionsByName) {
  for (const ScalarFunction &function : scalarFunctions())
    EXPECT_EQ(findScalarFunction(function.name), &function);
  EXPECT_EQ(findScalarFunction("clamp"), nullptr);
}

} // namespace
} // namespace fusec
