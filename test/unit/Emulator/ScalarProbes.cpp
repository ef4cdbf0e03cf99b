// Instructions that work on one value, or move it between lanes.

#include "Probes.h"

#include "llvm/ADT/APFloat.h"

#include <bit>
#include <cmath>
#include <random>

namespace fusec::test {
namespace {

using llvm::APFloat;

/// Zeros, subnormals, ties, the edges of each format and NaN, then random bits.
std::vector<float> awkwardFloats() {
  std::vector<float> values;
  for (const uint32_t bits :
       {0x00000000, 0x00000001, 0x00001000, 0x00003000, 0x00008000, 0x00018000, 0x007fffff,
        0x00800000, 0x33000000, 0x33000001, 0x33c00000, 0x387fe000, 0x38800000, 0x3f800000,
        0x3f801000, 0x3f801001, 0x3f803000, 0x3f808000, 0x3f818000, 0x42fc0000, 0x42fe0000,
        0x43000000, 0x477fefff, 0x477ff000, 0x7e800000, 0x7f000000, 0x7f7f8000, 0x7f7fefff,
        0x7f7ff000, 0x7f800000, 0x7f800001, 0x7fffffff})
    for (const uint32_t sign : {0u, 0x80000000u})
      values.push_back(std::bit_cast<float>(bits | sign));
  llvm::append_range(values, randomFloats(448, -20, 20));
  std::mt19937 random(values.size());
  while (values.size() < 1024)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(random())));
  return values;
}

APFloat converted(APFloat value, const llvm::fltSemantics &format,
                  llvm::RoundingMode rounding = APFloat::rmNearestTiesToEven) {
  bool lost = false;
  value.convert(format, rounding, &lost);
  return value;
}

float rounded(float value, const llvm::fltSemantics &format) {
  return converted(converted(APFloat(value), format), APFloat::IEEEsingle()).convertToFloat();
}

Probe conversions() {
  Probe probe{{.body = R"(
    const float value = x[id], packed = nearestBFloat16s(value, x[id ^ 2]);
    float *out = y + 5 * id;
    out[0] = toFloat(toHalf(value));
    out[1] = toFloat(toBFloat16(value));
    out[2] = nearestTf32(value);
    out[3] = __uint_as_float(__float_as_uint(packed) << 16);
    out[4] = __uint_as_float(__float_as_uint(packed) & 0xffff0000);)",
               .x = awkwardFloats(),
               .threads = 1024,
               .name = "conversions"}};
  for (const auto [i, value] : llvm::enumerate(probe.kernel.x)) {
    probe.expect(rounded(value, APFloat::IEEEhalf()));
    probe.expect(rounded(value, APFloat::BFloat()));
    probe.expect(rounded(value, APFloat::FloatTF32()));
    probe.expect(rounded(value, APFloat::BFloat()));
    probe.expect(rounded(probe.kernel.x[i ^ 2], APFloat::BFloat()));
  }
  return probe;
}

Probe extremes() {
  Probe probe{{.body = R"(
    const float a = x[blockIdx.x], b = x[id];
    float *out = y + 3 * (64 * blockIdx.x + id);
    out[0] = maxNaN(a, b);
    out[1] = minNaN(a, b);
    out[2] = __saturatef(b);)",
               .x = awkwardFloats(),
               .threads = 64,
               .blocks = 64,
               .name = "extremes"}};
  const auto values = llvm::ArrayRef(probe.kernel.x).take_front(64);
  for (const float a : values)
    for (const float b : values) {
      probe.expect(llvm::maximum(APFloat(a), APFloat(b)).convertToFloat());
      probe.expect(llvm::minimum(APFloat(a), APFloat(b)).convertToFloat());
      probe.expect(std::isnan(b) ? 0 : std::clamp(b, 0.0f, 1.0f));
    }
  return probe;
}

/// The tolerances are those that the wrappers' comments state.
Probe approximations() {
  Probe probe{{.body = R"(
    y[3 * id] = exp2Approx(x[id]);
    y[3 * id + 1] = reciprocalApprox(x[id]);
    y[3 * id + 2] = tanhApprox(x[id]);)",
               .x = awkwardFloats(),
               .threads = 1024,
               .name = "approximations"}};
  probe.sameBits = false;
  const auto flushed = [](double value) -> float {
    if (std::abs(value) >= 0x1p128)
      return std::copysign(INFINITY, value);
    return static_cast<float>(std::abs(value) < 0x1p-126 ? 0 * value : value);
  };
  for (const float value : probe.kernel.x) {
    const double input = flushed(value);
    const double power = flushed(std::exp2(input)), inverse = flushed(1 / input);
    probe.expect(power, power * 0x1p-22);
    probe.expect(inverse, std::abs(inverse) * 0x1p-23);
    probe.expect(std::tanh(double{value}), std::abs(std::tanh(value)) * 0x1p-11);
  }
  return probe;
}

Probe shuffles() {
  Probe probe{{.body = R"(
    float *out = y + 5 * id;
    out[0] = __shfl_xor_sync(~0u, x[id], 5);
    out[1] = __shfl_sync(~0u, x[id], 3 * id, 8);
    out[2] = __shfl_down_sync(~0u, x[id], 3);
    out[3] = __shfl_up_sync(~0u, x[id], 2, 16);
    shared[id] = x[id];
    if (id < 64)
      syncFirstThreads<64>();
    else
      __syncwarp();
    out[4] = shared[id < 64 ? 63 - id : id ^ 1];)",
               .x = randomFloats(96),
               .threads = 96,
               .sharedBytes = 384,
               .name = "shuffles"}};
  for (int id = 0; id < 96; ++id)
    for (const int from : {id ^ 5, id / 8 * 8 + 3 * id % 8, id % 32 < 29 ? id + 3 : id,
                           id % 16 >= 2 ? id - 2 : id, id < 64 ? 63 - id : id ^ 1})
      probe.expect(probe.kernel.x[from]);
  return probe;
}

/// The threads that want nothing point far outside the tensor.
Probe guardedLoads() {
  Probe probe{{.body = R"(
    const bool wanted = id % 3 != 0;
    const float *from = x + (wanted ? 4 * id : 1 << 28);
    float *out = y + 8 * id;
    const auto four = readVectorIf<4>(from, wanted);
    const auto two = readVectorIf<2>(from + 2, wanted);
    for (int i = 0; i < 4; ++i)
      out[i] = four.elements[i];
    out[4] = two.elements[0];
    out[5] = two.elements[1];
    out[6] = readVectorIf<1>(from + 1, wanted).elements[0];
    const auto *halves = reinterpret_cast<const unsigned short *>(from);
    out[7] = readVectorIf<1>(halves + 1, wanted).elements[0];)",
               .x = randomFloats(256),
               .threads = 64,
               .name = "guardedLoads"}};
  for (int id = 0; id < 64; ++id) {
    const auto at = [&](int i) { return id % 3 != 0 ? probe.kernel.x[4 * id + i] : 0.0f; };
    for (const int i : {0, 1, 2, 3, 2, 3, 1})
      probe.expect(at(i));
    probe.expect(std::bit_cast<uint32_t>(at(0)) >> 16);
  }
  return probe;
}

} // namespace

void addScalarProbes(std::vector<Probe> &probes) {
  llvm::append_values(probes, conversions(), extremes(), approximations(), shuffles(),
                      guardedLoads());
}

} // namespace fusec::test
