// What the staged loop costs.

#include "Loops/Sharing.h"
#include "Tiling/Estimator.h"

namespace fusec::tiling {

using fuse::Digit;
using Kind = Node::Kind;

/// What spreading a patch over the banks may add to it.
static constexpr double kPatchPadding = 1.5;

/// The instructions that turn one element into its words.
static double conversionCost(WordForm form, const Rates &rates) {
  if (form == WordForm::Exact)
    return 0;
  return isSplit(form) ? rates.splitInstructions : 4;
}

bool Estimator::isFlushed(const Step &product) const {
  const bool isOpen = llvm::any_of(schedule.digits, [&](const Digit &digit) {
    return has(product.folded & work.open, digit.axis) && digit.level == Level::Serial &&
           digit.size == Digit::kRest;
  });
  const double terms = size(product.folded, kBlock | kRolled);
  return isOpen || (isSplit(work.form) ? size(product.folded, kRolled) > 1
                                       : terms > static_cast<double>(work.maxRun));
}

int64_t Estimator::pairedSteps(const Step &product) const {
  int64_t paired = 1;
  for (const Digit &digit : digits)
    if (digit.level == Level::Register && has(product.folded & ~work.live, digit.axis) &&
        !isSkipped(digit) &&
        wordsPerElement(work.form, digit.size) < wordsPerElement(work.form, paired))
      paired = digit.size;
  return paired;
}

/// Holes in the depth are zeros, but those of other summed axes are skipped.
bool Estimator::isSkipped(const Digit &step) const {
  return has(holed, step.axis) && size(AxisMask{1} << step.axis, levels(Level::Depth)) == 1;
}

double Estimator::instructionCycles() const {
  auto columns = static_cast<double>(schedule.columns);
  return work.target.instruction.readsShared
             ? std::max(columns / 2 *
                            (isSplit(work.form) ? rates.splitTensorScale : rates.tensorScale),
                        rates.narrowestInstruction)
             : columns * 0.85;
}

/// The directions of what the levels in `mask` reach of an operand, in the order of `stream`. As in
/// Footprint, digits that move the operand alike fold together, starting from the first.
llvm::SmallVector<int64_t> Estimator::shapeOf(unsigned operand, LevelMask mask,
                                              const Stream *stream) const {
  const bool overlaps = mask == kThread || schedule.halo != 0;
  struct Stride {
    unsigned direction;
    int64_t step, size, distance;
  };
  auto distance = [&](const Digit &digit) {
    return stream && stream->strides[digit.axis] != 0 ? stream->strides[digit.axis] * digit.weight
                                                      : INT64_MAX;
  };
  llvm::SmallVector<Stride, 16> strides;
  const Digit *half = digits.begin();
  for (const Digit &digit : digits) {
    const Move &move = work.moves[operand][digit.axis];
    if (digit.level == Level::Depth)
      half = &digit;
    else if (mask == kThread && strides.empty() && move.direction != 0)
      strides.push_back({0, 1, 2, 0}); // A fragment's two rows
    else if (move.direction != 0 && (levels(digit.level) & mask) != 0)
      strides.push_back({move.direction, move.step * digit.weight, std::min(digit.size, move.reach),
                         distance(digit)});
  }
  // A slot of parts holds both halves of the depth.
  if (mask == kThread || !isSplit(work.form))
    strides.push_back({0, 1, 2, distance(*half)});
  std::ranges::sort(llvm::drop_begin(strides), {}, &Stride::step);
  for (Stride &pivot : strides)
    for (Stride &other : strides)
      if (&other > &pivot && pivot.size > 1 && other.direction == pivot.direction &&
          other.step % pivot.step == 0 && other.step / pivot.step <= pivot.size && overlaps)
        pivot.size += other.step / pivot.step * (std::exchange(other.size, 1) - 1);
  llvm::erase_if(strides, [](const Stride &stride) { return stride.size == 1; });
  std::ranges::sort(strides, {}, &Stride::distance);
  return llvm::map_to_vector(strides, [](const Stride &stride) { return stride.size; });
}

/// Returns the registers that fetching takes.
double Estimator::stageColumns(const Step &product, unsigned loop, bool ahead) {
  const unsigned operand = product.operands[schedule.swap != 0 ? 0 : 1];
  const LevelMask patch = kBlock | levels(Level::Pass);
  const Stream *largest = work.largestBelow(operand);
  const llvm::SmallVector<int64_t> shape = shapeOf(schedule.swap != 0 ? 0 : 1, patch, largest);
  const auto planes = static_cast<double>(partsOf(work.form));
  const double members = isSplit(work.form) ? 2 : size(work.all, levels(Level::Depth)) / 8;
  // A product that runs again uses the same patch.
  sharedBytes = (static_cast<double>(llvm::product_of(shape)) * kSlotBytes + 64) * planes *
                static_cast<double>(schedule.stages);

  double windows = 1;
  work.walk(operand, [&](const Step &step) { windows *= size(step.folded, kThread); });
  const llvm::SmallVector<Share> shares =
      shareOut(shape, schedule.threads(),
               ahead ? INT32_MAX : maxStaged(static_cast<int64_t>(windows * members)));
  double words = 4, turns = 1;
  for (const Share &share : shares) {
    words *= static_cast<double>(share.rounds);
    turns *= static_cast<double>(share.turns);
  }
  // Where a window's taps lie in the depth, the plan may keep apart what seems to overlap.
  if (plan) {
    const auto slots = static_cast<double>(std::get<StageLayout>(plan->loop).slots);
    const double excess = slots / static_cast<double>(llvm::product_of(shape));
    turns *= excess > kPatchPadding ? excess : 1;
  }
  const double share = words * turns,
               pieces = 32 / std::min(static_cast<double>(shares.front().threads), 32.0);
  double perWord = conversionCost(work.form, rates) * (isSplit(work.form) ? members : 1) +
                   planes / 4 + members / 2,
         registers = 0, loads = 0, wait = 0;
  bool copies = false;
  work.walk(operand, [&](const Step &step) {
    double count = size(step.axes & work.prologue, kThread) * size(step.folded, kThread) * members;
    if (step.kind != Kind::Load) {
      perWord += step.cost * count;
      return;
    }
    Spread spread(step.stream, digits, ~product.folded);
    double part = &step.stream == largest ? count : 0.25;
    // Where the depth runs along memory, one load gives a slot; fetched ahead, it takes no
    // register.
    const int64_t slot = kSlotBytes / step.stream.elementBytes;
    if (&step.stream == largest && spread.run(levels(Level::Depth)) >= slot &&
        spread.alignment(levels(Level::Depth)) >= slot && windows == 1) {
      copies = ahead && &step == &work.steps[operand];
      part /= static_cast<double>(slot);
      level2Bytes += copies ? loops[loop].trips * static_cast<double>(llvm::product_of(shape)) *
                                  (isSplit(work.form) ? members : 1) * rates.copiedSlotBytes
                            : 0;
      registers += copies ? 0 : part * static_cast<double>(slot);
    } else {
      registers += part;
    }
    loads += part;
    perWord += part * rates.stagedInstructions;
    wavefronts +=
        loops[loop].trips * std::max(share * part * (1 + rates.scatteredWavefronts * pieces),
                                     1.5 * spread.blocks(patch, kLineBytes) / (threads / 32));
    wait = std::max(wait, fetch(step, spread, loops[loop].trips, true));
    if (step.stream.bytes > rates.level2Bytes && spread.run(patch) < 16)
      waits += loops[loop].trips * share * part * rates.narrowWait;
    placed[&step - work.steps.begin()] = static_cast<int>(loop);
  });
  instructions += loops[loop].trips * (share * perWord + 20 * turns);
  code += words * perWord * (ahead ? 2 : 1);
  wavefronts += loops[loop].trips * share * planes;
  waits += loops[loop].trips * share * loads * rates.loadWait;
  synchronize(loop, ahead ? 1 : 2);
  if (ahead) {
    const double steps = size(product.folded, levels(Level::Serial));
    const double busy = tensorCycles / loops[loop].trips;
    waits += loops[loop].trips * (std::max(wait * rates.aheadShare, wait - busy) + wait / steps);
    instructions += loops[loop].trips / steps * share * perWord;
  } else {
    waits += loops[loop].trips * turns * wait;
  }
  return words * registers;
}

Estimator::Need Estimator::loadRows(const Step &product, unsigned loop) {
  const unsigned operand = product.operands[schedule.swap != 0 ? 1 : 0];
  const AxisMask axes = work.steps[operand].axes;
  const double planes = wordsPerElement(work.form, pairedSteps(product));
  const double all = size(axes, kThread) * 2;
  const Liveness live = liveness(axes);
  double words = all * live.unrolled;
  if (schedule.pack == 0)
    words = std::min(words, static_cast<double>(llvm::product_of(
                                shapeOf(schedule.swap != 0 ? 1 : 0, kThread, nullptr))) *
                                live.unrolled);
  const unsigned outer = outermost(loop, axes);
  const bool leaves =
      outer != loop && all * planes <= static_cast<double>(maxHoistedOperand(work.live != 0));
  if (leaves)
    loop = outer;
  else if (live.trips < 1)
    loop = within(loop, live.trips);

  Need need{words * planes, words * planes};
  // With few channels, the second half of the depth is zeros, and takes no work.
  const Digit &half = *llvm::find_if(
      llvm::reverse(digits), [](const Digit &digit) { return digit.level == Level::Depth; });
  const bool isHalfEmpty = half.weight >= work.extents[half.axis];
  if (schedule.pack != 2)
    issue(loop, words * conversionCost(work.form, rates) / (isHalfEmpty ? 2 : 1));
  if (schedule.pack == 0) {
    // The lanes that count columns in the results count the words of the depth here.
    llvm::SmallVector<Digit, 24> fragment(digits);
    int64_t depth = 1;
    const int64_t members = schedule.sizeOf(Level::Depth) / 8;
    for (Digit &digit : fragment)
      if (digit.level == Level::Depth)
        digit.level =
            (depth *= digit.size) > members && depth <= 4 * members ? Level::Lane : Level::Register;
    fragment[&half - digits.begin()].size = isHalfEmpty ? 1 : 2;
    std::swap(digits, fragment);
    tabulate();
    need.peak = std::max(need.peak, visit(operand, loop, 0).peak + need.kept);
    std::swap(digits, fragment);
    tabulate();
  } else {
    const double stored = schedule.pack == 2 ? planes : 1;
    const double perBlock = words * stored * 4 * kWarpgroup * size(axes, levels(Level::Warp)) / 4;
    const double bytes = perBlock * size(axes, kRolled | levels(Level::Grid));
    const double cached = rates.cachedRowBytes - 2 * sharedBytes;
    issue(loop, 3 + words * stored / 4);
    wavefronts += loops[loop].trips * words * stored;
    level2Bytes += bytes > cached ? perBlock * loops[loop].trips : 0;
    loops[loop].wait =
        std::max(loops[loop].wait, bytes > cached ? rates.rowsWait : rates.level1Wait);
    waits += loops[loop].trips * words * stored * rates.rowWordWait;
    memoryBytes += bytes;
    const Stream *source = work.largestBelow(operand);
    countCopy(work.steps[operand], bytes + 2 * std::max(bytes, source ? source->bytes : 0));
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
  const double terms = instructionsPerStep(work.form);
  const double sums = size(product.axes, kThread), warpgroups = threads / kWarpgroup;
  const double written =
      sums * 2 / static_cast<double>(schedule.columns) * size(product.folded, kThread) * terms;
  const Liveness live = liveness(work.all);
  const double batch = written * live.unrolled;
  const unsigned liveLoop = within(batchLoop, live.trips);
  const bool flushes = isFlushed(product);
  feasible &=
      size(product.folded, kThread | levels(Level::Depth)) <= static_cast<double>(work.maxRun);
  tensorCycles += loops[liveLoop].trips * batch * instructionCycles() * warpgroups;
  auto columns = static_cast<double>(schedule.columns);
  // With mma.sync a warp reads its columns for itself, once for all its rows.
  const AxisMask columnAxes = work.steps[product.operands[schedule.swap != 0 ? 0 : 1]].axes;
  const double reuse = size(product.axes & ~columnAxes, kThread) / 2;
  wavefronts += loops[liveLoop].trips * batch * columns /
                (work.target.instruction.readsShared ? 16 : 4 * reuse);
  issue(liveLoop,
        6 + batch * (work.target.instruction.readsShared ? 3 : columns / 8 * (1 + 2 / reuse)) +
            (flushes ? sums * (live.unrolled < 1 ? 2 : 1) : 0));
  bool branches = live.branches;
  for (const Digit &digit : digits)
    branches |=
        digit.level == Level::Register && has(product.folded, digit.axis) && isSkipped(digit);
  waits += loops[liveLoop].trips * (rates.batchWait + (branches ? batch * rates.branchWait : 0));
  // Split sums are tested, and scaled back.
  issue(loop, isSplit(work.form) ? 1.5 * sums : 0);

  const bool ahead = schedule.stages > 1;
  feasible &= !ahead || stepLoop != loop;
  const bool restages = size(work.broadcast & columnAxes, levels(Level::Serial)) > 1;
  const unsigned stageLoop =
      ahead || restages ? stepLoop : outermost(stepLoop, columnAxes, levels(Level::Serial));
  const double fetching = stageColumns(product, stageLoop, ahead);
  const Need rows = loadRows(product, batchLoop);
  // With taps in the depth, each thread has addresses of its own for its rows.
  const double addresses =
      schedule.pack == 0 && std::popcount(present[static_cast<size_t>(Level::Depth)]) > 1 ? 32 : 0;
  const double splitting = isSplit(work.form) && schedule.pack != 2 ? rates.splittingRegisters : 0;
  const double running = sums * (flushes ? 2 : 1) + rows.peak + addresses + splitting;
  if (ahead)
    return {sums, running + fetching};
  return {sums, std::max(running, (stepLoop != loop ? sums : 0) + fetching)};
}

} // namespace fusec::tiling
