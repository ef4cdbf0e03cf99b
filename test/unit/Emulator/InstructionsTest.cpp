// The instruction models, against the instructions' definitions.

#include "Probes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <gtest/gtest.h>

#include <cmath>

namespace fusec::test {
namespace {

class Instructions : public testing::TestWithParam<size_t> {};

TEST_P(Instructions, FollowTheirDefinitions) {
  const Probe &probe = allProbes()[GetParam()];
  probe.check(probe.kernel.run());
  probe.check(probe.kernel.run({.mode = {.late = true, .reversed = true, .guardFront = true}}));
}

INSTANTIATE_TEST_SUITE_P(Probes, Instructions, testing::Range<size_t>(0, allProbes().size()),
                         [](const auto &info) { return allProbes()[info.param].kernel.name; });

TEST(Wrappers, AllHaveHostVersions) {
  const llvm::Regex declaration(
      R"(^(__device__ [^(]*[ *&]|struct (alignas\(.*\) )?)([A-Za-z0-9_]+)(\(| \{))");
  TestKernel kernel;
  for (const llvm::StringRef line : llvm::split(deviceInstructions(), '\n')) {
    if (!line.starts_with("__device__") && !line.starts_with("struct"))
      continue;
    llvm::SmallVector<llvm::StringRef> parts;
    ASSERT_TRUE(declaration.match(line, &parts)) << line.str();
    kernel.body += "using ::" + parts[3].str() + ";\n";
  }
  ASSERT_NE(kernel.body.find("::wgmmaCommit;"), std::string::npos);
  EXPECT_EQ(kernel.error(), "");
}

/// The relative error of a split float32 product of depth 16384, whose accumulators move into
/// ordinary registers after every 32, 512 and 16384 terms.
std::array<double, 3> splitProductErrors(float low) {
  constexpr size_t kDepth = 16384, kOutputs = size_t{64} * 8;
  const TestKernel kernel{.body = R"(
    const int flush = blockIdx.x == 0 ? 32 : blockIdx.x == 1 ? 512 : 16384;
    const int row = id / 32 * 16 + id % 32 / 4;
    float total[4] = {}, d[4] = {};
    for (int k = 0; k < 16384; k += 8) {
      float high[4], cross[4];
      for (int r = 0; r < 4; ++r) {
        const float a = x[(row + r % 2 * 8) * 16384 + k + id % 4 + r / 2 * 4];
        high[r] = nearestTf32(a);
        cross[r] = nearestBFloat16s(a - high[r], high[r]);
      }
      if (id < 64) {
        const float b = x[(64 + id / 4 % 8) * 16384 + k + id / 32 * 4 + id % 4];
        shared[id] = nearestTf32(b);
        shared[64 + id] = nearestBFloat16s(shared[id], b - shared[id]);
      }
      publishShared();
      __syncthreads();
      wgmmaFence();
      wgmmaBf16(d, cross, plainDescriptor<128, 128>(shared + 64), k % flush != 0);
      wgmmaTf32(d, high, plainDescriptor<128, 128>(shared), true);
      wgmmaCommit();
      wgmmaWait<0>();
      __syncthreads();
      for (int r = 0; r < 4 && (k + 8) % flush == 0; ++r)
        total[r] += d[r];
    }
    for (int r = 0; r < 4; ++r)
      y[(blockIdx.x * 64 + row + r / 2 * 8) * 8 + id % 4 * 2 + r % 2] = total[r];)",
                          .x = randomFloats(72 * kDepth, low, 1),
                          .outputs = 3 * kOutputs,
                          .threads = 128,
                          .blocks = 3,
                          .sharedBytes = 512};
  const std::vector<float> y = kernel.run();
  std::array<double, 3> errors{};
  double norm = 0;
  for (size_t i = 0; i < kOutputs; ++i) {
    double exact = 0;
    for (size_t k = 0; k < kDepth; ++k)
      exact += double{kernel.x[i / 8 * kDepth + k]} * kernel.x[(64 + i % 8) * kDepth + k];
    norm += exact * exact;
    for (size_t run = 0; run < 3; ++run)
      errors[run] += std::pow(y[run * kOutputs + i] - exact, 2);
  }
  for (double &error : errors)
    error = std::sqrt(error / norm);
  return errors;
}

// The expected errors were measured on an H100.
TEST(TensorCores, LoseAccuracyOverLongRunsAsHardwareDoes) {
  for (const auto [found, measured] :
       llvm::zip(splitProductErrors(-1), std::array{7.0e-7, 2.5e-6, 7.7e-5}))
    EXPECT_NEAR(found, measured, 0.1 * measured);
  for (const auto [found, measured] :
       llvm::zip(splitProductErrors(0), std::array{3.5e-7, 4.0e-6, 1.4e-4}))
    EXPECT_NEAR(found, measured, 0.1 * measured);
}

TEST(Wrappers, SeeTheArchitecturesMacros) {
  const TestKernel kernel{.body = "y[0] = __CUDA_ARCH__ + __CUDA_ARCH_FEAT_SM90_ALL;"};
  EXPECT_EQ(kernel.run()[0], 901);
}

TEST(Wrappers, RoundTiesAwayBeforeHopper) {
  const TestKernel kernel{.body = "y[0] = nearestTf32(1 + 0x1p-11f);", .arch = "sm_80"};
  EXPECT_EQ(kernel.run()[0], 1 + 0x1p-10f);
}

} // namespace
} // namespace fusec::test
