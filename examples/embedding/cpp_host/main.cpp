// Runs one kernel at two batch sizes, on the GPU, or on the emulator without one.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>
#include <fusec/fusec.hpp>

constexpr const char *kSpec = R"(
kernel dense(x: f32[N, I], w: f32[O, I]) {
  return x |> linear(w) |> relu
}
)";

static bool hasGpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

static void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(cudaGetErrorString(status));
}

/// Memory that the kernel can reach.
static std::shared_ptr<void> allocate(size_t bytes) {
  if (!hasGpu())
    return std::shared_ptr<char[]>(new char[bytes]);
  void *memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

static void copy(void *to, const void *from, size_t bytes) {
  if (hasGpu())
    check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  else
    std::memcpy(to, from, bytes);
}

int main() try {
  const DLDevice device = hasGpu() ? fusec::cuda(0) : fusec::kHost;
  const fusec::Kernel kernel(kSpec);

  const float xValues[] = {1, 2, 3, 1}, wValues[] = {1, 1, 1, -1};
  const auto inputs = allocate(sizeof xValues), weights = allocate(sizeof wValues);
  copy(inputs.get(), xValues, sizeof xValues);
  copy(weights.get(), wValues, sizeof wValues);
  const fusec::Tensor w(weights.get(), {2, 2}, device);

  // Only the first plan compiles.
  for (int batch : {1, 2}) {
    const fusec::Tensor x(inputs.get(), {batch, 2}, device);
    const fusec::Plan plan = kernel.plan({x, w});
    const fusec::Tensor y = plan.result(0);
    const size_t bytes = plan.workspaceBytes({x, w});
    const auto result = allocate(y.bytes()), workspace = allocate(bytes);

    plan.launch({x, w}, {y.at(result.get())}, {workspace.get(), bytes});

    float found[2][2];
    copy(found, result.get(), y.bytes());
    for (int row = 0; row < batch; ++row)
      std::printf("batch %d, row %d: %g %g\n", batch, row, found[row][0], found[row][1]);
  }
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
