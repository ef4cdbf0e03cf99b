#include "Scalar/Rounding.h"

#include "llvm/ADT/APFloat.h"

#include <gtest/gtest.h>

#include <cmath>

namespace fusec {
namespace {

using llvm::APFloat;

APFloat convert(double value, const llvm::fltSemantics &format) {
  APFloat number(value);
  bool inexact = false;
  number.convert(format, APFloat::rmNearestTiesToEven, &inexact);
  return number;
}

/// Every value of the format, and those around each tie, against APFloat.
void checkFormat(const llvm::fltSemantics &format, double (*decode)(uint16_t),
                 uint16_t (*encode)(double)) {
  for (unsigned bits = 0; bits < 0xffff; ++bits) {
    APFloat exact(format, llvm::APInt(16, bits));
    if (exact.isNaN()) {
      ASSERT_TRUE(std::isnan(decode(bits)) && std::isnan(decode(encode(decode(bits)))));
      continue;
    }
    ASSERT_EQ(decode(bits), exact.convertToDouble());
    double tie = decode(bits) + (decode(bits) - decode(bits - 1)) / 2;
    for (double value : {decode(bits), tie, tie * (1 - 1e-9), tie * (1 + 1e-9)})
      if (!std::isnan(value))
        ASSERT_EQ(encode(value), convert(value, format).bitcastToAPInt().getZExtValue()) << value;
  }
}

TEST(Rounding, F16) { checkFormat(APFloat::IEEEhalf(), decodeF16, encodeF16); }

TEST(Rounding, BF16) { checkFormat(APFloat::BFloat(), decodeBF16, encodeBF16); }

TEST(Rounding, Tf32) {
  EXPECT_EQ(roundToTf32(2049), 2048);
  EXPECT_EQ(roundToTf32(2051), 2052);
  EXPECT_EQ(roundToTf32(0x1.004p100), 0x1.004p100);
}

} // namespace
} // namespace fusec
