// Rounding to the narrower formats, and their bit patterns.
#pragma once

#include <cstdint>

namespace fusec {

// Each rounds to the nearest value, ties to even, and overflows to infinity.

double roundToF16(double value);
double roundToBF16(double value);
double roundToTf32(double value);
inline double roundToF32(double value) { return static_cast<float>(value); }

uint16_t encodeF16(double value);
uint16_t encodeBF16(double value);

double decodeF16(uint16_t bits);
double decodeBF16(uint16_t bits);

} // namespace fusec
