// Simulated annealing in each of a workload's spaces, and then a descent.
//
// Annealing is chaotic: any change to its input sends it elsewhere. So it runs at round sizes, with
// a stream of numbers of its own for each space, and only the descent sees the true usual sizes.

#include "Tiling/Search.h"

#include "Loops/KernelPlan.h"
#include "Tiling/Space.h"

#include <map>
#include <unordered_map>

using namespace mlir;

namespace fusec::tiling {
namespace {

using fuse::Level;
using fuse::MainLoop;
using fuse::Schedule;

/// A step that costs this much more, as a share, is taken about one time in three.
constexpr double kFirstTemperature = 0.05, kLastTemperature = 0.003;
constexpr size_t kStarts = 4;
/// Each further round of search needs the best to lie this many more cycles above the floor.
constexpr double kGapForRound = 200 * kCyclesPerMicrosecond;
constexpr int kMaxRounds = 10;
/// Without tensor cores a round is far shorter, and this share of the floor is enough. After a few
/// of those, what is left to find are the model's errors.
constexpr double kShareForRound = 0.05;
constexpr int kMaxShortRounds = 5;
/// A space is given up if its best seed, or its best at half time, is this much slower than the
/// best.
constexpr double kHopelessSeed = 2.5, kHopeless = 1.12, kRoomy = 2;

/// A candidate whose sketch is this much slower than the best planned one gets no plan.
constexpr double kMaxPlanned = 1.05;

/// The descent's tries from each start, and the share of the time to which a step has to get.
constexpr int kDescentTries = 100;
constexpr double kClearStep = 0.995;

/// Schedules of one kind differ only in sizes that matter little to whoever tunes.
using Kind = std::array<int64_t, 8>;

Kind kindOf(const Schedule &schedule) {
  double unrolled = 1;
  for (unsigned digit : schedule.at(Level::Register))
    unrolled *= static_cast<double>(schedule.digits[digit].size);
  return {static_cast<int64_t>(schedule.loop),
          schedule.swap,
          schedule.relayout,
          schedule.loop == MainLoop::Staged
              ? schedule.stages
              : schedule.cluster * schedule.sizeOf(Level::Rank) + 2 * schedule.split +
                    4 * schedule.pack + 16 * schedule.boxes +
                    (schedule.loop == MainLoop::Piped ? 32 * schedule.residency : 0),
          llvm::Log2_64_Ceil(schedule.columns + 1),
          llvm::Log2_64_Ceil(schedule.threads()),
          static_cast<int64_t>(std::ceil(std::log2(unrolled))),
          schedule.at(Level::Pass).empty() ? 0 : 1};
}

/// About the least that a schedule of the main loop takes.
double floorOf(const Workload &work, MainLoop loop) {
  // An instruction's depth is at least 8, and dead taps cannot fill it.
  const double depth =
      work.product ? work.points(work.steps[*work.product].folded & ~work.live) : 8;
  const double padding = std::max(1.0, 8 / depth) * (loop == MainLoop::Staged ? 1.5 : 1);
  double bytes = work.stores.front().second.bytes, issue = 0, tensor = 0;
  for (const Workload::Step &step : work.steps) {
    bytes += step.stream.isCached ? 0 : step.stream.bytes;
    double count = work.points(step.axes | step.folded);
    if (step.kind != Node::Kind::Contract)
      issue += step.reduces() ? count : 0;
    else if (loop == MainLoop::Direct)
      issue += count * work.liveShare;
    else
      tensor = count * work.liveShare * padding * instructionsPerStep(work.form) /
               (work.form == WordForm::Exact ? 16 : 8);
  }
  return std::max(bytes / kMemoryBytesPerCycle,
                  std::max(issue, tensor) / 128 / static_cast<double>(work.target.multiprocessors));
}

class Annealer {
public:
  Annealer(const Workload &work, const Cut *cut) : work(work), cut(cut) {}

  struct Weighed {
    double cycles;
    Point point;
  };
  using Starts = SmallVector<Weighed, 0>;

