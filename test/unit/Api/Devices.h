// What the tests of the API share: a fixture for each device, and memory on it.
#pragma once

#include "fusec/fusec.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <cuda_runtime_api.h>

namespace fusec::test {

inline constexpr const char *kTwice = "kernel twice(x: f32[...]) { return 2 * x }";

inline bool hasGpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

/// Matches a function that throws a `fusec::Error`.
inline auto refuses(fusec_status status, const std::string &text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::status, status),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

/// Floats on the host or on a GPU.
class Memory {
public:
  Memory(const std::vector<float> &values, DLDevice device)
      : device(device), count(values.size()), start(nullptr, isOnGpu() ? freeOnGpu : std::free) {
    void *memory = nullptr;
    if (isOnGpu())
      EXPECT_EQ(cudaMalloc(&memory, count * sizeof(float)), cudaSuccess);
    else
      memory = std::malloc(count * sizeof(float));
    start.reset(memory);
    write(values);
  }

  static Memory poisoned(size_t bytes, DLDevice device) {
    return {std::vector<float>((bytes + sizeof(float) - 1) / sizeof(float), NAN), device};
  }

  float *data() const { return static_cast<float *>(start.get()); }
  Workspace asWorkspace() const { return {data(), count * sizeof(float)}; }

  Tensor view(std::vector<int64_t> shape, std::vector<int64_t> strides = {},
              size_t first = 0) const {
    return {data() + first, std::move(shape), device, kF32, std::move(strides)};
  }

  void write(const std::vector<float> &values) const { copy(data(), values.data()); }
  std::vector<float> read() const {
    std::vector<float> values(count);
    copy(values.data(), data());
    return values;
  }

private:
  static void freeOnGpu(void *memory) { cudaFree(memory); }
  bool isOnGpu() const { return device.device_type == kDLCUDA; }

  void copy(float *to, const float *from) const {
    if (!isOnGpu()) {
      std::copy_n(from, count, to);
    } else if (count > 0) {
      EXPECT_EQ(cudaMemcpy(to, from, count * sizeof(float), cudaMemcpyDefault), cudaSuccess);
      EXPECT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
    }
  }

  DLDevice device;
  size_t count;
  std::unique_ptr<void, void (*)(void *)> start;
};

/// Its parameter is a value of the option "device".
class OnDevice : public testing::TestWithParam<std::string> {
public:
  static std::string name(const testing::TestParamInfo<std::string> &info) { return info.param; }

protected:
  void SetUp() override {
    if (GetParam() == "cuda" && !hasGpu())
      GTEST_SKIP() << "needs a GPU";
  }

  Kernel compile(std::string_view spec) const {
    return Kernel(spec, Options().set("device", GetParam()));
  }

  Memory hold(const std::vector<float> &values) const { return {values, device}; }

  /// Launches with a poisoned workspace, and waits.
  void launch(const Plan &plan, Tensors params, Tensors results, uint64_t seed = 0) const {
    const Memory workspace = Memory::poisoned(plan.workspaceBytes(params, results), device);
    plan.launch(params, results, workspace.asWorkspace(), nullptr, seed);
    workspace.read();
  }

  /// The only result, in memory order.
  std::vector<float> call(const Kernel &kernel, Tensors params, uint64_t seed = 0) const {
    const Plan plan = kernel.plan(params);
    const Memory out = Memory::poisoned(plan.result(0).bytes(), device);
    launch(plan, params, {plan.result(0).at(out.data())}, seed);
    return out.read();
  }

  const DLDevice device = GetParam() == "cuda" ? cuda(0) : kHost;
};

} // namespace fusec::test
