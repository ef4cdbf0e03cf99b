// `fusec-fit collect`. Everything is compiled first, on all cores, and then timed.

#include "Corpus.h"
#include "Messages.h"
#include "ResultCheck.h"
#include "Steps.h"
#include "Timing.h"

#include "Support/Failure.h"
#include "Support/Files.h"
#include "Support/Host.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace fusec::fit {
namespace {

constexpr unsigned kRepeats = 3;
constexpr int kRounds = 3;
constexpr size_t kMaxLayouts = 3;

struct Job {
  std::optional<Invocation> invocation;
  Layer layer;
  /// One for each run.
  std::vector<Program> programs;
};

/// Adds runs in which one group after another takes its next best schedules, under these `layouts`.
/// The first group that has a product gets `count`, and any other a quarter of that.
void vary(GroupedLayer &grouped, Choices base, size_t count, Layer &layer,
          std::vector<Choices> &otherLayouts) {
  std::vector<std::pair<std::string, std::vector<std::string>>> offered;
  if (!grouped.tile(base, {.choose = [&](StringRef group, ArrayRef<std::string> texts, size_t own) {
                      offered.emplace_back(group, texts);
                      return own;
                    }}))
    return;
  layer.runs.push_back({base});
  for (const auto &[group, texts] : offered) {
    const bool isLayout = StringRef(group).ends_with(".operands");
    const bool isMain = offered.size() == 1 || !StringRef(texts.front()).starts_with("direct") ||
                        any_of(base, [&](auto &one) { return one.first == group + ".operands"; });
    const size_t tried = isLayout ? kMaxLayouts : isMain ? count : count / 4;
    for (const std::string &text : ArrayRef(texts).take_front(tried).drop_front(tried > 0)) {
      // What follows a cut or a gather has to be chosen anew.
      Choices choices;
      copy_if(base, std::back_inserter(choices), [&](const auto &choice) {
        return choice.first != group && !StringRef(choice.first).starts_with(group + "_finish");
      });
      choices.emplace_back(group, text);
      if (isLayout)
        otherLayouts.push_back({choices.back()});
      else if (grouped.tile(choices))
        layer.runs.push_back({choices});
    }
  }
}

Error plan(const Request &request, StringRef path, const Gpu &gpu, Job &job) {
  Expected<Invocation> invocation = Invocation::create(request, path, &gpu);
  if (!invocation)
    return invocation.takeError();
  job.layer = {sys::path::stem(path).str(), request.options.precision, invocation->spec.text};
  job.invocation = std::move(*invocation);
  Expected<std::unique_ptr<GroupedLayer>> grouped = GroupedLayer::create(job.layer);
  if (!grouped)
    return grouped.takeError();
  std::vector<Choices> others, ignored;
  vary(**grouped, {}, request.candidates, job.layer, others);
  for (const Choices &layouts : ArrayRef(others).take_front(kMaxLayouts - 1))
    vary(**grouped, layouts, request.candidates / 4, job.layer, ignored);
  job.programs.resize(job.layer.runs.size());
  return Error::success();
}

Error compile(const Layer &layer, const Run &run, const Gpu &gpu, KernelCompiler &compiler,
              Program &program) {
  auto tuning = std::make_shared<TuningFile>();
  Expected<Compilation> compilation = Compilation::create(
      {layer.spec, layer.name}, {.precision = layer.precision, .tuning = tuning});
  if (!compilation)
    return compilation.takeError();
  std::vector<TuningFile::Choice> choices{{kStoresChoice.str(), 0, "fewest"}};
  for (const auto &[group, text] : run.choices)
    choices.push_back({group, 0, text});
  tuning->record(compilation->tuningKey(), choices);
  if (Error error = compilation->compile().moveInto(program))
    return error;
  for (size_t index = 0; index < program.units.size(); ++index)
    if (Error error = compileKernel(program, index, /*aligned=*/true, gpu, compiler).takeError())
      return error;
  return Error::success();
}

class Stopwatch {
public:
  Stopwatch(const Invocation &invocation, DeviceTensors &tensors, const Gpu &gpu,
            KernelCompiler &compiler, Timer &timer)
      : invocation(invocation), tensors(tensors), gpu(gpu), compiler(compiler), timer(timer) {}

