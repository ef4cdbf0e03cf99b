// The arithmetic of one warp's matrix instruction, as Hopper's tensor cores do it.
//
// Products are exact. The products and the accumulator of one output are aligned to the largest
// exponent among them, cut toward zero 25 bits below it, and added. The sum is cut toward zero
// again, to float32. The cuts do not average out, so a long run of instructions loses accuracy in
// proportion to its length.
#pragma once

#include "Emulator/Bridge.h"

#include <array>
#include <cstdint>
#include <span>

namespace fusec::emulator {

/// The 32 bytes of depth of one row of A, or of one column of B.
using DepthWords = std::array<uint32_t, 8>;

/// Lane `4g + t` holds the output at row `g + 8(r / 2)` and column `8j + 2t + r % 2` in
/// `d[lane][4j + r]`. The number of columns is a multiple of 8.
void multiplyFragments(MatrixElement element, std::span<const DepthWords, 16> rows,
                       std::span<const DepthWords> columns, std::span<float *const, 32> d,
                       bool accumulate);

} // namespace fusec::emulator
