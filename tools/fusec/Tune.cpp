// `fusec tune`: for each group in turn, tries its best schedules with the other groups' held fixed.

#include "Commands.h"
#include "ResultCheck.h"

#include "Support/Failure.h"
#include "Support/Files.h"
#include "Support/Host.h"

#include <map>

using namespace llvm;

namespace fusec {
namespace {

constexpr double kBudgetMilliseconds = 10;
/// A schedule whose first call is this much slower than the best is not timed again.
constexpr double kHopeless = 1.3;
/// A schedule must win by more than noise does.
constexpr double kMargin = 0.995;

/// The chosen rank of each group that has been tuned.
using Ranks = std::map<std::string, size_t, std::less<>>;

struct Group {
  std::string name;
  std::vector<std::string> schedules;
};

/// The program under one choice of schedules.
struct Candidate {
  Program program;
  /// Every group of that program, in order.
  std::vector<Group> groups;
  std::optional<Failure> failure;
};

struct Trial {
  std::optional<double> milliseconds;
  /// Why there is no time, or what else to know.
  std::string remark;
};

class Tuner {
public:
  Tuner(const Request &request, const Workload &workload, const Gpu &gpu, KernelCompiler &compiler,
        Timer &timer, TuningFile &file)
      : request(request), workload(workload), gpu(gpu), compiler(compiler), timer(timer),
        file(file) {}

  Error run();

private:
  Error compile(const Ranks &chosen, Candidate &candidate) const;
  std::vector<Candidate> compileRanks(const Group &group);
  Expected<Trial> measure(const Candidate &candidate, std::optional<double> best);
  /// Returns the groups of the program under the best schedule.
  Expected<std::vector<Group>> tuneGroup(const Group &group);
  Error save();
  void printTrials(const Group &group, ArrayRef<Trial> trials) const;

