// Follows a hand-written launch plan on the mock driver.

#include "Runtime/Executable.h"
#include "Runtime/Nvrtc.h"

#include "Driver.h"

#include <gmock/gmock.h>

#include <bit>

namespace fusec {
namespace {

using llvm::cantFail;
using testing::AllOf;
using testing::HasSubstr;
using Source = Argument::Source;

const Size kRows{Size::Kind::Dim, 0};
Size constant(int64_t value) { return {Size::Kind::Constant, value}; }

Program makeProgram() {
  Program program;
  program.plan.arch = "sm_90a";
  program.plan.buffers = {{.offset = {Size::Kind::Mul, 0, {kRows, constant(256)}}}};
  const TensorMapPlan map{
      .sides = {{constant(32), constant(1), constant(32)}, {kRows, constant(32), constant(64)}}};
  program.plan.kernels = {{.name = "step",
                           .arguments = {{Source::Param, 0, 16, map},
                                         {Source::Param, 1},
                                         {Source::Buffer, 0},
                                         {Source::Result, 0},
                                         {Source::Dim, 0},
                                         {Source::Seed}},
                           .blocks = {Size::Kind::CeilDiv, 0, {kRows, constant(64)}},
                           .maxBlocks = 132,
                           .threads = 128,
                           .sharedBytes = 200 << 10}};
  program.units = {"namespace { template <bool kAligned> __global__ void step() {} }"};
  return program;
}

struct Seen {
  std::string symbol;
  CUlaunchConfig config;
  std::vector<uint64_t> arguments;
};

class ExecutableTest : public testing::Test {
protected:
  ExecutableTest() {
    mock::watchLaunches([this](const mock::Launch &launch) {
      seen.push_back({launch.symbol, launch.config});
      for (void *argument : llvm::ArrayRef(launch.arguments, 6).drop_front())
        seen.back().arguments.push_back(*static_cast<uint64_t *>(argument));
    });
  }
  ~ExecutableTest() override { mock::watchLaunches(nullptr); }

  /// Returns the error's message, which is empty on success.
  std::string launch(int64_t rows, CUdeviceptr x = 0x1000, int ordinal = 0) {
    static KernelCompiler compiler(DiskCache("", 0));
    const Gpu &gpu = cantFail(Gpu::get(ordinal));
    auto executable = Executable::load(program, gpu, compiler);
    if (!executable)
      return toString(executable.takeError());
    const ContextScope context = cantFail(ContextScope::enter(gpu));
    return toString((*executable)
                        ->launch({{x, std::bit_cast<uint32_t>(0.5F)},
                                  {0x2000},
                                  {rows},
                                  /*seed=*/7,
                                  /*workspace=*/0x3001,
                                  CU_STREAM_PER_THREAD}));
  }

  Program program = makeProgram();
  std::vector<Seen> seen;
};

TEST_F(ExecutableTest, PassesEachKindOfArgument) {
  ASSERT_EQ(launch(65), "");
  ASSERT_EQ(seen.size(), 1U);
  EXPECT_THAT(seen[0].arguments,
              testing::ElementsAre(0x3f000000, 0x3100 + 65 * 256, 0x2000, 65, 7));
  EXPECT_EQ(seen[0].config.gridDimX, 2U);
  EXPECT_EQ(seen[0].config.blockDimX, 128U);
  EXPECT_EQ(seen[0].config.sharedMemBytes, 200U << 10);
  EXPECT_EQ(seen[0].config.hStream, CU_STREAM_PER_THREAD);
}

TEST_F(ExecutableTest, StartsEarlyOnlyWhereKernelsWait) {
  program.plan.arch = "sm_80";
  program.plan.kernels[0].sharedBytes = 0;
  ASSERT_EQ(launch(1, 0x1004, 0), "");
  ASSERT_EQ(launch(1, 0x1004, 1), "");
  EXPECT_EQ(seen[0].config.numAttrs, 1U);
  EXPECT_EQ(seen[1].config.numAttrs, 0U);
}

TEST_F(ExecutableTest, AnUnalignedPointerTakesTheOtherVariantAndNoMap) {
  ASSERT_EQ(launch(1, 0x1010), "");
  ASSERT_EQ(launch(1, 0x1004), "");
  EXPECT_THAT(seen[0].symbol, HasSubstr("stepILb1E"));
  EXPECT_THAT(seen[1].symbol, HasSubstr("stepILb0E"));
}

TEST_F(ExecutableTest, CapsTheGridAndSkipsAnEmptyOne) {
  ASSERT_EQ(launch(0), "");
  ASSERT_EQ(launch(1'000'000), "");
  ASSERT_EQ(seen.size(), 1U);
  EXPECT_EQ(seen[0].config.gridDimX, 132U);
}

TEST_F(ExecutableTest, RefusesSizesThatTheHardwareCannotCount) {
  EXPECT_THAT(launch(int64_t{1} << 31), HasSubstr("a matrix has an axis of 2147483648"));
  program.plan.kernels[0].maxBlocks.reset();
  program.plan.kernels[0].arguments[0].map->sides[1].size = constant(1);
  EXPECT_THAT(launch(int64_t{1} << 37, 0x1004), HasSubstr("would need 2147483648 blocks"));
  EXPECT_THAT(launch(int64_t{1} << 62, 0x1004), HasSubstr("overflows 64 bits"));
  EXPECT_TRUE(seen.empty());
}

TEST_F(ExecutableTest, SaysWhyCodeDoesNotFitAnotherGpu) {
  EXPECT_EQ(launch(1, 0x1000, 1), "code for sm_90 cannot run on Mock GPU, which is sm_80");
  program.plan.arch = "sm_80";
  EXPECT_THAT(launch(1, 0x1000, 1), HasSubstr("cannot give step 204800 bytes of shared memory"));
}

TEST(ProgramTest, SurvivesEncoding) {
  const std::string bytes = encodeProgram(makeProgram());
  const std::optional<Program> decoded = decodeProgram(bytes);
  ASSERT_TRUE(decoded);
  EXPECT_EQ(decoded->units, makeProgram().units);
  EXPECT_EQ(decoded->plan.kernels[0].blocks.evaluate({65}), 2);
  EXPECT_EQ(encodeProgram(*decoded), bytes);
  EXPECT_FALSE(decodeProgram(bytes + "x"));
  for (size_t length = 0; length < bytes.size(); ++length)
    EXPECT_FALSE(decodeProgram(bytes.substr(0, length))) << length;
}

TEST(NvrtcTest, NamesTheArchitecturesThatItHas) {
  EXPECT_THAT(
      toString(compileWithNvrtc("", {}, "sm_20", CodeFormat::Cubin).takeError()),
      AllOf(HasSubstr("cannot compile for sm_20"), HasSubstr("sm_80, "), HasSubstr("install")));
}

TEST(NvrtcTest, ReadsTheAssemblersReport) {
  KernelCompiler compiler(DiskCache("", 0));
  const KernelBinary &binary = cantFail(compiler.compile(R"(
    __global__ void __launch_bounds__(1024, 2) crowded(volatile float *x) {
      float held[48];
      for (int i = 0; i < 48; ++i) held[i] = x[i];
      for (int i = 0; i < 48; ++i) x[i] = held[47 - i];
    })",
                                                         "crowded", "sm_80"));
  EXPECT_EQ(binary.registers(), 32);
  EXPECT_GT(binary.spilledBytes(), 0);
  EXPECT_GT(binary.stackBytes(), 0);
}

} // namespace
} // namespace fusec
