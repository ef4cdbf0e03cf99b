// Measures what libfusec.so costs a host program: the time from a spec's text to loaded code, and
// the host's time for a launch beyond that of as many raw launches of an empty kernel.
//
// Run it twice, for a cold and a warm disk cache. It needs a GPU.

#include "fusec/fusec.hpp"

#include "Runtime/DeviceMemory.h"

#include "llvm/Support/FormatVariadic.h"

#include <chrono>

using namespace fusec;

namespace {

llvm::ExitOnError check("error: ");

struct Sample {
  const char *spec;
  std::vector<std::vector<int64_t>> shapes;
};

const Sample kSamples[] = {
    {"kernel twice(x: f32[N]) { return 2 * x }", {{1024}}},
    {R"(kernel dense(x: f32[N, I], w: f32[O, I], b: f32[O]) {
          return x |> linear(w, b) |> relu
        })",
     {{128, 512}, {1024, 512}, {1024}}},
    {R"(kernel conv_gelu_mean(x: f32[N, C, H, W], w: f32[O, C, K, K], b: f32[O]) {
          return x |> conv2d(w, b) |> gelu |> mean(dim=[2, 3])
        })",
     {{1, 8, 64, 64}, {64, 8, 3, 3}, {64}}}};

double microseconds(llvm::function_ref<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The median over bursts of calls, which are too short to fill the driver's queue.
double microsecondsPerCall(const Gpu &gpu, llvm::function_ref<void()> call) {
  constexpr int kBursts = 101, kCalls = 50;
  std::vector<double> times(kBursts);
  for (double &time : times) {
    time = microseconds([&] {
      for (int i = 0; i < kCalls; ++i)
        call();
    });
    check(gpu.driver.check(gpu.driver.cuStreamSynchronize(nullptr), "run the kernels"));
  }
  llvm::sort(times);
  return times[kBursts / 2] / kCalls;
}

void measure(const Gpu &gpu, const Sample &sample, const LoadedKernel &empty) {
  std::vector<DeviceBuffer> buffers;
  auto allocate = [&](size_t bytes) {
    buffers.push_back(check(DeviceBuffer::allocate(gpu.driver, bytes)));
    return reinterpret_cast<void *>(buffers.back().address());
  };
  std::vector<Tensor> tensors;
  for (const std::vector<int64_t> &shape : sample.shapes) {
    const Tensor described(nullptr, shape, cuda(gpu.ordinal));
    tensors.push_back(described.at(allocate(described.bytes())));
  }
  const std::vector<DLTensor> params(tensors.begin(), tensors.end());

  std::optional<Kernel> kernel;
  std::optional<Plan> plan;
  const double start = microseconds([&] { plan = kernel.emplace(sample.spec).plan(params); });
  const Tensor result = plan->result(0).at(allocate(plan->result(0).bytes()));
  const size_t bytes = plan->workspaceBytes(params);
  const Workspace workspace{allocate(bytes), bytes};
  const size_t launches = llvm::StringRef(plan->text()).count("__global__");

  const double planning = microsecondsPerCall(gpu, [&] { kernel->plan(params); });
  const double whole = microsecondsPerCall(gpu, [&] { plan->launch(params, {result}, workspace); });
  const double raw = microsecondsPerCall(gpu, [&] {
    for (size_t i = 0; i < launches; ++i)
      check(empty.launch(1, 32, nullptr, nullptr));
  });
  llvm::outs() << llvm::formatv("{0,-16}{1,10:f1}{2,10:f2}{3,9}{4,11:f2}{5,9:f2}{6,10:f2}\n",
                                kernel->name(), start / 1000, planning, launches, whole, raw,
                                whole - raw);
}

} // namespace

int main() try {
  const Gpu &gpu = check(Gpu::get(0));
  const ContextScope context = check(ContextScope::enter(gpu));
  KernelCompiler compiler(DiskCache::fromEnvironment());
  const std::unique_ptr<LoadedKernel> empty = check(LoadedKernel::load(
      gpu, check(compiler.compile("__global__ void empty() {}", "empty", gpu.ownArch())), "empty"));
  llvm::outs() << gpu.name
               << "\nspec              start ms   plan us  kernels  launch us   raw us  added us\n";
  for (const Sample &sample : kSamples)
    measure(gpu, sample, *empty);
} catch (const Error &error) {
  llvm::errs() << error.what() << "\n";
  return 1;
}
