#include "Timing.h"

#include "Messages.h"

#include "Support/Failure.h"

using namespace llvm;

namespace fusec {

Expected<std::unique_ptr<Timer>> Timer::create(const Gpu &gpu) {
  // Writing this much also keeps the GPU busy while the host queues the next call.
  size_t bytes = std::max<size_t>(size_t{256} << 20, 4 * static_cast<size_t>(gpu.l2Bytes));
  Expected<DeviceBuffer> scratch = DeviceBuffer::allocate(gpu.driver, bytes);
  if (!scratch)
    return scratch.takeError();
  return std::unique_ptr<Timer>(new Timer(gpu.driver, std::move(*scratch)));
}

Timer::~Timer() {
  for (CUevent event : events)
    driver.cuEventDestroy(event);
}

Expected<std::vector<double>> Timer::timeSteps(size_t steps, unsigned repeats,
                                               function_ref<Error(size_t)> step) {
  while (events.size() < repeats * (steps + 1)) {
    CUevent event = nullptr;
    if (Error error =
            driver.check(driver.cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event"))
      return error;
    events.push_back(event);
  }
  auto eventAt = [&](size_t repeat, size_t index) { return events[repeat * (steps + 1) + index]; };
  for (size_t repeat = 0; repeat < repeats; ++repeat) {
    for (size_t index = 0; index <= steps; ++index) {
      if (Error error = index == 0 ? scratch.poison() : step(index - 1))
        return error;
      if (Error error = driver.check(driver.cuEventRecord(eventAt(repeat, index), nullptr),
                                     "record an event"))
        return error;
    }
  }
  if (Error error = driver.check(driver.cuStreamSynchronize(nullptr), "run the kernels"))
    return error;

  std::vector<double> medians;
  std::vector<float> samples(repeats);
  for (size_t index = 0; index < steps; ++index) {
    for (auto [repeat, sample] : enumerate(samples))
      if (Error error = driver.check(
              driver.elapsedTime(&sample, eventAt(repeat, index), eventAt(repeat, index + 1)),
              "read the time"))
        return error;
    sort(samples);
    medians.push_back((samples[(repeats - 1) / 2] + samples[repeats / 2]) / 2);
  }
  return medians;
}

Expected<std::vector<double>> Timer::timeKernels(const Executable &executable,
                                                 const DeviceCall &call, unsigned repeats) {
  return timeSteps(executable.program.plan.kernels.size(), repeats,
                   [&](size_t index) { return executable.launchKernel(index, call); });
}

Expected<double> Timer::timeCall(const Executable &executable, const DeviceCall &call,
                                 unsigned repeats) {
  Expected<std::vector<double>> times =
      timeSteps(1, repeats, [&](size_t) { return executable.launch(call); });
  if (!times)
    return times.takeError();
  return times->front();
}

unsigned Timer::repeatsFor(double milliseconds, double budgetMilliseconds) {
  return static_cast<unsigned>(std::clamp(budgetMilliseconds / (milliseconds + 1e-3), 7.0, 51.0));
}

Error forEachSpecOnGpu(const Request &request, const Gpu &gpu,
                       function_ref<Error(size_t, Timer &)> work) {
  Expected<ContextScope> context = ContextScope::enter(gpu);
  if (!context)
    return context.takeError();
  Expected<std::unique_ptr<Timer>> timer = Timer::create(gpu);
  if (!timer)
    return timer.takeError();
  outs() << "device: cuda (" << gpu.name << "), with the L2 cache flushed before each call\n";
  size_t failures = 0;
  for (auto [index, path] : enumerate(request.specs)) {
    Error error = work(index, **timer);
    outs().flush();
    if (request.specs.size() == 1)
      return error;
    if (!error)
      continue;
    ++failures;
    report(std::move(error));
    if (gpu.driver.cuStreamSynchronize(nullptr) != CUDA_SUCCESS)
      return fail(Fault::Device, "{0} has left the GPU unusable to this process", path);
    note("skipping " + path);
  }
  if (failures > 0)
    return fail(Fault::Input, "{0} of {1} specs failed", failures, request.specs.size());
  return Error::success();
}

} // namespace fusec
