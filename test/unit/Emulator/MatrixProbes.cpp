// The tensor cores: fragments, descriptors and arithmetic.

#include "Probes.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/Support/FormatVariadic.h"

#include <bit>
#include <cmath>

namespace fusec::test {
namespace {

using llvm::APFloat;

/// An element type, under the name that its wrappers end with.
struct Format {
  std::string name;
  const llvm::fltSemantics &semantics;

  bool isTf32() const { return name == "Tf32"; }

  float pack(float first, float second) const {
    const auto bitsOf = [&](float value) {
      APFloat narrow(value);
      bool lost = false;
      narrow.convert(semantics, APFloat::rmNearestTiesToEven, &lost);
      return static_cast<uint32_t>(narrow.bitcastToAPInt().getZExtValue());
    };
    return isTf32() ? first : std::bit_cast<float>(bitsOf(first) | bitsOf(second) << 16);
  }

  /// The values that the tensor cores see in a word.
  std::array<double, 2> unpack(float word) const {
    const auto bits = std::bit_cast<uint32_t>(word);
    if (isTf32())
      return {std::bit_cast<float>(bits & 0xffffe000), 0};
    return {APFloat(semantics, llvm::APInt(16, bits & 0xffff)).convertToDouble(),
            APFloat(semantics, llvm::APInt(16, bits >> 16)).convertToDouble()};
  }
};

/// Rows of words whose values differ widely in size. A few rows hold an infinity or a NaN.
std::vector<float> randomRows(const Format &format, size_t rows, size_t width) {
  const size_t count = 2 * rows * width;
  std::vector<float> values = randomFloats(count), words;
  for (const auto [value, exponent] : llvm::zip(values, randomFloats(count + 1, -8, 3)))
    value = std::ldexp(value, static_cast<int>(exponent));
  values[2 * (3 * width + 1)] = values[2 * ((rows - 2) * width + 2)] = INFINITY;
  values[2 * (5 * width + 6)] = NAN;
  values[2 * (7 * width + 2)] = 0;
  for (size_t i = 0; i < count; i += 2)
    words.push_back(format.pack(values[i], values[i + 1]));
  return words;
}

/// Expects the product of the first `rows` rows of `x` and `columns` rows from `firstColumn` on.
void expectProduct(Probe &probe, const Format &format, size_t rows, size_t firstColumn,
                   size_t columns, size_t width) {
  const std::vector<float> &x = probe.kernel.x;
  for (size_t row = 0; row < rows; ++row)
    for (size_t column = firstColumn; column < firstColumn + columns; ++column) {
      double sum = 0, size = 0;
      for (size_t k = 0; k < width; ++k) {
        const auto a = format.unpack(x[row * width + k]), b = format.unpack(x[column * width + k]);
        sum += a[0] * b[0] + a[1] * b[1];
        size += std::abs(a[0] * b[0]) + std::abs(a[1] * b[1]);
      }
      probe.expect(sum, size * 0x1p-20);
    }
}

constexpr const char *kStoreAccumulators = R"(
    for (int i = 0; i < 12; ++i)
      y[(id / 32 * 16 + id % 32 / 4 + i % 4 / 2 * 8) * 24 + i / 4 * 8 + id % 4 * 2 + i % 2] = d[i];)";

/// The second operand starts three rows into its array, as the taps of a convolution do.
Probe plainWgmma(const Format &format, bool fromRegisters) {
  Probe probe{
      {.body = llvm::formatv(R"(
    for (int i = id; i < 96 * 16; i += 128)
      shared[(i % 16 / 4 * 96 + i / 16) * 4 + i % 4] = x[i];
    publishShared();
    __syncthreads();
    float d[12], words[2][4];
    for (int i = 0; i < 12; ++i)
      d[i] = 100;
    for (int i = 0; i < 8; ++i)
      words[i / 4][i % 4] = x[(id / 32 * 16 + id % 32 / 4 + i % 2 * 8) * 16 + i / 2 * 4 + id % 4];
    const unsigned long long all = plainDescriptor<96 * 16, 128>(shared);
    pinRegisters(d);
    pinRegisters(words);
    wgmmaFence();
#pragma unroll
    for (int k = 0; k < 2; ++k) {{
      wgmma{0}(d, {1}, advance(all, 192 * k + 67), k != 0);
      wgmmaCommit();
    }
    wgmmaWait<0>();
    pinRegisters(d);{2})",
                             format.name, fromRegisters ? "words[k]" : "advance(all, 192 * k)",
                             kStoreAccumulators),
       .x = randomRows(format, 96, 16),
       .threads = 128,
       .sharedBytes = 6144,
       .name = (fromRegisters ? "registerWgmma" : "plainWgmma") + format.name}};
  probe.kernel.x[70 * 16 + 1] = format.pack(-INFINITY, 1);
  expectProduct(probe, format, 64, 67, 24, 16);
  return probe;
}

/// The operands come from the copy engine. The second starts inside the swizzle's pattern.
Probe swizzledWgmma(const Format &format) {
  const int width = format.isTf32() ? 32 : 64;
  Probe probe{{.body = llvm::formatv(R"(
    unsigned long long &full = barriers[1536];
    if (id == 0) {{
      barrierInit(full, 1);
      publishShared();
      barrierExpect(full, 96 * 128);
      copyBoxAsync(shared, map, {{0, 0, 0}, full);
    }
    __syncthreads();
    barrierWait(full, 0);
    float d[12] = {{};
    pinRegisters(d);
    wgmmaFence();
#pragma unroll
    for (int k = 0; k < 4; ++k)
      wgmma{0}(d, advance(swizzledDescriptor(shared), 2 * k),
               advance(swizzledDescriptor(shared + 67 * 32), 2 * k), true);
    wgmmaCommit();
    wgmmaWait<0>();
    pinRegisters(d);{1})",
                                     format.name, kStoreAccumulators),
               .x = randomRows(format, 96, 32),
               .threads = 128,
               .sharedBytes = 12296,
               .map = {{format.isTf32() ? "FLOAT32" : "BFLOAT16", {width, 96, 1}, {width, 96, 1}}},
               .name = "swizzledWgmma" + format.name}};
  expectProduct(probe, format, 64, 67, 24, 32);
  return probe;
}

Probe warpMma(const Format &format) {
  Probe probe{{.body = llvm::formatv(R"(
    for (int i = id; i < 24 * 16; i += 32)
      shared[i] = x[i];
    __syncwarp();
    float d[4] = {{}, a[4], b[4];
    loadMatrices(b, shared + (16 + id % 8) * 16 + id / 8 * 4);
#pragma unroll
    for (int k = 0; k < 2; ++k) {{
      loadMatrices(a, shared + id % 16 * 16 + 8 * k + id / 16 * 4);
      mma{0}(d, a, b + 2 * k);
    }
    for (int i = 0; i < 4; ++i)
      y[(id / 4 + i / 2 * 8) * 8 + id % 4 * 2 + i % 2] = d[i];)",
                                     format.name),
               .x = randomRows(format, 24, 16),
               .sharedBytes = 1536,
               .name = "warpMma" + format.name}};
  expectProduct(probe, format, 16, 16, 8, 16);
  return probe;
}

/// Four matrices whose elements are their own numbers, as each lane gets them.
Probe transposedLoad() {
  Probe probe{{.body = R"(
    for (int i = id; i < 128; i += 32)
      shared[i] = __uint_as_float(2 * i | (2 * i + 1) << 16);
    __syncwarp();
    float words[4];
    loadTransposed(words, shared + id * 4);
    for (int i = 0; i < 8; ++i)
      y[id * 8 + i] = __float_as_uint(words[i / 2]) >> i % 2 * 16 & 0xffff;)",
               .sharedBytes = 512,
               .name = "transposedLoad"}};
  for (int lane = 0; lane < 32; ++lane)
    for (int i = 0; i < 8; ++i) {
      const int matrix = i / 2, row = lane % 4 * 2 + i % 2, column = lane / 4;
      probe.expect(64 * matrix + 8 * row + column, 0);
    }
  return probe;
}

} // namespace

void addMatrixProbes(std::vector<Probe> &probes) {
  probes.push_back(transposedLoad());
  for (const Format &format :
       {Format{"Tf32", APFloat::FloatTF32()}, Format{"Bf16", APFloat::BFloat()},
        Format{"F16", APFloat::IEEEhalf()}}) {
    llvm::append_values(probes, plainWgmma(format, false), plainWgmma(format, true),
                        swizzledWgmma(format));
    if (deviceInstructions().contains("void mma" + format.name))
      probes.push_back(warpMma(format));
  }
}

} // namespace fusec::test
