// Streams, graphs and threads, on a real GPU.

#include "Devices.h"

#include <atomic>
#include <chrono>
#include <thread>

#define ASSERT_CUDA(call) ASSERT_EQ(call, cudaSuccess)

namespace fusec::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Streams : public OnDevice {
protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (!IsSkipped())
      ASSERT_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }
  ~Streams() override {
    if (stream)
      cudaStreamDestroy(stream);
  }

  /// Captures the first launch that `x` has, and replays it on new values after every handle has
  /// gone. `x` and `y` are tensors of two elements in `in` and `out`.
  void captureAndReplay(const Memory &in, const Tensor &x, const Memory &out, const Tensor &y,
                        const std::vector<float> &later) {
    const Memory workspace = Memory::poisoned(4096, device);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    ASSERT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    compile("kernel thrice(x: f32[N]) { return 3 * x }")
        .plan({x})
        .launch({x}, {y}, workspace.asWorkspace(), stream);
    ASSERT_CUDA(cudaStreamEndCapture(stream, &graph));
    ASSERT_CUDA(cudaDeviceSynchronize());
    EXPECT_THAT(out.read(), Each(0)) << "a kernel escaped the capture";

    in.write(later);
    ASSERT_CUDA(cudaGraphInstantiate(&executable, graph, 0));
    ASSERT_CUDA(cudaGraphLaunch(executable, stream));
    ASSERT_CUDA(cudaStreamSynchronize(stream));
    ASSERT_CUDA(cudaGraphExecDestroy(executable));
    ASSERT_CUDA(cudaGraphDestroy(graph));
  }

  cudaStream_t stream = nullptr;
};

TEST_P(Streams, AGraphReplaysOnNewValues) {
  const Memory x = hold({1, 2}), y = hold({0, 0});
  captureAndReplay(x, x.view({2}), y, y.view({2}), {3, 4});
  EXPECT_THAT(y.read(), ElementsAre(9, 12));
}

TEST_P(Streams, AGraphHoldsTheCopiesOfStridedTensors) {
  const Memory x = hold({1, 1, 2}), y = hold({0, 0, 0});
  captureAndReplay(x, x.view({2}, {2}), y, y.view({2}, {-2}, 2), {3, 1, 4});
  EXPECT_THAT(y.read(), ElementsAre(12, 0, 9));
}

TEST_P(Streams, ALaunchQueuesBehindItsStreamAndDoesNotWait) {
  const Memory x = hold({0, 0}), later = hold({1, 2}), y = hold({0, 0});
  const Plan plan = compile(kTwice).plan({x.view({2})});
  std::atomic<bool> open = false;
  const auto gate = [](void *flag) {
    // It opens by itself in the end, so that a launch that waits fails instead of hanging.
    for (int tries = 0; tries < 5000 && !*static_cast<std::atomic<bool> *>(flag); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  ASSERT_CUDA(cudaLaunchHostFunc(stream, gate, &open));
  ASSERT_CUDA(cudaMemcpyAsync(x.data(), later.data(), 8, cudaMemcpyDeviceToDevice, stream));
  plan.launch({x.view({2})}, {y.view({2})}, {}, stream);
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  open = true;
  ASSERT_CUDA(cudaStreamSynchronize(stream));
  EXPECT_THAT(y.read(), ElementsAre(2, 4));
}

TEST_P(Streams, TheFirstCallMayComeFromAThreadWithoutAContext) {
  const Kernel kernel = compile("kernel twice(x: f32[2]) { return 2 * x }");
  const Memory x = hold({1, 2}), y = hold({0, 0});
  std::jthread([&] { kernel.plan({x.view({2})}).launch({x.view({2})}, {y.view({2})}); }).join();
  EXPECT_THAT(y.read(), ElementsAre(2, 4));
}

TEST_P(Streams, EightThreadsShareAKernelOfSeveralLaunches) {
  const Kernel kernel = compile("kernel total(x: f32[N]) { return sum(x) }");
  std::vector<std::jthread> threads;
  for (int number = 1; number <= 8; ++number)
    threads.emplace_back([&, number] {
      const int64_t count = 100'000 * number;
      const Memory x = hold(std::vector<float>(count, 1)), y = hold({0});
      const Plan plan = kernel.plan({x.view({count})});
      const Memory workspace = Memory::poisoned(plan.workspaceBytes({x.view({count})}), device);
      for (int round = 0; round < 50; ++round)
        plan.launch({x.view({count})}, {y.view({})}, workspace.asWorkspace(), cudaStreamPerThread);
      ASSERT_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
      EXPECT_THAT(y.read(), ElementsAre(count));
    });
}

TEST_P(Streams, ARowOffsetPastTwoBillion) {
  constexpr int64_t kStride = (int64_t{1} << 30) + 8;
  uint16_t *x = nullptr;
  if (cudaMalloc(reinterpret_cast<void **>(&x), 2 * (2 * kStride + 4)) != cudaSuccess)
    GTEST_SKIP() << "needs 4 GB on the GPU";
  constexpr uint16_t kOneTwoThree[] = {0x3c00, 0x4000, 0x4200};
  for (int row = 0; row < 3; ++row)
    ASSERT_CUDA(cudaMemcpy(x + row * kStride, std::vector(4, kOneTwoThree[row]).data(), 8,
                           cudaMemcpyHostToDevice));
  const Kernel kernel = compile("kernel rows(x: f16[N, 4]) { return sum(float(x), dim=1) }");
  EXPECT_THAT(call(kernel, {Tensor(x, {3, 4}, device, kF16, {kStride, 1})}), ElementsAre(4, 8, 12));
  ASSERT_CUDA(cudaFree(x));
}

INSTANTIATE_TEST_SUITE_P(, Streams, testing::Values("cuda"), OnDevice::name);

} // namespace
} // namespace fusec::test
