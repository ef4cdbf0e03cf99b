// Runs the probes on a GPU, with the real wrappers. Without this, the emulator and the compiler
// could share a misreading of the manual.

#include "Probes.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Program.h"

#include <gtest/gtest.h>

#include <dlfcn.h>

#include <bit>
#include <cmath>
#include <fstream>

namespace fusec::test {
namespace {

/// The probes' `wgmma`, which all have 24 columns.
constexpr const char *kWgmma = R"(
#define WGMMA(shape, a, tail, ...)                                                        \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %13, 0;\n"                             \
               "wgmma.mma_async.sync.aligned.m64n24" shape                                \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11}, " a                  \
               ", %12, add, 1, 1" tail "; }"                                              \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]),  \
                 "+f"(d[6]), "+f"(d[7]), "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]) \
               : "l"(b), "r"(static_cast<int>(add)), __VA_ARGS__)
#define WORD(i) "r"(__float_as_uint(a[i]))
#define WRAPPERS(name, shape, keep)                                                            \
  __device__ inline void name(float (&d)[12], const float (&a)[4], uint64_t b, bool add) {     \
    WGMMA(shape, "{%14, %15, %16, %17}", keep, WORD(0), WORD(1), WORD(2), WORD(3));            \
  }                                                                                            \
  __device__ inline void name(float (&d)[12], uint64_t a, uint64_t b, bool add) {              \
    WGMMA(shape, "%14", keep keep, "l"(a));                                                    \
  }
WRAPPERS(wgmmaTf32, "k8.f32.tf32.tf32", "")
WRAPPERS(wgmmaBf16, "k16.f32.bf16.bf16", ", 0")
WRAPPERS(wgmmaF16, "k16.f32.f16.f16", ", 0")
)";

constexpr const char *kHost = R"(
extern "C" bool hasHopper() {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  return major == 9;
}

extern "C" const char *runProbe(cudaError_t (*probe)(const float *, float *, void *, cudaStream_t),
                                const float *x, size_t inputs, float *y, size_t outputs) {
  float *in = nullptr, *out = nullptr;
  cudaMalloc(&in, 4 * inputs);
  cudaMalloc(&out, 4 * outputs);
  cudaMemcpy(in, x, 4 * inputs, cudaMemcpyDefault);
  cudaMemset(out, 0xff, 4 * outputs);
  cudaError_t error = probe(in, out, nullptr, nullptr);
  if (error == cudaSuccess)
    error = cudaMemcpy(y, out, 4 * outputs, cudaMemcpyDefault);
  cudaFree(in);
  cudaFree(out);
  return cudaGetErrorName(error);
}
)";

std::string printProbes() {
  std::string text =
      "#include <cuda.h>\n#include <stdint.h>\n" + deviceInstructions().str() + kWgmma;
  for (const Probe &probe : allProbes())
    text += probe.kernel.source().text();
  return text + kHost;
}

/// Nothing if every element has the same bits, or is NaN in both.
std::string describeDifferences(llvm::ArrayRef<float> real, llvm::ArrayRef<float> emulated) {
  std::string text;
  int count = 0;
  for (const auto [i, a, b] : llvm::enumerate(real, emulated)) {
    const auto onGpu = std::bit_cast<uint32_t>(a), here = std::bit_cast<uint32_t>(b);
    if (onGpu != here && !(std::isnan(a) && std::isnan(b)) && ++count <= 6)
      text += llvm::formatv("; output {0} is {1:x}, emulated as {2:x}", i, onGpu, here);
  }
  return count == 0 ? "" : llvm::formatv("{0} of {1} differ{2}", count, real.size(), text).str();
}

TEST(Hardware, AgreesWithTheEmulator) {
  llvm::ErrorOr<std::string> nvcc = llvm::sys::findProgramByName("nvcc");
  if (!nvcc)
    nvcc = llvm::sys::findProgramByName("nvcc", {"/usr/local/cuda/bin"});
  if (!nvcc)
    GTEST_SKIP() << "skipped: nvcc is not installed";

  llvm::SmallString<128> folder;
  ASSERT_FALSE(llvm::sys::fs::createUniqueDirectory("fusec-probes", folder));
  const llvm::scope_exit removeFolder([&] { llvm::sys::fs::remove_directories(folder); });
  const std::string input = (folder + "/probes.cu").str(), output = (folder + "/probes.so").str();
  std::ofstream(input) << printProbes();
  ASSERT_EQ(llvm::sys::ExecuteAndWait(
                *nvcc, {*nvcc, "-std=c++17", "-w", "-shared", "-Xcompiler=-fPIC",
                        "-gencode=arch=compute_90a,code=sm_90a", input, "-o", output}),
            0);
  void *library = dlopen(output.c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  if (!reinterpret_cast<bool (*)()>(dlsym(library, "hasHopper"))())
    GTEST_SKIP() << "skipped: the probes build, but there is no sm_90 GPU to run them on";

  using RunProbe = const char *(*)(void *, const float *, size_t, float *, size_t);
  const auto runProbe = reinterpret_cast<RunProbe>(dlsym(library, "runProbe"));
  for (const Probe &probe : allProbes()) {
    const TestKernel &kernel = probe.kernel;
    SCOPED_TRACE(kernel.name);
    std::vector<float> y(kernel.outputs);
    ASSERT_STREQ(runProbe(dlsym(library, kernel.name.c_str()), kernel.x.data(), kernel.x.size(),
                          y.data(), y.size()),
                 "cudaSuccess");
    probe.check(y);
    if (probe.sameBits) {
      EXPECT_EQ(describeDifferences(y, kernel.run()), "");
    }
  }
}

} // namespace
} // namespace fusec::test
