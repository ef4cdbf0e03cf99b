// Counts what a thread does, node by node, as the lowering will.

#include "Tiling/Estimator.h"

namespace fusec::tiling {

using fuse::Digit;
using fuse::MainLoop;
using llvm::SmallVector;
using Kind = Node::Kind;

/// A thread that holds fewer elements of a row has registers to spare.
static constexpr double kFewestHeld = 16;
/// With tests for more narrow loads than this, a thread no longer has them all in flight.
static constexpr double kMostTests = 16;

/// What runs of `run` bytes add, as a share. Beyond a page of memory, length gains nothing.
static double runShare(double overhead, double run) {
  constexpr double kPageBytes = 2048;
  return overhead * std::max(0.0, 1 / run - 1 / kPageBytes);
}

Estimator::Estimator(const Workload &work, const fuse::Schedule &schedule, const KernelPlan *plan,
                     const Rates &rates)
    : work(work), schedule(schedule), plan(plan), rates(rates),
      digits(schedule.digits.begin(), schedule.digits.end()), holed(work.open),
      threads(static_cast<double>(schedule.threads())),
      ranks(static_cast<double>(schedule.sizeOf(Level::Rank))), placed(work.steps.size(), -1) {
  for (Digit &digit : digits) {
    int64_t extent = work.extents[digit.axis];
    if (digit.size == Digit::kRest)
      digit.size = llvm::divideCeilSigned(extent, digit.weight);
    if (digit.weight * digit.size > extent)
      holed |= AxisMask{1} << digit.axis;
    // Idle lanes must not seem to join the rows of a slice into one run of memory.
    if (schedule.loop == MainLoop::Direct && digit.level == Level::Lane &&
        !has(work.open, digit.axis))
      while (digit.size % 2 == 0 && digit.weight * digit.size >= 2 * extent)
        digit.size /= 2;
  }
  tabulate();
  holdsRows = ranks > 1 || (!work.product && size(work.broadcast, kRolled) == 1 &&
                            size(work.broadcast, levels(Level::Warp)) > 1 &&
                            size(work.broadcast, kThread) >= kFewestHeld);
}

void Estimator::tabulate() {
  present.fill(0);
  for (const Digit &digit : digits) {
    const auto level = static_cast<size_t>(digit.level);
    double &product = products[level][digit.axis];
    product = (has(present[level], digit.axis) ? product : 1) * static_cast<double>(digit.size);
    present[level] |= AxisMask{1} << digit.axis;
  }
}

double Estimator::size(AxisMask axes, LevelMask mask) const {
  double product = 1;
  for (mask &= (1U << kLevels) - 1; mask != 0; mask &= mask - 1) {
    const int level = std::countr_zero(mask);
    for (AxisMask left = axes & present[level]; left != 0; left &= left - 1)
      product *= products[level][std::countr_zero(left)];
  }
  return product;
}

unsigned Estimator::enter(unsigned loop, AxisMask axes, LevelMask mask) {
  for (Level level : {Level::Serial, Level::Pass})
    if ((present[static_cast<size_t>(level)] & axes) != 0)
      for (const Digit &digit : llvm::reverse(digits))
        if (digit.level == level && (levels(level) & mask) != 0 && has(axes, digit.axis)) {
          loops.push_back(
              {loop, digit.axis, level, loops[loop].trips * static_cast<double>(digit.size)});
          loop = loops.size() - 1;
          issue(loop, 5);
        }
  return loop;
}

unsigned Estimator::outermost(unsigned loop, AxisMask axes, LevelMask mask) const {
  while (loop != 0 && !(has(axes, loops[loop].axis) && (levels(loops[loop].level) & mask) != 0))
    loop = loops[loop].parent;
  return loop;
}

void Estimator::issue(unsigned loop, double count) {
  instructions += loops[loop].trips * count;
  code += count;
}

Estimator::Liveness Estimator::liveness(AxisMask axes) const {
  Liveness result;
  for (auto [used, share] : work.conditions)
    if (size(used, ~kThread) == 1)
      result.unrolled *= (axes & used) == used ? share : 1;
    else if (size(used, kBlock) == 1)
      result.trips *= share;
    else
      result.branches = true;
  return result;
}

Estimator::Need Estimator::visit(unsigned number, unsigned loop, double maxHoisted) {
  const Step &step = work.steps[number];
  const double elements = size(step.axes, kThread);
  const unsigned outer = outermost(loop, step.axes);
  const bool leaves =
      outer != loop && (step.folded != 0 || step.reduces() || elements <= maxHoisted);
  if (leaves)
    loop = outer;
  for (unsigned around = loop;; around = loops[around].parent) {
    if (std::cmp_equal(placed[number], around))
      return {};
    // A reduction may loop over an axis again, and then what lies outside is of other elements.
    if (around == 0 || (loops[around].level != Level::Grid && has(step.axes, loops[around].axis)))
      break;
  }
  Need need;
  if (step.kind == Kind::Load) {
    need = load(step, loop);
  } else if (step.reduces()) {
    need = fold(step, loop, maxHoisted);
  } else {
    for (unsigned operand : step.operands) {
      Need below = visit(operand, loop, maxHoisted);
      need.peak = std::max(need.peak, below.peak);
      // What is loaded to be joined with a finished reduction passes through in parts.
      const double share = holdsRows ? 1 : schedule.loop == MainLoop::Piped ? 0.7 : 0.5;
      need.kept = std::max(need.kept, below.kept) + std::min(need.kept, below.kept) * share;
    }
    issue(loop, elements * step.cost * rates.mapScale);
    if (step.kind == Kind::Scan)
      scanLanes(step, loop, need);
  }
  placed[number] = static_cast<int>(loop);
  if (leaves)
    hoisted += step.kind == Kind::Load || step.reduces() ? need.kept : elements;
  return {leaves ? 0 : need.kept, leaves ? need.peak - need.kept : std::max(need.peak, need.kept)};
}

double Estimator::pageShareOf(const Spread &spread, LevelMask mask) const {
  constexpr int64_t kPageBytes = 2 << 20;
  return rates.pageShare *
         std::log2(std::max(1.0, spread.blocks(mask, kPageBytes) / rates.keptPages));
}

void Estimator::refetch(const Spread &spread, double times, double once, double company) {
  const double again = spread.blocks(kBlock, kSectorBytes) * kSectorBytes * times - once;
  if (again <= 0)
    return;
  // A cache gives a whole line to each sector.
  const double held = spread.blocks(kBlock, kLineBytes) * kLineBytes * company;
  auto lostFrom = [&](double room) { return 1 / (1 + std::pow(room / held, 4)); };
  level2Bytes += again * lostFrom(rates.tripLevel1Bytes);
  memoryBytes += again * size(work.all, levels(Level::Grid)) * rates.refetchScale *
                 lostFrom(rates.tripLevel2Bytes / static_cast<double>(work.target.multiprocessors));
}

double Estimator::fetch(const Step &step, const Spread &spread, double times, bool isStaged) {
  const Stream &stream = step.stream;
  const bool first = placed[&step - work.steps.begin()] < 0;
  memoryBytes += first && !stream.isCached ? stream.bytes : 0;
  if (stream.bytes <= kLevel1Bytes / 2)
    return rates.level1Wait;
  const LevelMask trip = kBlock | levels(Level::Pass), whole = kBlock | kRolled | Spread::kOuter;
  const double once = spread.blocks(whole, kSectorBytes) * kSectorBytes;
  // Blocks share the caches in proportion to their threads.
  const double company = (isStaged ? 256 : work.product ? 1024 : 1536) / threads;
  if (isStaged)
    level2Bytes += spread.blocks(trip, kSectorBytes) * kSectorBytes * times;
  else if (once * company > kLevel1Bytes)
    level2Bytes += once * std::max(1.0, times / size(step.axes, kRolled));
  else if (first)
    level2Bytes += once;
  else
    return rates.level1Wait;
  if (stream.bytes <= rates.level2Bytes || (first && stream.isCached))
    return rates.level2Wait;

  // What a block reads again, for its next tile or in a second pass, may have left L2.
  const double tile = spread.blocks(kBlock | kRolled, 2 * kSectorBytes) * 2 * kSectorBytes;
  const double between = tile * company * static_cast<double>(work.target.multiprocessors);
  const double lost = 1 / (1 + std::pow(rates.level2Bytes / between, 2));
  const double tiles =
      isStaged ? times / size(work.steps[work.product.value_or(0)].folded, levels(Level::Serial))
               : 1;
  const double again = first ? std::max(0.0, tile * tiles / once - 1) : 1;
  const auto run = static_cast<double>(spread.sectorRun(trip));
  if (!isStaged)
    refetch(spread, times, once, company);
  memoryBytes += first ? stream.bytes * pageShareOf(spread, trip) : 0;
  memoryBytes +=
      stream.bytes * (runShare(isStaged ? rates.readRunBytes : rates.directRunBytes, run) +
                      again * lost * (isStaged || !first ? rates.lostScale : 0));
  if (first && schedule.loop == MainLoop::Staged)
    memoryBytes += (stream.bytes - rates.level2Bytes) * rates.rereadShare *
                   (size(~step.axes, levels(Level::Grid)) - 1);
  return rates.memoryWait;
}

Estimator::Need Estimator::load(const Step &step, unsigned loop) {
  const Stream &stream = step.stream;
  Spread spread(stream, digits);
  const int64_t run = spread.run(kThread);
  const int64_t width = std::min({16 / stream.elementBytes, spread.alignment(kThread),
                                  static_cast<int64_t>(llvm::bit_floor<uint64_t>(run))});
  double elements = spread.elements(kThread);
  // Unrolling drops the loads of terms that do not exist.
  if (stream.padded)
    elements *= liveness(step.axes).unrolled;
  const double vectors =
      elements / static_cast<double>(run) *
      static_cast<double>(llvm::divideCeilSigned(run + llvm::mod(stream.offset, width), width));
  const bool guarded = stream.padded || (step.axes & holed) != 0;
  issue(loop, 3 + vectors + (stream.elementBytes == 2 ? elements : 0) +
                  (guarded ? (vectors + elements / 2) * rates.guardInstructions : 0));
  // The assembler takes a window's tests out of a loop over tiles that has no barrier, and keeps
  // each in a register.
  if (schedule.loop == MainLoop::Direct && schedule.relayout == 0 && stream.padded &&
      width * stream.elementBytes == 2 && loop != 0 && has(work.stored, loops[loop].axis) &&
      vectors > kMostTests && std::popcount(step.axes & holed & ~work.open) > 1) {
    issue(loop, 2 * vectors);
    hoisted += vectors;
  }
  const double lines = spread.blocks(levels(Level::Lane), kLineBytes, width);
  wavefronts += loops[loop].trips * vectors *
                std::max(lines, static_cast<double>(width * stream.elementBytes) / 8);
  // The assembler starts a product's loads only a little before their use.
  if (work.product && stream.bytes > kLevel1Bytes)
    waits +=
        loops[loop].trips * vectors *
        (schedule.loop == MainLoop::Direct ? rates.operandWait : rates.operandLineWait * lines);
  else if (stream.bytes > kLevel1Bytes)
    waits += loops[loop].trips * vectors * lines * rates.lineWait;
  // Where each lane takes an odd number of vectors in a row, two loads ask for one sector.
  if (stream.bytes > rates.level2Bytes && elements == size(step.axes, kThread) && !stream.padded &&
      width * stream.elementBytes == kUnitBytes && run > width && run / width % 2 != 0)
    memoryBytes += stream.bytes * rates.splitSectorShare;
  const auto warpRun = spread.run(kThread | levels(Level::Lane)) * stream.elementBytes;
  if (!work.product && stream.bytes > rates.level2Bytes &&
      static_cast<double>(warpRun) < kLineBytes &&
      spread.run(kBlock) * stream.elementBytes > warpRun)
    memoryBytes += stream.bytes * rates.splitLineShare;
  loops[loop].wait = std::max(loops[loop].wait, fetch(step, spread, loops[loop].trips));
  // Bytes stay packed until they are used.
  if (stream.elementBytes == 1)
    elements /= static_cast<double>(std::min<int64_t>(width, 4));
  // Beside held rows, registers are bounded, so the assembler streams what no reduction awaits.
  return holdsRows && !step.isEarly ? Need() : Need{elements, elements};
}

void Estimator::joinThreads(const Step &step, unsigned loop, bool sharesSweeps) {
  const double elements = size(step.axes, kThread), parts = step.components * step.words;
  const double merge = step.isCoupled || step.words > 1 ? 2 * step.cost : step.components;
  const double rounds = std::log2(size(step.folded, levels(Level::Lane)));
  issue(loop, elements * rounds * (parts + (sharesSweeps ? parts : merge)));
  wavefronts += loops[loop].trips * elements * rounds * parts;
  waits += loops[loop].trips * rounds * rates.shuffleWait * (sharesSweeps ? 2 : 1);
  for (Level level : {Level::Warp, Level::Rank}) {
    const double members = size(step.folded, levels(level));
    if (members == 1)
      continue;
    issue(loop, 4 + elements * (parts + members * (parts + merge)));
    wavefronts += loops[loop].trips * elements * parts * (1 + members);
    const double bytes = 4 * parts * members * size(step.axes, kBlock);
    if (level == Level::Warp) {
      synchronize(loop, 2);
      scratchBytes = std::max(scratchBytes, bytes);
    } else {
      waits += rates.clusterWait;
      sharedBytes += bytes + 2 * kSharedAlignment;
    }
  }
}

void Estimator::scanLanes(const Step &step, unsigned loop, Need &need) {
  const double elements = size(step.axes, kThread);
  // A thread's adjacent terms cross the lanes as one.
  double runs = elements;
  for (const Digit &digit : digits)
    if (digit.level == Level::Register && digit.weight == 1 && has(step.folded, digit.axis))
      runs /= static_cast<double>(digit.size);
  const double rounds = std::log2(size(step.folded, levels(Level::Lane)));
  issue(loop, runs * rounds * (2 + step.cost));
  wavefronts += loops[loop].trips * runs * rounds;
  waits += loops[loop].trips * rounds * rates.shuffleWait;
  need.kept += elements;
  need.peak = std::max(need.peak, need.kept + elements);
}

Estimator::Need Estimator::fold(const Step &step, unsigned loop, double maxHoisted) {
  const bool isProduct = step.kind == Kind::Contract;
  if (isProduct && schedule.loop != MainLoop::Direct)
    return schedule.loop == MainLoop::Staged ? staged(step, loop) : piped(step, loop);
  const bool isSummary = llvm::is_contained(work.summaries, &step - work.steps.begin());
  const unsigned inner = isSummary ? std::exchange(loop, tileLoop(loop)) : enter(loop, step.folded);
  const double state = size(step.axes, kThread) * step.components * step.words;
  double peak = 0, larger = 0, smaller = 0;
  for (unsigned operand : step.operands) {
    Need need =
        visit(operand, inner,
              isProduct ? static_cast<double>(maxHoistedOperand(work.live != 0)) : maxHoisted);
    peak = std::max(peak, need.peak);
    smaller += std::min(larger, need.kept * step.words);
    larger = std::max(larger, need.kept * step.words);
  }
  double perTerm = step.cost, run = size(step.folded, kThread);
  const bool sweeps = step.components > 1 && run > 1 && step.operands.size() == 1;
  if (sweeps)
    perTerm = 4 + 2 * step.cost / run;
  if (isProduct) {
    const Liveness live = liveness(work.all);
    perTerm = step.cost * live.unrolled * (live.branches ? 1.5 : inner == loop ? 1 : live.trips);
  }
  if ((step.folded & holed) != 0)
    perTerm += isProduct ? 0.1 : step.components;
  issue(inner,
        size(step.axes | step.folded, kThread) * perTerm * (isProduct ? rates.fmaCycles : 1));
  issue(loop, state);
  joinThreads(step, loop, sweeps && inner == loop);
  // A product's larger operand passes through; a long sum keeps a second state.
  if (isProduct)
    return {state, state * (size(step.folded, kThread | kRolled) > 512 ? 2 : 1) + smaller +
                       std::min(larger, 12 + larger / 3)};
  if (isSummary && inner != loop) {
    hoisted += state;
    return {state, peak};
  }
  return {state, inner == loop ? std::max(peak, state) + std::min(state, 8.0)
                               : peak + state * (step.isCoupled ? 2 : 1)};
}

unsigned Estimator::tileLoop(unsigned loop) const {
  while (loop != 0 && schedule.loop == MainLoop::Direct && has(work.summarised, loops[loop].axis))
    loop = loops[loop].parent;
  return loop;
}

void Estimator::write(const Stream &stream, const Spread &spread, LevelMask mask, int64_t width,
                      double times) {
  const double sectors = spread.blocks(mask, kSectorBytes, width);
  const double whole = spread.blocks(mask, stream.elementBytes, width) *
                       static_cast<double>(stream.elementBytes) / kSectorBytes;
  level2Bytes += times * (kSectorBytes * sectors +
                          (schedule.loop == MainLoop::Direct ? rates.directPartialBytes
                                                             : rates.partialSectorBytes) *
                              (sectors - whole) +
                          rates.storedLineBytes * spread.blocks(mask, kLineBytes, width));
  const bool isDirect = schedule.loop == MainLoop::Direct;
  const double ragged = sectors / whole - 1, copies = size(~work.stored, levels(Level::Grid));
  memoryBytes +=
      stream.bytes *
      (copies + (isDirect ? rates.directRaggedShare * std::pow(std::min(1.0, ragged), 2) : 0));
  if (stream.bytes <= rates.level2Bytes)
    return;

  const auto bytes = static_cast<double>(stream.elementBytes);
  // Passes store at different times, so they lengthen no run.
  const double run = static_cast<double>(spread.run(kBlock)) * bytes;
  const double stored = std::min(static_cast<double>(spread.run(mask, width)), 128.0) * bytes;
  memoryBytes +=
      stream.bytes * copies *
      (runShare(schedule.loop == MainLoop::Staged ? rates.writeRunBytes : rates.directRunBytes,
                run) +
       pageShareOf(spread, kBlock) + rates.storeRunBytes / stored +
       (isDirect ? 0 : rates.raggedShare * ragged));
  // A sector that several blocks write in parts may reach memory in parts. So may one that a block
  // completes with its next tile, if the GPU stores more than L2 holds in the meantime.
  auto excessOf = [&](LevelMask span) {
    return spread.blocks(span, kSectorBytes) * kSectorBytes / (spread.elements(span) * bytes) - 1;
  };
  const LevelMask tile = kBlock | levels(Level::Pass);
  const double meantime = spread.elements(tile) * bytes * 256 / threads *
                          static_cast<double>(work.target.multiprocessors);
  const double shared = excessOf(meantime > rates.level2Bytes ? tile : kBlock | kRolled);
  memoryBytes += stream.bytes * (isDirect ? rates.directSharedSectors : rates.sharedSectors) *
                 std::min(1.0, shared);
}

void Estimator::store(const Stream &stream, unsigned loop) {
  Spread spread(stream, digits);
  const int64_t run = spread.run(kThread);
  const int64_t width = std::min({16 / stream.elementBytes, run & -run, spread.alignment(kThread)});
  const double vectors = size(work.stored, kThread) / static_cast<double>(width);
  issue(loop, 4 + vectors * ((work.stored & holed) != 0 ? 1 + 1.5 * rates.guardInstructions : 1));
  waits += loops[loop].trips * vectors * rates.storeWait;
  wavefronts += loops[loop].trips * vectors *
                std::max(spread.blocks(levels(Level::Lane), kLineBytes, width),
                         static_cast<double>(width * stream.elementBytes) / 4);
  write(stream, spread, levels(Level::Lane), width,
        loops[loop].trips * vectors * size(work.stored, levels(Level::Warp)));
}

Estimator::Need Estimator::relay(unsigned crossing,
                                 llvm::ArrayRef<std::pair<unsigned, Stream>> stores,
                                 unsigned loop) {
  Need need = visit(crossing, loop, kMaxHoisted);
  // The register digits with the shortest steps cross together, and the others take turns.
  const Stream &target = stores.front().second;
  SmallVector<Digit, 24> tile(digits);
  llvm::stable_sort(tile, [&](const Digit &a, const Digit &b) {
    return target.strides[a.axis] * a.weight < target.strides[b.axis] * b.weight;
  });
  double together = 1, turns = 1;
  for (Digit &digit : tile)
    if (digit.level == Level::Register && has(work.stored, digit.axis)) {
      bool fits =
          together == 1 || (turns == 1 && together * static_cast<double>(digit.size) <= kMaxRelaid);
      (fits ? together : turns) *= static_cast<double>(digit.size);
      digit.level = fits ? Level::Register : Level::Pass;
    }
  const double parts = work.steps[crossing].components;
  wavefronts += loops[loop].trips * together * turns * parts * rates.relaidWavefronts;
  const double words = together * size(work.stored, levels(Level::Lane, Level::Warp));
  Spread spread(target, tile);
  const auto run = static_cast<uint64_t>(spread.run(kBlock));
  const auto width = static_cast<double>(std::min<uint64_t>(
      {static_cast<uint64_t>(std::min(16 / target.elementBytes, spread.alignment(kBlock))),
       run & -run, llvm::bit_floor(static_cast<uint64_t>(std::max(words / threads, 1.0)))}));
  const double share = std::ceil(words / threads) * turns;
  double perElement = parts / width, perRound = rates.relayWait, apart = 0;
  const unsigned fastest = work.byStride(work.stored, &target).front();
  for (const auto &[source, stream] : stores) {
    perElement += rates.relaidInstructions / width;
    work.walk(
        source,
        [&](const Step &step) {
          perElement += step.kind == Kind::Load ? 1 / width : step.cost * rates.mapScale;
          if (step.kind == Kind::Load)
            perRound = std::max(perRound, rates.relayWait + (step.stream.bytes > rates.level2Bytes
                                                                 ? rates.memoryWait
                                                                 : rates.relayLoadWait));
          if (step.kind == Kind::Load) {
            const Spread own(step.stream, tile);
            fetch(step, own, loops[loop].trips);
            // In another order than the stores', each lane's element has a line of its own.
            if (step.stream.strides[fastest] * step.stream.elementBytes >= kSectorBytes)
              apart += std::min(32.0, static_cast<double>(run) / width);
            placed[&step - work.steps.begin()] = static_cast<int>(loop);
          }
        },
        crossing);
    write(stream, Spread(stream, tile), kBlock, 1, loops[loop].trips * turns);
  }
  issue(loop, together * turns * parts);
  instructions += loops[loop].trips * (share * perElement + 20 * turns);
  code += std::min(share, 16 * turns) * perElement;
  const double lines = spread.blocks(kBlock, kLineBytes) * turns / (threads / 32);
  wavefronts += loops[loop].trips * (share * (parts + apart * rates.apartWavefronts) + lines * 1.3);
  synchronize(loop, 2 * turns);
  waits += loops[loop].trips *
           (turns * std::ceil(share / turns / 16) * perRound + share / width * rates.storeWait);
  scratchBytes = std::max(
      scratchBytes,
      4 * parts * (words + 8 * words / std::max(16.0, static_cast<double>(run))) * 1.1 + 64);
  return {need.kept, std::max(need.peak, need.kept + 12)};
}

Estimate Estimator::run() {
  issue(0, 10 + 3 * static_cast<double>(digits.size()));
  const unsigned loop = enter(0, work.stored);
  double peak = 0;
  for (unsigned summary : work.summaries) {
    const Need need = fold(work.steps[summary], loop, kMaxHoisted);
    issue(tileLoop(loop), 10 + 3 * need.kept);
    peak = std::max(peak, need.peak);
    carriedTrips = loops[loop].trips / loops[tileLoop(loop)].trips;
  }
  const std::optional<unsigned> crossing = work.crossings[schedule.relayout];
  if (crossing && schedule.relayout == 1) {
    peak = std::max(peak, relay(*crossing, work.stores, loop).peak);
  } else if (crossing) {
    for (const auto &finished : work.stores)
      peak = std::max(peak, relay(finished.first, finished, loop).peak);
  } else {
    for (const auto &[source, stream] : work.stores) {
      peak = std::max(peak, visit(source, loop, kMaxHoisted).peak);
      schedule.boxes != 0 ? storeBoxes(stream, loop) : store(stream, loop);
    }
  }
  return total(hoisted + peak + (schedule.loop == MainLoop::Direct ? 20 : 28));
}

Estimate estimate(const Workload &work, const KernelPlan &plan, const Rates &rates) {
  return Estimator(work, plan.variables.schedule, &plan, rates).run();
}

Estimate sketch(const Workload &work, const fuse::Schedule &schedule) {
  return Estimator(work, schedule, nullptr, kRates).run();
}

} // namespace fusec::tiling
