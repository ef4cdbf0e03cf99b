// `fusec bench`.

#include "Commands.h"
#include "Invocation.h"
#include "Timing.h"

#include "Support/Failure.h"
#include "Support/Host.h"

using namespace llvm;

namespace fusec {
namespace {

constexpr double kBudgetMilliseconds = 50;

struct Job {
  std::optional<Invocation> invocation;
  Program program;
  std::optional<Failure> failure;
};

Error translate(const Request &request, StringRef path, const Gpu &gpu, Job &job) {
  if (Error error = Invocation::create(request, path, &gpu).moveInto(job.invocation))
    return error;
  return compileAsRequested(job.invocation->compilation, request).moveInto(job.program);
}

/// Fills the compiler's memory with the kernels of all jobs at once, which keeps every core busy.
void compileAhead(ArrayRef<Job> jobs, const Gpu &gpu, KernelCompiler &compiler) {
  std::vector<std::pair<const Program *, size_t>> kernels;
  for (const Job &job : jobs)
    for (size_t index = 0; index < job.program.units.size(); ++index)
      kernels.emplace_back(&job.program, index);
  // Loading meets the same errors again, and knows whose they are.
  consumeError(tryEachInParallel(kernels.size(), [&](size_t position) {
    auto [program, index] = kernels[position];
    return compileKernel(*program, index, /*aligned=*/true, gpu, compiler).takeError();
  }));
}

Error printKernels(const Executable &executable, ArrayRef<int64_t> dims, ArrayRef<double> times) {
  ArrayRef<KernelLaunch> kernels = executable.program.plan.kernels;
  int width = 6;
  for (const KernelLaunch &kernel : kernels)
    width = std::max<int>(width, kernel.name.size());
  outs() << "  " << left_justify("kernel", width)
         << "        ms    blocks threads  shared registers spilled   stack\n";
  for (auto [index, kernel, time] : enumerate(kernels, times)) {
    Expected<const KernelBinary &> binary = executable.binary(index);
    if (!binary)
      return binary.takeError();
    int64_t blocks = kernel.blocks.evaluate(dims).value_or(0);
    outs() << "  " << left_justify(kernel.name, width)
           << formatv("{0,10:f4}{1,10}{2,8}{3,8}{4,10}{5,8}{6,8}{7}\n", time,
                      kernel.cappedGrid(blocks), kernel.threads, kernel.sharedBytes,
                      binary->registers(), binary->spilledBytes(), binary->stackBytes(),
                      binary->isSerialised() ? "  wgmma serialised" : "");
  }
  return Error::success();
}

Error bench(const Request &request, const Job &job, const Gpu &gpu, KernelCompiler &compiler,
            Timer &timer) {
  if (job.failure)
    return make_error<Failure>(*job.failure);
  const LaunchPlan &plan = job.program.plan;
  Expected<std::unique_ptr<Executable>> loaded = Executable::load(job.program, gpu, compiler);
  if (!loaded)
    return loaded.takeError();
  const Executable &executable = **loaded;
  Expected<DeviceTensors> tensors = job.invocation->place(gpu);
  if (!tensors)
    return tensors.takeError();
  Expected<DeviceCall> call = tensors->prepare(plan, request.seed);
  if (!call)
    return call.takeError();

  Expected<double> warmUp = timer.timeCall(executable, *call, 2);
  if (!warmUp)
    return warmUp.takeError();
  unsigned repeats =
      request.repeats ? request.repeats : Timer::repeatsFor(*warmUp, kBudgetMilliseconds);
  Expected<double> whole = timer.timeCall(executable, *call, repeats);
  if (!whole)
    return whole.takeError();
  std::vector<double> times = {*whole};
  if (plan.kernels.size() != 1)
    if (Error error = timer.timeKernels(executable, *call, repeats).moveInto(times))
      return error;

  outs() << job.invocation->title() << "\n";
  if (request.explain)
    outs() << job.program.explanation;
  outs() << formatv("  {0:f4} ms, the median of {1} calls; workspace {2}\n", *whole, repeats,
                    formatBytes(static_cast<double>(*plan.workspaceBytes.evaluate(call->dims))));
  return printKernels(executable, call->dims, times);
}

} // namespace

Error benchCommand(const Request &request) {
  Expected<const Gpu &> gpu = Gpu::get(0);
  if (!gpu)
    return about("`fusec bench` needs a GPU", gpu.takeError());
  std::vector<Job> jobs(request.specs.size());
  forEachInParallel(jobs.size(), [&](size_t index) {
    if (Error error = translate(request, request.specs[index], *gpu, jobs[index]))
      jobs[index].failure = takeFailure(std::move(error));
  });
  KernelCompiler compiler(DiskCache::fromEnvironment());
  compileAhead(jobs, *gpu, compiler);

  return forEachSpecOnGpu(request, *gpu, [&](size_t index, Timer &timer) {
    return bench(request, jobs[index], *gpu, compiler, timer);
  });
}

} // namespace fusec