  /// The best few seeds.
  Starts start(const Space &space, ArrayRef<Point> seeds) {
    record = HUGE_VAL;
    Starts starts;
    for (const Point &seed : seeds)
      starts.push_back({weigh(space, seed), seed});
    std::ranges::stable_sort(starts, {}, &Weighed::cycles);
    // Seeds that differ in nothing that matters are one.
    auto isAlike = [](double a, double b) { return b < a * 1.01; };
    starts.erase(std::ranges::unique(starts, isAlike, &Weighed::cycles).begin(), starts.end());
    starts.truncate(std::min(starts.size(), kStarts));
    return starts;
  }

  /// Anneals each start for a while, and the best of them for as long again.
  void run(const Space &space, Starts &starts, int steps, double floor, int round) {
    random.seed(round);
    // Far above the floor, a poor start says little.
    const double patience = toBeat > kRoomy * floor ? 1.4 : 1;
    record = std::ranges::min(starts, {}, &Weighed::cycles).cycles;
    weighed.clear();
    if (patience == 1 && record > kHopelessSeed * toBeat)
      return;
    for (Weighed &start : starts)
      anneal(space, start, kFirstTemperature, steps / 2 / static_cast<int>(starts.size()));
    Weighed &best = *std::ranges::min_element(starts, {}, &Weighed::cycles);
    if (best.cycles < patience * kHopeless * toBeat)
      anneal(space, best, kFirstTemperature / 2, steps / 2);
    toBeat = std::min(toBeat, best.cycles);
  }

  /// Takes only clear steps down, among the same changes whatever the sizes are.
  void descend(const Space &space, Weighed best, int tries) {
    random.seed();
    while (tries-- > 0) {
      Point next = best.point;
      space.mutate(next, random);
      if (const double cycles = weigh(space, next, kClearStep * best.cycles);
          cycles < kClearStep * best.cycles)
        best = {cycles, next};
    }
  }

  /// The best of each kind, best first, with their cycles times `scale`.
  SmallVector<Candidate, 0> ranked(double scale) const {
    SmallVector<Candidate, 0> candidates;
    for (const Found &best : llvm::make_second_range(found))
      candidates.push_back({best.candidate.schedule, best.candidate.cycles * scale});
    std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
    return candidates;
  }

  /// The same, with all that may be the best priced from their plans.
  SmallVector<Candidate, 0> planned() const {
    SmallVector<Candidate, 0> candidates = ranked(1);
    double best = HUGE_VAL;
    for (Candidate &candidate : candidates)
      if (candidate.cycles <= kMaxPlanned * best)
        best = std::min(best, candidate.cycles = weighPlan(candidate.schedule));
    llvm::erase_if(candidates, [](const Candidate &one) { return one.cycles == HUGE_VAL; });
    std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
    return candidates;
  }

  struct Found {
    Candidate candidate;
    const Space *space;
    Point point;
  };
  std::map<Kind, Found> found;
  double toBeat = HUGE_VAL;

private:
  void anneal(const Space &space, Weighed &best, double first, int steps) {
    Weighed current = best, next;
    const double cooling = std::pow(kLastTemperature / first, 1.0 / std::max(steps, 1));
    for (double temperature = first; steps-- > 0; temperature *= cooling) {
      next.point = current.point;
      space.mutate(next.point, random);
      if (next.point == current.point)
        continue;
      // At low temperatures the same neighbours come up again and again.
      auto [known, isNew] = weighed.try_emplace(next.point.hash(), 0);
      next.cycles = isNew ? known->second = weigh(space, next.point) : known->second;
      const double chance = (static_cast<double>(random()) + 1) / 0x1p32;
      if (next.cycles <= current.cycles * (1 - temperature * std::log(chance)))
        current = next;
      if (current.cycles < best.cycles)
        best = current;
    }
  }