  const Request &request;
  const Workload &workload;
  const Gpu &gpu;
  KernelCompiler &compiler;
  Timer &timer;
  TuningFile &file;
  std::optional<DeviceTensors> tensors;
  std::optional<ResultCheck> check;
  Ranks ranks;
  std::vector<TuningFile::Choice> choices;
  std::optional<double> defaultTime, bestTime;
  ProgressLine progress;
};

Error Tuner::compile(const Ranks &chosen, Candidate &candidate) const {
  // A compilation serves one thread.
  Expected<Compilation> compilation =
      Compilation::create(workload.spec, workload.compilation.options());
  if (!compilation)
    return compilation.takeError();
  CompileHooks hooks{[&](StringRef group, ArrayRef<std::string> schedules, size_t proposed) {
    candidate.groups.push_back({group.str(), schedules});
    auto rank = chosen.find(group);
    return rank == chosen.end() ? proposed : std::min(rank->second, schedules.size() - 1);
  }};
  return compilation->compile(hooks).moveInto(candidate.program);
}

std::vector<Candidate> Tuner::compileRanks(const Group &group) {
  std::vector<Candidate> candidates(std::min<size_t>(request.candidates, group.schedules.size()));
  std::mutex mutex;
  int64_t done = 0;
  forEachInParallel(candidates.size(), [&](size_t rank) {
    Ranks chosen = ranks;
    chosen[group.name] = rank;
    Candidate &candidate = candidates[rank];
    if (Error error = compile(chosen, candidate))
      candidate.failure = takeFailure(std::move(error));
    for (size_t index = 0; index < candidate.program.units.size() && !candidate.failure; ++index)
      if (Error error =
              compileKernel(candidate.program, index, /*aligned=*/true, gpu, compiler).takeError())
        candidate.failure = takeFailure(std::move(error));
    std::lock_guard lock(mutex);
    progress.show("compiling " + group.name, ++done, static_cast<int64_t>(candidates.size()));
  });
  return candidates;
}

Expected<Trial> Tuner::measure(const Candidate &candidate, std::optional<double> best) {
  if (candidate.failure)
    return make_error<Failure>(*candidate.failure);
  Expected<std::unique_ptr<Executable>> loaded = Executable::load(candidate.program, gpu, compiler);
  if (!loaded)
    return loaded.takeError();
  const Executable &executable = **loaded;
  if (!check)
    if (Error error =
            ResultCheck::create(workload, *tensors, executable, gpu, compiler).moveInto(check))
      return error;
  Expected<std::optional<std::string>> mismatch = check->findMismatch(executable);
  if (!mismatch)
    return mismatch.takeError();
  if (*mismatch)
    return fail(Fault::Internal, "wrong result: {0}", **mismatch);

  Trial trial;
  for (auto [index, kernel] : enumerate(candidate.program.plan.kernels)) {
    const KernelBinary &binary = cantFail(executable.binary(index));
    if (binary.spilledBytes() > 0)
      trial.remark += formatv(" ({0} spills {1} bytes)", kernel.name, binary.spilledBytes());
    if (binary.isSerialised())
      trial.remark += formatv(" ({0} has wgmma serialised)", kernel.name);
  }
  Expected<DeviceCall> call = tensors->prepare(candidate.program.plan, workload.seed);
  if (!call)
    return call.takeError();
  if (Error error = timer.timeCall(executable, *call, 1).moveInto(trial.milliseconds))
    return error;
  // The constant keeps a short call from being dropped for one disturbed sample.
  if (best && *trial.milliseconds > kHopeless * *best + 0.01)
    return trial;
  unsigned repeats = request.repeats ? request.repeats
                                     : Timer::repeatsFor(*trial.milliseconds, kBudgetMilliseconds);
  if (Error error = timer.timeCall(executable, *call, repeats).moveInto(trial.milliseconds))
    return error;
  return trial;
}

Expected<std::vector<Group>> Tuner::tuneGroup(const Group &group) {
  std::vector<Candidate> candidates = compileRanks(group);
  std::vector<Trial> trials;
  choices.push_back({group.name});
  bestTime.reset();
  for (auto [rank, candidate] : enumerate(candidates)) {
    progress.show("timing " + group.name, static_cast<int64_t>(rank),
                  static_cast<int64_t>(candidates.size()));
    Expected<Trial> trial = measure(candidate, bestTime);
    if (!trial) {
      progress.clear();
      std::string subject = formatv("{0}={1} ({2})", group.name, rank, group.schedules[rank]);
      // Without the first there is nothing to compare with, and after a fault nothing runs.
      if (rank == 0 || gpu.driver.cuStreamSynchronize(nullptr) != CUDA_SUCCESS)
        return about(subject, trial.takeError());
      warn("skipping " + toString(about(subject, trial.takeError())));
      trials.emplace_back();
      continue;
    }
    trials.push_back(*trial);
    if (bestTime && *trial->milliseconds >= kMargin * *bestTime)
      continue;
    bestTime = trial->milliseconds;
    defaultTime = defaultTime.value_or(*bestTime);
    ranks[group.name] = rank;
    choices.back() = {group.name, *bestTime, group.schedules[rank]};
    if (Error error = save())
      return error;
  }
  progress.clear();
  printTrials(group, trials);
  return candidates[ranks[group.name]].groups;
}

/// Called at each improvement, so that an interrupted run keeps what it measured.
Error Tuner::save() {
  file.record(workload.compilation.tuningKey(), choices);
  OutputFiles files;
  if (Error error = files.add(request.outputs.front(), file.print()))
    return error;
  return files.commit();
}

void Tuner::printTrials(const Group &group, ArrayRef<Trial> trials) const {
  size_t best = ranks.at(group.name);
  outs() << formatv("  {0}: rank {1} is the best of {2} tried, {3:f4} ms against {4:f4} ms\n",
                    group.name, best, trials.size(), *trials[best].milliseconds,
                    *trials.front().milliseconds);
  if (request.verbose) {
    outs() << "    rank        ms   schedule\n";
    for (auto [rank, trial] : enumerate(trials))
      outs() << formatv("    {0,4}{1,10} {2} {3}{4}\n", rank,
                        trial.milliseconds ? formatv("{0:f4}", *trial.milliseconds).str()
                                           : "failed",
                        rank == best ? '*' : ' ', group.schedules[rank], trial.remark);
  }
  outs().flush();
}

Error Tuner::run() {
  outs() << workload.title() << "\n";
  outs().flush();
  Candidate first;
  if (Error error = compile(ranks, first))
    return error;
  if (request.explain)
    outs() << first.program.explanation;
  if (Error error = workload.place(gpu).moveInto(tensors))
    return error;
  // A choice may add or remove groups, so the list is read again after each.
  std::vector<Group> groups = std::move(first.groups);
  for (;;) {
    auto next = find_if(groups, [&](const Group &group) { return !ranks.contains(group.name); });
    if (next == groups.end())
      break;
    if (Error error = tuneGroup(*next).moveInto(groups))
      return error;
  }
  erase_if(choices, [&](const TuningFile::Choice &choice) {
    return none_of(groups, [&](const Group &group) { return group.name == choice.group; });
  });
  if (bestTime)
    outs() << formatv("  tuned {0:f4} ms, default {1:f4} ms\n", *bestTime, *defaultTime);
  return save();
}

} // namespace

Error tuneCommand(const Request &request) {
  // The entries of other kernels and sizes stay in the file.
  TuningFile file;
  const std::string &path = request.outputs.front();
  if (uint64_t bytes = 0;
      sys::fs::is_regular_file(path) && !sys::fs::file_size(path, bytes) && bytes > 0)
    if (Error error = TuningFile::read(path, warn).moveInto(file))
      return error;
  Expected<const Gpu &> gpu = Gpu::get(0);
  if (!gpu)
    return about("`fusec tune` needs a GPU", gpu.takeError());
  KernelCompiler compiler(DiskCache::fromEnvironment());
  return forEachSpecOnGpu(request, *gpu, [&](size_t index, Timer &timer) -> Error {
    Expected<Workload> workload = Workload::create(request, request.specs[index], *gpu);
    if (!workload)
      return workload.takeError();
    return Tuner(request, *workload, *gpu, compiler, timer, file).run();
  });
}

} // namespace fusec
