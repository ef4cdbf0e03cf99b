// The device library's scalar code, compiled for the host.
//
// The approximate instructions and expf are off by as much as CUDA's manuals allow, in the
// direction that a test picks, so an error measured here bounds the GPU's.
#pragma once

#include "Scalar/Rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fusec::device {

/// -1, 0 or 1.
inline int exp2Bias = 0, reciprocalBias = 0;

inline float flush(float x) { return std::isnormal(x) || !std::isfinite(x) ? x : x * 0; }

/// The float furthest from `exact` within `ulps`, on that side. Powers of two come out exact.
inline float offBy(double exact, int ulps) {
  auto nearest = static_cast<float>(exact);
  int exponent = 0;
  if (ulps == 0 || !std::isnormal(nearest) || std::abs(std::frexp(exact, &exponent)) == 0.5)
    return flush(nearest);
  double limit = exact + std::ldexp(ulps, exponent - 24);
  auto result = static_cast<float>(limit);
  return flush((result - limit) * ulps > 0 ? std::nextafter(result, nearest) : result);
}

inline float exp2Approx(float x) { return offBy(std::exp2(double{flush(x)}), 2 * exp2Bias); }
inline float expf(float x) {
  return x < -87 ? std::exp(x) : offBy(std::exp(double{x}), 2 * exp2Bias);
}
inline float reciprocalApprox(float x) { return offBy(1.0 / flush(x), reciprocalBias); }
inline float tanhApprox(float x) {
  return std::clamp(std::tanh(x) * (1 + 0x1p-11F * static_cast<float>(exp2Bias)), -1.F, 1.F);
}
inline float maxNaN(float a, float b) { return std::isnan(b) ? b : std::max(a, b); }
inline float minNaN(float a, float b) { return std::isnan(b) ? b : std::min(a, b); }
inline float rsqrtf(float x) { return static_cast<float>(1 / std::sqrt(double{x})); }
inline double toHalf(float x) { return roundToF16(x); }
inline double toBFloat16(float x) { return roundToBF16(x); }
inline float toFloat(double x) { return static_cast<float>(x); }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __saturatef(float x) { return x > 0 ? std::min(x, 1.F) : 0; }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }

#define __device__
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
#include "fusec/device/math.cuh"
#include "fusec/device/monoids.cuh"
#include "fusec/device/random.cuh"
#undef __device__

/// Runs `body` with each approximate instruction exact, and at both ends of its error.
template <class Body>
void forEachBias(Body body) {
  for (auto [a, b] : {std::pair(-1, -1), {-1, 1}, {1, -1}, {1, 1}, {0, 0}}) {
    exp2Bias = a;
    reciprocalBias = b;
    body();
  }
}

} // namespace fusec::device