  /// Keeps the schedule if it is the best of its kind, and takes fewer cycles than `limit`.
  double weigh(const Space &space, const Point &point, double limit = HUGE_VAL) {
    if (!space.build(point, schedule))
      return HUGE_VAL;
    double cycles = settle(schedule, sketch(work, schedule));
    if (cycles >= limit || !mayBeLegal(cycles < record))
      return HUGE_VAL;
    if (cycles < record && hasTapsInDepth())
      cycles = weighPlan(schedule);
    record = std::min(record, cycles);
    const auto [place, isNew] = found.try_emplace(kindOf(schedule));
    if (isNew || cycles < place->second.candidate.cycles)
      place->second = {{schedule, cycles}, &space, point};
    return cycles;
  }

  /// Gives `chosen` the settings that its estimate found, and returns the cycles that it all takes.
  double settle(Schedule &chosen, const Estimate &estimated) const {
    chosen.residency = estimated.residency;
    chosen.stages = estimated.stages;
    return estimated.isOversized ? HUGE_VAL
                                 : estimated.cycles + (cut ? cut->cyclesAfter(estimated) : 0);
  }

  double weighPlan(Schedule &chosen) const {
    const std::optional<KernelPlan> plan =
        llvm::expectedToOptional(KernelPlan::of(work.graph, chosen));
    return plan ? settle(chosen, estimate(work, *plan)) : HUGE_VAL;
  }

  /// A sketch may then take the patch for far smaller than it is.
  bool hasTapsInDepth() const {
    const auto &moves = work.moves[schedule.swap != 0 ? 0 : 1];
    return schedule.loop == MainLoop::Staged && schedule.halo != 0 &&
           llvm::any_of(schedule.digits, [&](const fuse::Digit &digit) {
             return digit.level == Level::Depth &&
                    llvm::count_if(moves, [&](const Move &move) {
                      return move.direction == moves[digit.axis].direction;
                    }) > 1;
           });
  }

  /// The exact check is slow, so it runs only for a new best, and once for digits that lie alike.
  bool mayBeLegal(bool check) {
    if (schedule.loop == MainLoop::Direct ||
        (schedule.loop == MainLoop::Staged && schedule.halo == 0))
      return true;
    std::vector<int64_t> key = {static_cast<int64_t>(schedule.loop),
                                schedule.swap,
                                schedule.columns,
                                schedule.cluster,
                                schedule.boxes,
                                schedule.pack,
                                schedule.loop == MainLoop::Piped ? schedule.residency : 0};
    int64_t registers = 1;
    for (const fuse::Digit &digit : schedule.digits) {
      bool inInstruction =
          digit.level == Level::Lane ||
          (digit.level == Level::Register && (registers *= digit.size) <= schedule.columns / 2);
      if (schedule.loop == MainLoop::Piped ? digit.level <= Level::Warp : inInstruction)
        key.insert(key.end(), {static_cast<int64_t>(digit.level), digit.axis, digit.weight,
                               schedule.loop == MainLoop::Piped ? digit.size : 0});
    }
    auto known = legal.find(key);
    if (known != legal.end() || !check)
      return known == legal.end() || known->second;
    return legal[key] = !llvm::errorToBool(checkSchedule(work.graph, schedule));
  }

