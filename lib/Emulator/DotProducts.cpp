// Works on eight accumulators of one lane at a time, so that they never change places.

#include "Emulator/DotProducts.h"

#include "llvm/Support/Compiler.h"

#include <bit>
#include <cstring>

namespace fusec::emulator {
namespace {

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));
using Doubles = double __attribute__((vector_size(64)));
using Longs = int64_t __attribute__((vector_size(64)));

constexpr int32_t kExponentMask = 0x7f800000;

LLVM_ATTRIBUTE_ALWAYS_INLINE float halfToFloat(uint32_t bits) {
  const uint32_t sign = (bits & 0x8000) << 16, rest = bits & 0x7fff;
  const uint32_t size = rest < 0x400 ? std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24f)
                                     : (rest << 13) + ((rest >= 0x7c00 ? 224u : 112u) << 23);
  return std::bit_cast<float>(sign | size);
}

template <MatrixElement Element>
struct Operand {
  static constexpr int kDepth = Element == MatrixElement::Tf32 ? 8 : 16;
  static constexpr float kSmallestNormal = Element == MatrixElement::F16 ? 0x1p-14f : 0x1p-126f;

  /// The value that meets each of the eight accumulators at each depth, and its power of two.
  std::array<Floats, kDepth> values, powers;

  static LLVM_ATTRIBUTE_ALWAYS_INLINE float decode(const DepthWords &words, int k) {
    if constexpr (Element == MatrixElement::Tf32)
      return std::bit_cast<float>(words[k] & 0xffffe000);
    const uint32_t bits = words[k / 2] >> (k % 2 * 16) & 0xffff;
    return Element == MatrixElement::F16 ? halfToFloat(bits) : std::bit_cast<float>(bits << 16);
  }

  LLVM_ATTRIBUTE_ALWAYS_INLINE void setPower(int k) {
    const auto power = (Floats)((Ints)values[k] & kExponentMask);
    powers[k] = ((values[k] != 0) & (power < kSmallestNormal)) ? kSmallestNormal + Floats{} : power;
  }

  LLVM_ATTRIBUTE_ALWAYS_INLINE void setRows(const DepthWords &upper, const DepthWords &lower) {
    for (int k = 0; k < kDepth; ++k) {
      const float u = decode(upper, k), l = decode(lower, k);
      values[k] = Floats{u, u, l, l, u, u, l, l};
      setPower(k);
    }
  }

  /// Each argument is two adjacent columns.
  LLVM_ATTRIBUTE_ALWAYS_INLINE void setColumns(const DepthWords *left, const DepthWords *right) {
    for (int k = 0; k < kDepth; ++k) {
      const float a = decode(left[0], k), b = decode(left[1], k);
      const float c = decode(right[0], k), d = decode(right[1], k);
      values[k] = Floats{a, b, a, b, c, d, c, d};
      setPower(k);
    }
  }
};

template <MatrixElement Element>
LLVM_ATTRIBUTE_ALWAYS_INLINE void addProducts(const Operand<Element> &a, const Operand<Element> &b,
                                              Floats &d) {
  constexpr int kDepth = Operand<Element>::kDepth;
  // Powers of two are in the order of their bits, and integers compare faster.
  Ints top = (Ints)d & kExponentMask;
#pragma GCC unroll 16
  for (int k = 0; k < kDepth; ++k) {
    const auto power = (Ints)(a.powers[k] * b.powers[k]);
    top = power > top ? power : top;
  }
  top = top > (1 << 23) ? top : (1 << 23) + Ints{};
  const Floats scale = 1 / (Floats)top;

  // Seventeen terms of 27 bits could overflow one integer.
  std::array<Words, 2> sums{(Words) __builtin_convertvector(d * scale * 0x1p25f, Ints), Words{}};
  std::array<Floats, 2> plain{d, Floats{}};
#pragma GCC unroll 16
  for (int k = 0; k < kDepth; ++k) {
    const Floats product = a.values[k] * b.values[k];
    plain[k % 2] += product;
    sums[k % 2] += (Words) __builtin_convertvector(product * scale * 0x1p25f, Ints);
  }
  const Doubles exact = (__builtin_convertvector((Ints)sums[0], Doubles) +
                         __builtin_convertvector((Ints)sums[1], Doubles)) *
                        0x1p-25;
  const auto cut = (Doubles)((Longs)exact & -(int64_t{1} << 29));

  // Ordinary arithmetic has the same infinities and NaN.
  const Floats ordinary = plain[0] + plain[1];
  d = ((Ints)ordinary & kExponentMask) == kExponentMask
          ? ordinary
          : __builtin_convertvector(cut, Floats) * (Floats)top;
}

struct Instruction {
  MatrixElement element;
  std::span<const DepthWords, 16> rows;
  std::span<const DepthWords> columns;
  std::span<float *const, 32> d;
  bool accumulate;
};

template <MatrixElement Element>
LLVM_ATTRIBUTE_ALWAYS_INLINE void multiplyAs(const Instruction &instruction) {
  const auto &[element, rows, columns, d, accumulate] = instruction;
  std::array<Operand<Element>, 8> a;
  for (size_t g = 0; g < 8; ++g)
    a[g].setRows(rows[g], rows[g + 8]);
  for (size_t first = 0; first < columns.size(); first += 16) {
    const bool whole = first + 16 <= columns.size();
    for (size_t t = 0; t < 4; ++t) {
      Operand<Element> b;
      b.setColumns(&columns[first + 2 * t], &columns[first + 2 * t + (whole ? 8 : 0)]);
      for (size_t g = 0; g < 8; ++g) {
        float *registers = d[4 * g + t] + first / 2;
        Floats sums{};
        if (accumulate && whole)
          std::memcpy(&sums, registers, 32);
        else if (accumulate)
          sums = Floats{registers[0], registers[1], registers[2], registers[3]};
        addProducts(a[g], b, sums);
        if (whole)
          std::memcpy(registers, &sums, 32);
        else
          std::memcpy(registers, &sums, 16);
      }
    }
  }
}

LLVM_ATTRIBUTE_ALWAYS_INLINE void multiply(const Instruction &instruction) {
  switch (instruction.element) {
  case MatrixElement::Tf32:
    return multiplyAs<MatrixElement::Tf32>(instruction);
  case MatrixElement::Bf16:
    return multiplyAs<MatrixElement::Bf16>(instruction);
  case MatrixElement::F16:
    return multiplyAs<MatrixElement::F16>(instruction);
  }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) void multiplyWithAvx2(const Instruction &instruction) {
  multiply(instruction);
}
#endif

} // namespace

void multiplyFragments(MatrixElement element, std::span<const DepthWords, 16> rows,
                       std::span<const DepthWords> columns, std::span<float *const, 32> d,
                       bool accumulate) {
  const Instruction instruction{element, rows, columns, d, accumulate};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return multiplyWithAvx2(instruction);
#endif
  multiply(instruction);
}

} // namespace fusec::emulator
