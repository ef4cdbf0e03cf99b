// `fusec tune`: for each group in turn, tries its best schedules with the other groups' held fixed.

#include "Commands.h"
#include "Messages.h"
#include "ResultCheck.h"
#include "Timing.h"

#include "Support/Failure.h"
#include "Support/Files.h"
#include "Support/Host.h"

#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace llvm;

namespace fusec {
namespace {

constexpr double kBudgetMilliseconds = 10;
constexpr unsigned kFirstRepeats = 3;
/// A schedule whose first calls are this much slower than the best is timed only once more.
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
  double milliseconds = 0;
  /// Each kernel's own time, and what the assembler said of it.
  std::string remark;
};

class Tuner {
public:
  Tuner(const Request &request, const Invocation &invocation, const Gpu &gpu,
        KernelCompiler &compiler, Timer &timer, TuningFile &file)
      : request(request), invocation(invocation), gpu(gpu), compiler(compiler), timer(timer),
        file(file) {}

  Error run();

private:
  Error compile(const Ranks &chosen, Candidate &candidate) const;
  std::vector<Candidate> compileRanks(const Group &group);
  Expected<Trial> measure(const Candidate &candidate, std::optional<double> best);
  /// Returns the groups of the program under the best schedule.
  Expected<std::vector<Group>> tuneGroup(const Group &group);
  Error save();
  void printRow(const Twine &row);

  const Request &request;
  const Invocation &invocation;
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
      Compilation::create(invocation.spec, invocation.compilation.options());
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

std::string describeKernels(const Executable &executable, ArrayRef<double> times) {
  SmallVector<std::string> parts;
  for (auto [index, kernel, time] : enumerate(executable.program.plan.kernels, times)) {
    const KernelBinary &binary = cantFail(executable.binary(index));
    parts.push_back(formatv("{0} {1:f4} ms, {2} registers", kernel.name, time, binary.registers()));
    if (binary.spilledBytes() > 0)
      parts.back() += formatv(", {0} bytes spilled", binary.spilledBytes());
    if (binary.isSerialised())
      parts.back() += ", wgmma serialised";
  }
  return join(parts, "; ");
}

Expected<Trial> Tuner::measure(const Candidate &candidate, std::optional<double> best) {
  if (candidate.failure)
    return make_error<Failure>(*candidate.failure);
  Expected<std::unique_ptr<Executable>> loaded = Executable::load(candidate.program, gpu, compiler);
  if (!loaded)
    return loaded.takeError();
  const Executable &executable = **loaded;
  // The first program to be checked is the default one, which the others must match.
  if (request.check)
    if (Error error = ResultCheck::verify(check, executable, invocation, *tensors, gpu, compiler))
      return error;

  Expected<DeviceCall> call = tensors->prepare(candidate.program.plan, invocation.seed);
  if (!call)
    return call.takeError();
  Expected<std::vector<double>> times = timer.timeKernels(executable, *call, kFirstRepeats);
  if (!times)
    return times.takeError();
  double estimate = sum_of(*times);
  unsigned repeats =
      request.repeats ? request.repeats : Timer::repeatsFor(estimate, kBudgetMilliseconds);
  // The constant stands for the events between the kernels of a short call.
  if (best && estimate > kHopeless * *best + 0.02)
    repeats = 1;
  Expected<double> whole = timer.timeCall(executable, *call, repeats);
  if (!whole)
    return whole.takeError();
  return Trial{*whole, describeKernels(executable, *times)};
}

/// Rows appear as they are measured, so that they show how far a run got that hangs or faults.
void Tuner::printRow(const Twine &row) {
  progress.clear();
  outs() << row << "\n";
  outs().flush();
}

Expected<std::vector<Group>> Tuner::tuneGroup(const Group &group) {
  std::vector<Candidate> candidates = compileRanks(group);
  printRow(formatv("  {0} has {1} schedules\n    rank        ms  schedule", group.name,
                   group.schedules.size()));
  choices.push_back({group.name});
  bestTime.reset();
  double firstTime = 0;
  for (auto [rank, candidate] : enumerate(candidates)) {
    progress.show("timing " + group.name, static_cast<int64_t>(rank),
                  static_cast<int64_t>(candidates.size()));
    const std::string &schedule = group.schedules[rank];
    Expected<Trial> trial = measure(candidate, bestTime);
    if (!trial) {
      printRow(formatv("    {0,4}    failed  {1}", rank, schedule));
      Error error =
          about(formatv("{0}={1} ({2})", group.name, rank, schedule).str(), trial.takeError());
      // Without the first there is nothing to compare with, and after a fault nothing runs.
      if (rank == 0 || gpu.driver.cuStreamSynchronize(nullptr) != CUDA_SUCCESS)
        return error;
      warn("skipping " + toString(std::move(error)));
      continue;
    }
    printRow(formatv("    {0,4}{1,10:f4}  {2}  ({3})", rank, trial->milliseconds, schedule,
                     trial->remark));
    if (rank == 0)
      firstTime = trial->milliseconds;
    else if (trial->milliseconds >= kMargin * *bestTime)
      continue;
    bestTime = trial->milliseconds;
    defaultTime = defaultTime.value_or(*bestTime);
    ranks[group.name] = rank;
    choices.back() = {group.name, *bestTime, schedule};
    if (Error error = save())
      return error;
  }
  progress.clear();
  size_t best = ranks[group.name];
  outs() << formatv("  {0}: rank {1} is the best of {2} tried, {3:f4} ms against {4:f4} ms\n",
                    group.name, best, candidates.size(), *bestTime, firstTime);
  outs().flush();
  return candidates[best].groups;
}

/// Called at each improvement, so that an interrupted run keeps what it measured.
Error Tuner::save() {
  file.record(invocation.compilation.tuningKey(), choices);
  OutputFiles files;
  if (Error error = files.add(request.outputs.front(), file.print()))
    return error;
  return files.commit();
}

Error Tuner::run() {
  outs() << invocation.title() << "\n";
  outs().flush();
  Candidate first;
  if (Error error = compile(ranks, first))
    return error;
  if (request.explain)
    outs() << first.program.explanation;
  if (Error error = invocation.place(gpu).moveInto(tensors))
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
    Expected<Invocation> invocation = Invocation::create(request, request.specs[index], &*gpu);
    if (!invocation)
      return invocation.takeError();
    return Tuner(request, *invocation, *gpu, compiler, timer, file).run();
  });
}

} // namespace fusec