  const Workload &work;
  const Cut *cut;
  Schedule schedule;
  std::mt19937 random;
  /// The cycles of the current space's points, by their hashes.
  std::unordered_map<uint64_t, double> weighed;
  /// The best of the current space.
  double record = HUGE_VAL;
  std::map<std::vector<int64_t>, bool> legal;
};

void anneal(Annealer &annealer, const Workload &work, ArrayRef<Space> spaces, bool isRough) {
  std::vector<std::pair<const Space *, Annealer::Starts>> seeded;
  for (const Space &space : spaces)
    if (floorOf(work, space.loop) + kLaunchCycles <= annealer.toBeat)
      seeded.emplace_back(&space, annealer.start(space, space.seeds()));
  std::ranges::stable_sort(seeded, {}, [](const auto &one) { return one.second.front().cycles; });
  std::vector<std::tuple<const Space *, Annealer::Starts *, int, double>> searched;
  for (auto &[space, starts] : seeded) {
    const double floor = floorOf(work, space->loop);
    if (floor + kLaunchCycles > annealer.toBeat)
      continue;
    // The search is worth its time in proportion to the kernel's, and to the choices it has.
    const auto axes = static_cast<double>(std::min<size_t>(work.extents.size(), 10));
    const double effort =
        std::clamp(std::min(starts.front().cycles, annealer.toBeat) / kLaunchCycles / 8, 0.15,
                   1.0) *
        std::min(1.0, 0.1 + 24 / static_cast<double>(work.steps.size()));
    const int steps = static_cast<int>(effort * (500 + 32 * axes * axes));
    annealer.run(*space, starts, steps, floor, 0);
    searched.emplace_back(space, &starts, steps, floor);
  }
  // Where much is still to gain, the spaces are searched again from what they gave.
  const bool isShort = spaces.size() == 1;
  for (int round = 1; !isRough && round < (isShort ? kMaxShortRounds : kMaxRounds); ++round)
    for (auto [space, starts, steps, floor] : searched) {
      const double gap = isShort ? kShareForRound * floor + 4 * kLaunchCycles : kGapForRound;
      if (annealer.toBeat - floor > round * std::min(gap, kGapForRound))
        annealer.run(*space, *starts, steps, floor, round);
    }
}

/// The workload where each open size has its usual value to three binary digits.
std::unique_ptr<Workload> atRoundSizes(const LoopGraph &graph) {
  fuse::ProgramOp program = graph.program();
  const fuse::SignatureAttr signature = program.getSignature();
  AttrTypeReplacer rounding;
  rounding.addReplacement([](fuse::OpenDimAttr dim) -> std::pair<Attribute, WalkResult> {
    const int64_t unit = int64_t{1} << std::max(llvm::bit_width<uint64_t>(dim.getUsual()) - 3, 0);
    return {fuse::OpenDimAttr::get(dim.getContext(), dim.getName(),
                                   (dim.getUsual() + unit / 2) / unit * unit, dim.getLeading()),
            WalkResult::skip()};
  });
  program.setSignatureAttr(cast<fuse::SignatureAttr>(rounding.replace(signature)));
  auto work = std::make_unique<Workload>(graph);
  program.setSignatureAttr(signature);
  return work;
}

} // namespace

SmallVector<Candidate, 0> search(const Workload &work, const Cut *cut, double toBeat,
                                 bool isRough) {
  const std::unique_ptr<Workload> round = atRoundSizes(work.graph);
  round->spreadable = work.spreadable;
  round->sharesRows = work.sharesRows;
  const std::vector<Space> roundSpaces = Space::of(*round);
  Annealer annealer(*round, cut);
  const double scale = work.points(work.all) / round->points(round->all);
  annealer.toBeat = toBeat / scale;
  anneal(annealer, *round, roundSpaces, isRough);
  if (isRough)
    return annealer.ranked(scale);

  const bool isRound = round->extents == work.extents;
  Annealer descender(work, cut);
  const std::vector<Space> spaces = Space::of(work);
  for (const Space &space : spaces) {
    SmallVector<Point, 0> seeds;
    for (const Annealer::Found &found : llvm::make_second_range(annealer.found))
      if (found.space->loop == space.loop && found.space->swap == space.swap)
        seeds.push_back(found.point);
    // What suits round sizes may leave a whole tile for the last row.
    if (!isRound && !seeds.empty())
      llvm::append_range(seeds, space.seeds());
    for (const Annealer::Weighed &start : descender.start(space, seeds))
      if (start.cycles < kHopeless * descender.toBeat && start.cycles < kHopeless * toBeat) {
        descender.descend(space, start, kDescentTries * (isRound ? 1 : 4));
        descender.toBeat = std::min(descender.toBeat, start.cycles);
      }
  }
  return descender.planned();
}

} // namespace fusec::tiling
