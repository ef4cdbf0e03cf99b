// What the main loops on tensor cores cost.

#include "Tiling/Estimator.h"

namespace fusec::tiling {

using fuse::Digit;
using Kind = Node::Kind;

/// The instructions that turn one element into its words.
static double conversionCost(WordForm form) {
  if (form == WordForm::Exact)
    return 0;
  return form == WordForm::Rounded ? 4 : 8;
}

double Estimator::instructionCycles() const {
  auto columns = static_cast<double>(schedule.columns);
  return work.target.warpgroups ? std::max(columns / 2 * kTensorScale, kNarrowestInstruction)
                                : columns * 0.85;
}

/// Follows StageLayout: digits of one direction fold together, starting from the columns'.
double Estimator::patchSlots() const {
  struct Stride {
    unsigned direction;
    int64_t step, size;
  };
  llvm::SmallVector<Stride, 16> strides;
  for (const Digit &digit : digits)
    if (const Move &move = work.moves[schedule.swap != 0 ? 0 : 1][digit.axis];
        move.direction != 0 && digit.level <= Level::Pass && digit.level != Level::Depth)
      strides.push_back(
          {move.direction, move.step * digit.weight, std::min(digit.size, move.reach)});
  std::ranges::sort(llvm::drop_begin(strides), {}, &Stride::step);
  double slots = 2;
  for (Stride &pivot : strides) {
    int64_t span = std::exchange(pivot.size, 1);
    for (Stride &other : strides)
      if (schedule.halo != 0 && span > 1 && other.direction == pivot.direction &&
          other.step % pivot.step == 0 && other.step / pivot.step <= span)
        span += other.step / pivot.step * (std::exchange(other.size, 1) - 1);
    slots *= static_cast<double>(span);
  }
  return slots;
}

/// Returns the registers that fetching takes.
double Estimator::stageColumns(const Step &product, unsigned loop, bool ahead) {
  const unsigned operand = product.operands[schedule.swap != 0 ? 0 : 1];
  const LevelMask patch = kBlock | levels(Level::Pass);
  const Stream *largest = work.largestBelow(operand);
  const double elements = patchSlots() * 4;
  const auto planes = static_cast<double>(planesOf(work.form));
  sharedBytes += (elements * 4 + 64) * planes * static_cast<double>(schedule.stages);

  // Each direction gets a power of two of the threads, so some of them idle.
  const double run = largest ? static_cast<double>(Spread(*largest, digits).run(patch)) : 32;
  const double share = std::ceil(elements / 4 / threads * (1 + std::min(0.5, 24 / run))) * 4;
  double perElement = conversionCost(work.form) + planes / 4 + 0.5, registers = 0, wait = 0;
  work.walk(operand, [&](const Step &step) {
    double count = size(step.axes & work.prologue, kThread) * size(step.folded, kThread);
    if (step.kind != Kind::Load) {
      perElement += step.cost * count;
      return;
    }
    Spread spread(step.stream, digits);
    double part = &step.stream == largest ? count : 0.25;
    perElement += part * kStagedInstructions;
    registers += part;
    wavefronts += loops[loop].trips *
                  std::max(share * part, 1.5 * spread.blocks(patch, kLineBytes) / (threads / 32));
    wait = std::max(wait, fetch(step, spread, loops[loop].trips));
    placed[&step - work.steps.begin()] = static_cast<int>(loop);
  });
  const double rounds = ahead ? 1 : std::ceil(share / 4 / kMaxStaged);
  instructions += loops[loop].trips * (share * perElement + 20 * rounds);
  code += share / rounds * perElement * (ahead ? 2 : 1);
  wavefronts += loops[loop].trips * share * planes;
  synchronize(loop, ahead ? 1 : 2);
  if (ahead) {
    const double steps = size(product.folded, levels(Level::Serial));
    const double busy = tensorCycles / loops[loop].trips;
    waits += loops[loop].trips * (std::max(0.0, wait - busy) + wait / steps);
    instructions += loops[loop].trips / steps * share * perElement;
  } else {
    waits += loops[loop].trips * rounds * wait;
  }
  return share / rounds * registers;
}

Estimator::Need Estimator::loadRows(const Step &product, unsigned loop) {
  const unsigned operand = product.operands[schedule.swap != 0 ? 1 : 0];
  const AxisMask axes = work.steps[operand].axes;
  const auto planes = static_cast<double>(planesOf(work.form));
  const double all = size(axes, kThread) * 2;
  const Liveness live = liveness(axes);
  const double words = all * live.unrolled;
  const unsigned outer = outermost(loop, axes);
  const bool leaves = outer != loop && all * planes <= kMaxHoistedOperand;
  if (leaves)
    loop = outer;
  else if (live.trips < 1)
    loop = within(loop, live.trips);

  Need need{words * planes, words * planes};
  if (schedule.pack != 2)
    issue(loop, words * conversionCost(work.form));
  if (schedule.pack == 0) {
    // The lanes that count columns in the results count the words of the depth here.
    llvm::SmallVector<Digit, 24> fragment(digits);
    int64_t depth = 1;
    for (Digit &digit : fragment)
      if (digit.level == Level::Depth)
        digit.level = (depth *= digit.size) <= 4 ? Level::Lane : Level::Register;
    std::swap(digits, fragment);
    need.peak = std::max(need.peak, visit(operand, loop, 0).peak + need.kept / 2);
    std::swap(digits, fragment);
  } else {
    const double stored = schedule.pack == 2 ? planes : 1;
    const double perBlock = words * stored * 4 * kWarpgroup * size(axes, levels(Level::Warp)) / 4;
    const double bytes = perBlock * size(axes, kRolled | levels(Level::Grid));
    const double cached = 200.0 * 1024 - 3 * sharedBytes;
    issue(loop, 3 + words * stored / 4);
    wavefronts += loops[loop].trips * words * stored;
    level2Bytes += bytes > cached ? perBlock * loops[loop].trips : 0;
    loops[loop].wait = std::max(loops[loop].wait, bytes > cached ? kLevel2Wait : kLevel1Wait);
    memoryBytes += bytes;
    extraCycles += kLaunchCycles + 3 * bytes / kMemoryBytesPerCycle;
    feasible &= bytes <= 32 << 20 && (axes & work.open) == 0;
  }
  if (!leaves)
    return need;
  hoisted += need.kept;
  return {};
}

Estimator::Need Estimator::staged(const Step &product, unsigned loop) {
  const unsigned stepLoop = enter(loop, product.folded, levels(Level::Serial));
  const unsigned batchLoop = enter(stepLoop, product.folded, levels(Level::Pass));
  const auto planes = static_cast<double>(planesOf(work.form));
  const double sums = size(product.axes, kThread), warpgroups = threads / kWarpgroup;
  const double written =
      sums * 2 / static_cast<double>(schedule.columns) * size(product.folded, kThread) * planes;
  const Liveness live = liveness(work.all);
  const double batch = written * live.unrolled;
  const unsigned liveLoop = within(batchLoop, live.trips);
  const bool flushes = work.flushes && batchLoop != loop;
  feasible &= 8 * size(product.folded, kThread) <= static_cast<double>(maxRunOf(work.form));
  tensorCycles += loops[liveLoop].trips * batch * instructionCycles() * warpgroups;
  auto columns = static_cast<double>(schedule.columns);
  wavefronts += loops[liveLoop].trips * batch * columns / (work.target.warpgroups ? 16 : 4);
  issue(liveLoop, 6 + batch * (work.target.warpgroups ? 3 : columns * 3 / 8) +
                      (flushes ? sums * (live.unrolled < 1 ? 2 : 1) : 0));
  // Holes in the depth are zeros, but those of other summed axes are skipped.
  bool branches = live.branches;
  for (const Digit &digit : digits)
    branches |= digit.level == Level::Register && has(product.folded & holed, digit.axis) &&
                size(AxisMask{1} << digit.axis, levels(Level::Depth)) == 1;
  waits += loops[liveLoop].trips * (kBatchWait + (branches ? batch * kBranchWait : 0));

  const bool ahead = schedule.stages > 1;
  feasible &= !ahead || stepLoop != loop;
  const AxisMask columnAxes = work.steps[product.operands[schedule.swap != 0 ? 0 : 1]].axes;
  const unsigned stageLoop =
      ahead ? stepLoop : outermost(stepLoop, columnAxes, levels(Level::Serial));
  const double fetching = stageColumns(product, stageLoop, ahead);
  const Need rows = loadRows(product, batchLoop);
  const double running = sums * (flushes ? 2 : 1) + rows.peak;
  if (ahead)
    return {sums, running + fetching};
  return {sums, std::max(running, (stepLoop != loop ? sums : 0) + fetching)};
}

Estimator::Need Estimator::piped(const Step &product, unsigned loop) {
  const Step &rows = work.steps[product.operands[schedule.swap != 0 ? 1 : 0]];
  const Step &columns = work.steps[product.operands[schedule.swap != 0 ? 0 : 1]];
  const unsigned inner = enter(loop, product.folded);
  const auto planes = static_cast<double>(planesOf(work.form));
  const double sums = size(product.axes, kThread), warpgroups = threads / kWarpgroup;
  const double rowBytes = size(rows.axes & product.axes, kBlock) * kTileRowBytes;
  const double columnBytes = size(columns.axes & product.axes, kBlock) * kTileRowBytes * planes;
  const double batch = sums * 2 / static_cast<double>(schedule.columns) * 4 * planes;
  const double stages = loops[inner].trips;
  stageBytes = rowBytes + columnBytes;
  level2Bytes += stages * (rowBytes + columnBytes / static_cast<double>(schedule.cluster)) * 0.8;

  // Shared memory feeds each instruction its columns, and its rows unless they are split.
  const double feed = static_cast<double>(schedule.columns) / 4 + 16 / planes;
  const double busy = batch * std::max(instructionCycles(), feed * 1.2);
  const double words = planes > 1 ? size(rows.axes, kThread) * 8 : 0;
  const double alone = planes > 1 ? words * 9 * 1.5 + sums * 1.5 / 4 + 2 * kBatchWait : 0;
  tensorCycles += stages * busy * warpgroups;
  pipeCycles += stages * std::cbrt(std::pow(busy * warpgroups, 3) +
                                   (planes > 1 ? std::pow(busy + alone, 3) / 4 : 0));
  pipeCycles = std::max(pipeCycles, stages * (busy + alone + 30));
  code += batch * 3 + words * 9;
  // What a wave of tiles reads stays in L2 only for that wave.
  const double waves =
      size(work.all, levels(Level::Grid)) / static_cast<double>(work.target.multiprocessors);
  memoryBytes += std::max(rows.stream.bytes + columns.stream.bytes * planes,
                          waves * stages * 11 * stageBytes * 0.5);
  if (planes > 1)
    extraCycles += kLaunchCycles + 2 * columns.stream.bytes / kMemoryBytesPerCycle;
  const bool flushes = work.flushes && loops[inner].parent != loop && inner != loop;
  return {sums, sums * (flushes ? 2 : 1) + words * 2};
}

} // namespace fusec::tiling
