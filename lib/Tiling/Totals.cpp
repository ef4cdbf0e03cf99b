// Turns a thread's counts into the kernel's time.

#include "Tiling/Estimator.h"

namespace fusec::tiling {

using fuse::Digit;
using fuse::MainLoop;

/// Longer kernels are slow to compile and to read.
static constexpr double kMaxCode = 10000, kMaxStoredCode = 3 * kMaxCode;
/// Each unrolled check of an index is a branch, and a thousand take minutes to compile.
static constexpr double kMaxChecks = 64;
/// What a thread needs for addresses and operands, however much it spills.
static constexpr double kFewestRegisters = 48;

/// What copies of operands may take of the workspace before that counts against them.
static constexpr double kFreeWorkspace = 48 << 20;

/// Shared memory is carved out of the cache in steps.
static double cacheBeside(double sharedBytes) {
  constexpr double kSteps[] = {8, 32, 64, 100, 132, 164, 196, 228};
  const double *step = std::ranges::lower_bound(kSteps, std::min(sharedBytes / 1024, 228.0));
  return (256 - *step) * 1024;
}

double Estimator::fitRing(double registers, Estimate &result) {
  constexpr double kBarrierBytes = 512;
  const double most =
      work.target.hasCopyEngine ? static_cast<double>(consumerRegisters(schedule.residency)) : 250;
  const double room = static_cast<double>(work.target.sharedBytesOfEach(schedule.residency)) -
                      scratchBytes - boxBytes - kBarrierBytes;
  result.stages = plan ? schedule.stages : static_cast<int64_t>(std::min(8.0, room / stageBytes));
  sharedBytes = static_cast<double>(result.stages) * stageBytes + boxBytes + kBarrierBytes;
  pipeCycles *= result.stages <= 3 ? 1 + rates.shallowShare : 1;
  // What follows the loop may spill.
  feasible &= (plan || result.stages >= 3) && pipeRegisters + 28 <= most;
  waits += std::max(0.0, registers - most) * rates.spillWait;
  return std::min(registers, most);
}

double Estimator::residentBlocks(double registers, double shared) const {
  // Each of the four schedulers has a quarter of the registers, and the estimate gets some slack.
  const double slack = schedule.loop == MainLoop::Direct && !holdsRows ? 1.25 : 1.1,
               warps = threads / 32;
  const double granted = std::ceil(std::min(registers * slack, 255.0) / 8) * 8;
  const auto limit = static_cast<double>(work.target.sharedBytes);
  return std::floor(std::min(
      {4 * std::floor(512 / granted) / warps, 64 / warps, 32.0, (limit + 1024) / (shared + 1024)}));
}

double Estimator::friction(double registers) const {
  // The more registers a thread needs, the worse the assembler orders its instructions.
  const double crowding = registers / 256;
  if (schedule.loop != MainLoop::Direct)
    return 1 +
           (schedule.loop == MainLoop::Staged ? rates.stagedCrowding * std::pow(crowding, 8) : 0);
  const auto rolled = static_cast<double>(llvm::count_if(
      loops, [&](const Loop &loop) { return loop.trips > loops[loop.parent].trips; }));
  return (1 + rates.directCrowding * crowding * crowding) *
         (1 + rates.rolledShare * rolled + (scratchBytes > 0 ? rates.meetingShare : 0));
}

double Estimator::oddities(double registers) const {
  double count = (schedule.relayout != 0 ? 4 : 0) + (threads < 128 || threads > 256 ? 2 : 0) +
                 (work.product ? 0 : registers / 32 + (threads == 256 ? 0 : 2));
  for (const Digit &digit : schedule.digits)
    count += digit.size == Digit::kRest || digit.size == work.extents[digit.axis] ? 0.25
             : llvm::isPowerOf2_64(digit.size)                                    ? 0.5
                                                                                  : 1;
  return count;
}

Estimate Estimator::total(double registers) {
  Estimate result{.residency = schedule.residency, .stages = schedule.stages};
  const bool isPiped = schedule.loop == MainLoop::Piped;
  if (isPiped)
    registers = fitRing(registers, result);
  const double warps = threads / 32, shared = (plan ? static_cast<double>(plan->sharedBytes)
                                                    : sharedBytes + scratchBytes) +
                                              128;
  double resident =
      isPiped ? static_cast<double>(schedule.residency) : residentBlocks(registers, shared);
  result.isOversized = registers > 250 || resident < 1 || code > kMaxCode;
  if (work.product && schedule.loop == MainLoop::Direct)
    result.isOversized |= llvm::any_of(work.steps, [&](const Workload::Step &step) {
      return step.kind == Node::Kind::Check && size(step.axes, kThread) > kMaxChecks;
    });
  if (result.isOversized && !isPiped) {
    // The assembler can spill anything but one instruction's sums.
    const double unspilled = static_cast<double>(schedule.columns) / 2 + kFewestRegisters;
    resident = std::min(1.0, residentBlocks(std::min(registers, unspilled), shared));
  }
  if (!feasible || resident < 1 || code > kMaxStoredCode)
    return result;
  // The estimate of a direct kernel's registers is too rough to hold the assembler to, unless
  // they are mostly rows that it holds.
  if (schedule.loop == MainLoop::Staged || holdsRows)
    result.residency = static_cast<int64_t>(std::min(resident, std::floor(1024 / threads)));
  result.registers = static_cast<int64_t>(registers);
  result.sharedBytes = static_cast<int64_t>(shared);
  result.blocks = size(work.all, levels(Level::Rank, Level::Grid));
  result.partials = work.summaries.empty() ? size(~work.stored, levels(Level::Grid))
                                           : size(work.summarised, ~kBlock) / carriedTrips;
  // Memory serves a narrow front of addresses best, which takes threads that each store little.
  if (schedule.loop == MainLoop::Direct)
    memoryBytes *=
        1 + rates.frontShare * std::log2(std::max(1.0, size(work.stored, kThread | kRolled) / 16));

  for (const Loop &loop : loops)
    waits += loop.trips * loop.wait;
  // The cache gets what shared memory leaves, and holds the loads in flight too.
  const double cramp = rates.crampedBytes / cacheBeside((shared + 1024) * resident);
  waits *= isPiped ? 1 : 1 + cramp;
  level2Bytes *= isPiped ? 1 : 1 + cramp * rates.crampedLevel2;
  instructions *= 1 + rates.uncachedShare * std::max(0.0, 1 - rates.cachedCode / code);
  instructions *= std::popcount(work.open) > 1 ? 1 + rates.openShare : 1;
  const auto multiprocessors = static_cast<double>(work.target.multiprocessors);
  const double each = std::ceil(result.blocks / multiprocessors);
  result.issue = each * instructions * warps / 4 * rates.issueCycles;
  result.cache = each * wavefronts * warps * rates.wavefrontCycles;
  result.tensor = each * tensorCycles;
  result.level2 =
      std::max(result.blocks / multiprocessors, each / 2) * level2Bytes / rates.level2BytesPerCycle;
  result.memory = memoryBytes / kMemoryBytesPerCycle;
  const double block =
      instructions * std::max(rates.aloneCycles, warps / 4 * rates.issueCycles) + waits +
      (isPiped ? pipeCycles
               : tensorCycles / std::pow(warps / 4, rates.driftPower) + rates.blockWait);
  const double waves = each / resident;
  result.latency = block * (isPiped ? std::ceil(waves) : std::min(std::ceil(waves), waves + 0.5));
  result.latency = std::max(result.latency, block);

  // Memory is not kept busy by a last wave of few blocks.
  if (!isPiped)
    result.memory *= 1 + rates.lastWaveShare / (waves + 1);

  const bool isLight = !work.product || (schedule.loop == MainLoop::Direct && registers <= 64);
  const double order = isPiped ? rates.pipedOverlap : isLight ? rates.freeOverlap : rates.overlap;
  double sum = 0;
  for (double part : {result.issue, result.cache, isPiped && resident == 1 ? 0 : result.tensor,
                      result.level2, result.memory, result.latency})
    sum += std::pow(part, order);
  result.cycles =
      std::max(result.memory, std::pow(sum, 1 / order) *
                                  (schedule.loop == MainLoop::Staged ? rates.stagedScale : 1)) +
      extraCycles + kLaunchCycles;
  // A block on its own loads, multiplies and stores in turn.
  if (schedule.loop == MainLoop::Staged && resident == 1)
    result.cycles += rates.lockstepShare * result.memory;
  // So do the few blocks of a kernel that lays its results out again.
  if (schedule.loop == MainLoop::Direct && schedule.relayout != 0)
    result.cycles += rates.relayLockstep * result.memory / resident;
  // A last wave that is not full takes nearly as long as one that is.
  if (work.product && !isPiped)
    result.cycles += rates.lastWaveBlocks * block *
                     (std::ceil(waves) - result.blocks / multiprocessors / resident);
  if (holdsRows) {
    // Memory idles while the rows are reduced. A cluster lies within one group of multiprocessors.
    const double places = std::floor(kGroupMultiprocessors * resident / ranks) * ranks;
    const double busy = std::min(1.0, places * threads / kGroupMultiprocessors / 1024);
    result.cycles += rates.idleRowsShare * (1 - busy) * result.memory;
  }
  // The last blocks run on a GPU that is emptying.
  result.cycles += isPiped ? 0 : rates.tailShare * block;
  // A GPU starts about one block in two cycles, and code that runs once comes from memory.
  result.cycles += std::max(0.0, 2 * result.blocks - result.cycles / 2) + code / 2;
  result.cycles *= friction(registers);
  // The longer an unrolled body is, the more the assembler moves apart, and spills.
  if (schedule.loop == MainLoop::Staged)
    result.cycles *= 1 + rates.longCodeShare * std::pow(code / kMaxCode, 2);
  // Between equals the plainer schedule wins, which is also the safer guess.
  result.cycles *= (1 + oddities(registers) * kOddityShare);
  result.cycles += kSparedByteCycles * std::max(0.0, copyBytes - kFreeWorkspace);
  // A call may be much smaller than usual, and then it takes as long as one block.
  if (work.open != 0)
    result.cycles += block / 16;
  return result;
}

} // namespace fusec::tiling
