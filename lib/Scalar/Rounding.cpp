// APFloat does all this too, but takes too long for every element of a tensor.

#include "Scalar/Rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace fusec {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Rounds to a format whose normal numbers have exponents from `1 - maxExponent` to `maxExponent`.
double roundToFormat(double value, int fractionBits, int maxExponent) {
  if (!std::isfinite(value) || value == 0)
    return value;
  int unit = std::max(std::ilogb(value), 1 - maxExponent) - fractionBits;
  double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  return std::ilogb(rounded) > maxExponent ? std::copysign(kInfinity, value) : rounded;
}

} // namespace

double roundToF16(double value) { return roundToFormat(value, 10, 15); }

double roundToBF16(double value) { return roundToFormat(value, 7, 127); }

double roundToTf32(double value) { return roundToFormat(value, 10, 127); }

uint16_t encodeF16(double value) {
  if (std::isnan(value))
    return 0x7fff;
  double size = std::abs(roundToF16(value));
  int bits = 0x7c00;
  if (std::isfinite(size)) {
    // A normal number's leading bit carries into the exponent field.
    int exponent = std::max(std::ilogb(size), -14);
    bits = ((exponent + 14) << 10) + static_cast<int>(std::ldexp(size, 10 - exponent));
  }
  return bits | (std::signbit(value) ? 0x8000 : 0);
}

uint16_t encodeBF16(double value) {
  if (std::isnan(value))
    return 0x7fff;
  return std::bit_cast<uint32_t>(static_cast<float>(roundToBF16(value))) >> 16;
}

double decodeF16(uint16_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31)
    size = fraction == 0 ? kInfinity : std::numeric_limits<double>::quiet_NaN();
  return bits & 0x8000 ? -size : size;
}

double decodeBF16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

} // namespace fusec
