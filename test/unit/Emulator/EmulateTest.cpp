// The call as a whole: arguments, the launcher, the host compiler and the processes.

#include "TestKernel.h"

#include "Support/Failure.h"

#include "llvm/Support/FileSystem.h"

#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>
#include <thread>

namespace fusec::test {
namespace {

using testing::Each;
using testing::HasSubstr;

/// Sets a variable of the environment for one scope.
class ScopedVariable {
public:
  ScopedVariable(const char *name, const std::string &value) : name(name) {
    if (const char *old = std::getenv(name))
      before = old;
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { before ? setenv(name, before->c_str(), 1) : unsetenv(name); }

private:
  const char *name;
  std::optional<std::string> before;
};

template <class T>
HostTensor tensorOf(ElementType element, std::vector<int64_t> shape, const std::vector<T> &values) {
  const auto *bytes = reinterpret_cast<const std::byte *>(values.data());
  return {element, std::move(shape), {bytes, bytes + sizeof(T) * values.size()}};
}

/// A program with every kind of argument, and two kernels that meet in the workspace.
class Launcher : public testing::Test {
protected:
  Launcher() {
    const Size n{.kind = Size::Kind::Dim}, one{.value = 1};
    const Size lessThanTen{.kind = Size::Kind::Add,
                           .operands = {{.value = 9}, {Size::Kind::Mul, 0, {n, {.value = -1}}}}};
    plan = {.signature = {.name = "twice",
                          .dims = {{.name = "N"}},
                          .params = {{.name = "x", .element = ElementType::F16, .shape = {n}},
                                     {.name = "scale", .byValue = true},
                                     {.name = "calls", .shape = {one}, .mut = true}},
                          .results = {{.name = "y", .shape = {n}}},
                          .requirements = {{lessThanTen, "N must be less than 10"}},
                          .seeded = true},
            .arch = "sm_80",
            .workspaceBytes = {.value = 296},
            .kernels = {{.name = "widen", .blocks = n, .threads = 1},
                        {.name = "finish", .blocks = one, .threads = 32, .sharedBytes = 50000}}};
    source.kernels = R"(
__global__ void widen(const Half *x, float *wide) { wide[blockIdx.x] = toFloat(x[blockIdx.x]); }
__global__ void finish(const float *wide, float scale, float *calls, float *y, int n, int seed) {
  if (threadIdx.x < n)
    y[threadIdx.x] = scale * wide[threadIdx.x] + seed;
  if (threadIdx.x == 0)
    *calls += 1;
})";
    source.launcher = R"(
extern "C" size_t twice_workspace_bytes(int64_t N) { return 296; }
extern "C" cudaError_t twice(const __half *x, float scale, float *calls, float *y, int64_t N,
                             uint64_t seed, void *workspace, cudaStream_t stream) {
  auto *wide = reinterpret_cast<float *>((reinterpret_cast<uintptr_t>(workspace) + 255) / 256 * 256);
  const cudaLaunchConfig_t first{dim3(N), dim3(1), 0, stream}, last{dim3(1), dim3(32), 50000, stream};
  if (N > 0)
    cudaLaunchKernelEx(&first, widen, reinterpret_cast<const Half *>(x), wide);
  cudaFuncSetAttribute(finish, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000);
  return cudaLaunchKernelEx(&last, finish, wide, scale, calls, y, N, seed);
})";
  }

  std::string run() { return llvm::toString(emulate(source, plan, call, {.allModes = true})); }

  /// The error once the launcher has `from` replaced with `to`.
  std::string runWith(llvm::StringRef from, llvm::StringRef to) {
    const std::string before = source.launcher;
    source.launcher.replace(before.find(from), from.size(), to);
    const std::string error = run();
    source.launcher = before;
    return error;
  }