  /// Every program has to give the first one's results.
  Expected<double> time(const Program &program) {
    Expected<std::unique_ptr<Executable>> loaded = Executable::load(program, gpu, compiler);
    if (!loaded)
      return loaded.takeError();
    if (Error error = ResultCheck::verify(check, **loaded, invocation, tensors, gpu, compiler))
      return error;
    Expected<DeviceCall> call = tensors.prepare(program.plan, invocation.seed);
    if (!call)
      return call.takeError();
    return timer.timeCall(**loaded, *call, kRepeats);
  }

private:
  const Invocation &invocation;
  DeviceTensors &tensors;
  const Gpu &gpu;
  KernelCompiler &compiler;
  Timer &timer;
  std::optional<ResultCheck> check;
};

Error measure(Job &job, const Gpu &gpu, KernelCompiler &compiler, Timer &timer) {
  if (!job.invocation)
    return fail(Fault::Input, "it could not be planned");
  Expected<DeviceTensors> tensors = job.invocation->place(gpu);
  if (!tensors)
    return tensors.takeError();
  Stopwatch stopwatch(*job.invocation, *tensors, gpu, compiler, timer);
  // Under load the clock wanders by a tenth, so each run keeps its best time of several rounds.
  for (int round = 0; round < kRounds; ++round)
    for (auto [run, program] : zip(job.layer.runs, job.programs)) {
      if (program.units.empty() || (round > 0 && run.milliseconds == 0))
        continue;
      if (Expected<double> time = stopwatch.time(program))
        run.milliseconds = round > 0 ? std::min(run.milliseconds, *time) : *time;
      else
        warn(formatv("skipping {0} under '{1}': {2}", job.layer.name,
                     join(make_second_range(run.choices), "', '"), toString(time.takeError()))
                 .str());
    }
  erase_if(job.layer.runs, [](const Run &run) { return run.milliseconds == 0; });
  return Error::success();
}

/// A corpus keeps only a layer's text and precision, so nothing else may shape its kernels.
Error checkRequest(const Request &request) {
  const CompileOptions &options = request.options;
  const std::pair<StringRef, bool> refused[] = {{"-D", !options.defines.empty()},
                                                {"NAME=NUMBER", !request.inputs.empty()},
                                                {"--kernel", !options.kernel.empty()},
                                                {"--arch", request.archGiven},
                                                {"--tuning", !request.tuningPath.empty()},
                                                {"--no-rewrites", !options.rewrites},
                                                {"--device-seed", options.deviceSeed},
                                                {"--backward", !options.backward.empty()},
                                                {"--explain", request.explain},
                                                {"--repeats", request.repeats != 0},
                                                {"--no-check", !request.check}};
  for (auto [name, isGiven] : refused)
    if (isGiven)
      return fail(
          Fault::Usage,
          "`fusec-fit collect` takes only -o, --precision, --candidates and --seed, not {0}", name);
  return Error::success();
}

} // namespace

Error collect(const Request &request) {
  if (Error error = checkRequest(request))
    return error;
  Expected<const Gpu &> gpu = Gpu::get(0);
  if (!gpu)
    return about("collecting needs a GPU", gpu.takeError());
  std::mutex mutex;
  auto tell = [&](Error error) {
    const std::scoped_lock lock(mutex);
    if (error)
      warn(toString(std::move(error)));
  };
  std::vector<Job> jobs(request.specs.size());
  forEachInParallel(jobs.size(), [&](size_t index) {
    tell(plan(request, request.specs[index], *gpu, jobs[index]));
  });
  std::vector<std::pair<Job *, size_t>> runs;
  for (Job &job : jobs)
    for (size_t run = 0; run < job.programs.size(); ++run)
      runs.emplace_back(&job, run);
  KernelCompiler compiler(DiskCache::fromEnvironment());
  forEachInParallel(runs.size(), [&](size_t index) {
    auto [job, run] = runs[index];
    tell(compile(job->layer, job->layer.runs[run], *gpu, compiler, job->programs[run]));
  });

  // Each layer is written as it ends, so that a kernel that faults loses no other.
  const std::string &path = request.outputs.front();
  const bool isNew = !sys::fs::exists(path);
  std::error_code code;
  raw_fd_ostream corpus(path, code, sys::fs::OF_Append);
  if (code)
    return fail(Fault::Input, "cannot write '{0}': {1}", path, code.message());
  corpus << (isNew ? kCorpusHeader : "");
  return forEachSpecOnGpu(request, *gpu, [&](size_t index, Timer &timer) -> Error {
    if (Error error = measure(jobs[index], *gpu, compiler, timer))
      return error;
    corpus << print(jobs[index].layer);
    corpus.flush();
    return Error::success();
  });
}

} // namespace fusec::fit