  CudaSource source;
  LaunchPlan plan;
  HostCall call{.params = {tensorOf<uint16_t>(ElementType::F16, {3}, {0x3c00, 0x4000, 0xc200}),
                           tensorOf<float>(ElementType::F32, {}, {2}),
                           tensorOf<float>(ElementType::F32, {1}, {5})},
                .dims = {3},
                .seed = 100};
};

TEST_F(Launcher, GetsEveryKindOfArgument) {
  ASSERT_EQ(run(), "");
  EXPECT_THAT(call.results[0].shape, testing::ElementsAre(3));
  EXPECT_THAT(floatsOf(call.results[0]), testing::ElementsAre(102, 104, 94));
  EXPECT_THAT(floatsOf(call.params[2]), testing::ElementsAre(6));
}

TEST_F(Launcher, SkipsEmptyGrids) {
  call.dims = {0};
  call.params[0] = {ElementType::F16, {0}, {}};
  ASSERT_EQ(run(), "");
  EXPECT_THAT(call.results[0].bytes, testing::IsEmpty());
  EXPECT_THAT(runWith("N > 0", "true"), HasSubstr("asks for 0 blocks"));
}

TEST_F(Launcher, MustFollowThePlanAndTheToolkitsRules) {
  EXPECT_THAT(runWith("return 296", "return 300"), HasSubstr("a workspace of 300 bytes"));
  EXPECT_THAT(runWith("dim3(32)", "dim3(64)"), HasSubstr("but the plan has 1 of 32 with 50000"));
  EXPECT_THAT(runWith("0, stream}", "0, nullptr}"), HasSubstr("not on the caller's stream"));
  EXPECT_THAT(runWith("cudaFuncSet", "//"), HasSubstr("attribute allows 49152"));
  EXPECT_THAT(runWith("return cuda", "return cudaSuccess; //"), HasSubstr("never launches finish"));
  EXPECT_THAT(runWith("return cuda", "return cudaErrorInvalidValue; //"),
              HasSubstr("CUDA error 1"));
  EXPECT_THAT(runWith("const __half", "const float"), HasSubstr("could not compile"));
  EXPECT_THAT(floatsOf(call.params[2]), testing::ElementsAre(5));
  EXPECT_THAT(call.results, testing::IsEmpty());
}

TEST_F(Launcher, IsNotCalledWithBadArguments) {
  call.dims = {10};
  EXPECT_EQ(run(), "N must be less than 10");
  call.dims = {-1};
  EXPECT_THAT(run(), HasSubstr("the size of x is negative"));
  call.dims = {4};
  EXPECT_THAT(run(), HasSubstr("x does not have its declared"));
  call.dims = {};
  EXPECT_THAT(run(), HasSubstr("takes 3 parameters and 1 sizes"));
  plan.arch = "gfx942";
  EXPECT_THAT(run(), HasSubstr("'gfx942'"));
}

/// An error that names no fault counts as `Internal`, so that it cannot pass for `Input`.
Fault faultOf(const TestKernel &kernel, HostCall call, const EmulatorOptions &options = {}) {
  return takeFailure(emulate(kernel.source(), kernel.plan(), call, options), Fault::Internal).fault;
}

TEST(Faults, ACallThatDoesNotFitIsTheInputs) {
  const TestKernel kernel{.body = "// never compiled"};
  HostCall call = kernel.call();
  call.params[0].bytes.pop_back();
  EXPECT_EQ(faultOf(kernel, call), Fault::Input);
  EXPECT_EQ(faultOf(kernel, {}), Fault::Input);
}

TEST(Faults, AMissingCompilerIsUnavailable) {
  const TestKernel kernel{.body = "// never compiled"};
  const ScopedVariable chosen("FUSEC_CXX", "/no/such/compiler");
  EXPECT_EQ(faultOf(kernel, kernel.call()), Fault::Unavailable);
}

TEST(Faults, AKernelsMistakeIsTheDevices) {
  const TestKernel stray{.body = "y[-2000] = 3;"}, race{.body = "y[0] = id;"};
  EXPECT_EQ(faultOf(stray, stray.call()), Fault::Device);
  EXPECT_EQ(faultOf(stray, stray.call(), {.allModes = true}), Fault::Device);
  EXPECT_EQ(faultOf(race, race.call(), {.allModes = true}), Fault::Device);
}

TEST(Names, OfTheEmulatorStayFree) {
  const TestKernel kernel{.body = "const int FUSEC_HOST = 4; y[id] = FUSEC_HOST;", .name = "fusec"};
  EXPECT_THAT(kernel.run(), Each(4));
}

TEST(Modes, AllRunOnlyIfAsked) {
  const TestKernel race{.body = "y[0] = id;"};
  EXPECT_EQ(race.run()[0], 31);
  EXPECT_EQ(race.run({.mode = {.reversed = true}})[0], 0);
  EXPECT_THAT(race.error({.allModes = true}), HasSubstr("element 0 of y"));
}

TEST(HostCompiler, MayBeMissing) {
  const TestKernel kernel{.body = "// never compiled"};
  {
    const ScopedVariable chosen("FUSEC_CXX", "/no/such/compiler");
    EXPECT_THAT(kernel.error(), HasSubstr("FUSEC_CXX is '/no/such/compiler'"));
  }
  const ScopedVariable chosen("FUSEC_CXX", ""), usual("CXX", ""), path("PATH", "/no/such/folder");
  EXPECT_THAT(kernel.error(), HasSubstr("needs a host C++ compiler"));
}

TEST(HostCompiler, MayHaveArguments) {
  const ScopedVariable chosen("FUSEC_CXX", "c++ -DANSWER=42");
  EXPECT_THAT(TestKernel{.body = "y[id] = ANSWER;"}.run(), Each(42));
}

TEST(HostCompiler, ReportsLinesOfTheEmittedFile) {
  const TestKernel kernel{.body = "undeclared();"};
  CudaSource source = kernel.source();
  source.preamble = "// one\n// two\n";
  source.instructions = "// three\n";
  HostCall call = kernel.call();
  EXPECT_THAT(llvm::toString(emulate(source, kernel.plan(), call)), HasSubstr("emitted.cu:9:"));
}

TEST(HostCompiler, LeavesNothingInAnOddlyNamedFolder) {
  llvm::SmallString<128> path;
  ASSERT_FALSE(llvm::sys::fs::createUniqueDirectory("a b;$(c)'d", path));
  const std::string folder(path);
  const ScopedVariable temporary("TMPDIR", folder);
  EXPECT_THAT(TestKernel{.body = "y[id] = 7;"}.run(), Each(7));
  EXPECT_TRUE(std::filesystem::is_empty(folder));
  std::filesystem::remove_all(folder);
  EXPECT_THAT(TestKernel{.body = "y[id] = 8;"}.error(),
              HasSubstr("cannot make a temporary folder"));
}

/// Slow enough for other processes to join in.
TestKernel slowKernel(const std::string &end) {
  return {.body = "for (volatile int i = 0; i < 500000; i = i + 1) {}" + end,
          .outputs = 200,
          .threads = 1,
          .blocks = 200};
}

TEST(Processes, ShareALargeGrid) {
  const std::vector<float> y = slowKernel("y[blockIdx.x] = blockIdx.x;").run({.workers = 3});
  for (size_t i = 0; i < y.size(); ++i)
    ASSERT_EQ(y[i], i);
  EXPECT_THAT(slowKernel("if (blockIdx.x == 170) __trap();").error({.workers = 3}),
              HasSubstr("block 170"));
}

TEST(Processes, ReportProgressAndCanBeCancelled) {
  const TestKernel endless{.body = "for (volatile bool on = blockIdx.x == 2; on;) {}", .blocks = 5};
  const auto progress = [](const EmulatorProgress &now) {
    if (now.blocksDone < 2)
      return true;
    EXPECT_EQ(now.kernel, "probeKernel");
    EXPECT_EQ(now.blocks, 5);
    EXPECT_GT(now.seconds, 0.1);
    return false;
  };
  EXPECT_THAT(endless.error({.progress = progress}), HasSubstr("cancelled"));
}

TEST(Processes, ServeSeveralThreadsOfAHostThatIgnoresItsChildren) {
  const TestKernel good{.body = "y[id] = 3;"}, bad{.body = "y[-2000] = 3;"};
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i)
      threads.emplace_back([&] {
        EXPECT_THAT(good.run(), Each(3));
        EXPECT_THAT(bad.error(), HasSubstr("byte -8000 of y"));
      });
  }
  std::signal(SIGCHLD, before);
}

} // namespace
} // namespace fusec::test
