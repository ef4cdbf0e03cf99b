// Turns a point of a space into digits.

#include "Tiling/Space.h"

#include "Loops/Budgets.h"

using namespace mlir;

namespace fusec::tiling {

using fuse::Digit;
using fuse::Level;
using fuse::MainLoop;

/// A longer serial loop over a reduced axis is split, so that its sum is taken in two stages.
static constexpr int64_t kLongLoop = 256, kInnerLoop = 32;
/// The piped loop's tiles go in bands of about this many rows of tiles, whose operands share L2.
static constexpr int64_t kBand = 8;

class ScheduleBuilder {
public:
  ScheduleBuilder(const Space &space, const Point &point, fuse::Schedule &schedule)
      : space(space), work(space.work), point(point), schedule(schedule),
        weights(work.extents.size(), 1) {}

  bool run() {
    schedule = {.loop = space.loop, .relayout = point.relayout};
    Digits registers, lanes, warps, rolled, grid;
    addAll(registers, Slot::Inner, Level::Register);
    if (space.loop == MainLoop::Direct)
      addAll(lanes, Slot::Fixed, Level::Lane);
    else if (!fitsChains() || !addInstruction())
      return false;
    addAll(warps, Slot::Warp, Level::Warp);
    if (space.loop != MainLoop::Direct || point.clustered == 0)
      addAll(registers, Slot::Outer, Level::Register);
    else if (!addCluster(warps, registers))
      return false;
    addAll(rolled, Slot::Pass, Level::Pass);
    for (unsigned axis : space.order)
      addSerial(rolled, axis);
    // A reduction inside a loop over its own axis would run again on every trip.
    std::ranges::stable_partition(
        rolled, [&](const Digit &digit) { return has(work.broadcast, digit.axis); });
    if (space.loop == MainLoop::Piped && !addBand(grid))
      return false;
    for (unsigned axis : space.gridOrder)
      if (has(work.spreadable, axis) && axis != banded)
        addRest(grid, axis, Level::Grid);
    if (banded)
      addRest(grid, *banded, Level::Grid);
    for (const Digits *digits : {&registers, &lanes, &warps, &rolled, &grid})
      llvm::append_range(schedule.digits, *digits);
    // Nested loops go from the last digit to the first, and text lists digits by level.
    std::ranges::stable_sort(schedule.digits, {}, &Digit::level);
    // A cluster waits for its busiest scheduler, so each of the four gets as many warps.
    if (space.loop == MainLoop::Direct && point.clustered != 0 &&
        (!rolled.empty() || schedule.threads() % kWarpgroup != 0))
      return false;
    const int64_t most[] = {1024, 512, 256};
    return schedule.threads() * schedule.residency <= most[static_cast<size_t>(space.loop)];
  }

private:
  using Digits = SmallVector<Digit, 12>;

  int64_t left(unsigned axis) const {
    return llvm::divideCeilSigned(work.extents[axis], weights[axis]);
  }

  void add(SmallVectorImpl<Digit> &digits, unsigned axis, int64_t size, Level level) {
    if (size > 1)
      digits.push_back({level, axis, size, weights[axis]});
    weights[axis] *= size;
  }

  void addAll(Digits &digits, Slot slot, Level level) {
    for (unsigned axis : space.order)
      add(digits, axis,
          slot == Slot::Outer && has(work.scanned, axis) ? left(axis) : point.at(axis, slot),
          level);
  }

  void addRest(Digits &digits, unsigned axis, Level level) {
    // An empty axis needs a digit too, to say that nothing runs.
    if (has(work.open, axis) || left(axis) > 1 || work.graph.axes[axis].extent == 0)
      digits.push_back({level, axis, Digit::kRest, weights[axis]});
  }

  /// Fails unless the cluster's blocks cover all that is left of the rows. They take turns along a
  /// row, so that only a thread's last vector can lie past its end, and the others need no test.
  bool addCluster(Digits &blocks, Digits &registers) {
    int64_t room = work.target.ranks;
    for (unsigned axis : space.order) {
      int64_t outer = point.at(axis, Slot::Outer);
      if (has(work.broadcast, axis)) {
        const int64_t ranks = llvm::divideCeilSigned(left(axis), outer);
        room /= ranks;
        add(blocks, axis, ranks, Level::Rank);
        outer = left(axis);
      }
      add(registers, axis, outer, Level::Register);
    }
    return room > 0 && point.relayout == 0 && work.scanned == 0;
  }

  void addSerial(Digits &digits, unsigned axis) {
    const bool spreads = has(work.spreadable, axis);
    int64_t size = spreads ? point.at(axis, Slot::Serial) : left(axis), inner = 1;
    if (space.loop == MainLoop::Piped && has(work.steps[work.product.value_or(0)].folded, axis)) {
      // On mma.sync, a product that is not split is flushed after its innermost loop.
      const int64_t stages = work.maxRun / weights[axis];
      if (!work.target.instruction.isAsynchronous && !isSplit(work.form) &&
          (size > stages || (has(work.open, axis) && !spreads)))
        inner = llvm::divideCeilSigned(size, llvm::divideCeilSigned(size, stages));
    } else if (space.loop == MainLoop::Direct && !has(work.stored, axis)) {
      if (size > kLongLoop || (has(work.open, axis) && !spreads && size >= kInnerLoop))
        inner =
            std::max<int64_t>(kInnerLoop, llvm::bit_floor(static_cast<uint64_t>(std::sqrt(size))));
    }
    add(digits, axis, inner, Level::Serial);
    if (spreads)
      add(digits, axis, llvm::divideCeilSigned(size, inner), Level::Serial);
    else
      addRest(digits, axis, Level::Serial);
  }

  struct Part {
    Digits *digits;
    int64_t size;
    Level level;
  };

  /// Gives each of `parts` in turn its size, from the axes of `chain` in turn.
  void share(const Space::Chain &chain, MutableArrayRef<Part> parts) {
    Part *part = parts.begin();
    for (unsigned axis : chain.axes)
      for (int64_t size = point.at(axis, Slot::Fixed); size > 1;) {
        while (part->size == 1)
          ++part;
        int64_t taken = std::min(size, part->size);
        add(*part->digits, axis, taken, part->level);
        part->size /= taken;
        size /= taken;
      }
  }

  /// Whether `digits`, read as one number, step evenly through the column operand.
  bool stepEvenly(ArrayRef<Digit> digits) const {
    auto step = [&](const Digit &digit) {
      return space.columnStream->strides[digit.axis] * digit.weight;
    };
    return llvm::all_of(
        llvm::zip(digits, llvm::drop_begin(digits, digits.empty() ? 0 : 1)), [&](auto pair) {
          return step(std::get<0>(pair)) * std::get<0>(pair).size == step(std::get<1>(pair));
        });
  }

  /// A point that was found at other sizes may share an instruction out among other axes.
  bool fitsChains() const {
    auto shared = [&](ArrayRef<unsigned> axes) {
      return llvm::product_of(
          llvm::map_range(axes, [&](unsigned axis) { return point.at(axis, Slot::Fixed); }));
    };
    int64_t inChains = 1;
    for (const Space::Chain &chain : space.chains)
      inChains *= shared(chain.axes);
    return inChains == shared(space.order) && shared(space.chains[2].axes) == space.chains[2].size;
  }

  bool addInstruction() {
    schedule.swap = space.swap ? 1 : 0;
    schedule.pack = point.pack;
    schedule.split = point.split;
    if (space.loop == MainLoop::Piped && point.split == 0 &&
        work.presplit(schedule) == Presplit::Impossible)
      return false;
    Digits r, t, j, g, h, w, depth;
    Part rows[] = {{&g, 8, Level::Lane}, {&h, 2, Level::Register}, {&w, 4, Level::Warp}};
    if (point.pairedRows != 0)
      std::swap(rows[0], rows[1]);
    // In a ragged tile, lanes meet no bank conflict if their rows start alike within a unit.
    if (space.loop == MainLoop::Piped && work.feed(schedule).classes > 1) {
      if (point.split != 0)
        return false;
      const int64_t period = kUnitBytes / work.rowAlignment;
      std::swap(rows[0], rows[period == 2 ? 1 : 2]);
      if (period == 4)
        std::swap(rows[1], rows[2]);
    }
    if (space.loop == MainLoop::Piped && space.rowMajor == Major::Across &&
        !narrowTypeOf(work.graph)) {
      // Floats that lie across come two at a time, and half a warp's lie in all the banks.
      Digits last;
      Part spread[] = {{&h, 2, Level::Register}, {&g, 2, Level::Lane}, {&last, 2, Level::Lane},
                       {&w, 2, Level::Warp},     {&g, 2, Level::Lane}, {&w, 2, Level::Warp}};
      share(space.chains[0], spread);
      g.append(last);
    } else {
      share(space.chains[0], rows);
    }
    Part columns[] = {{&r, 2, Level::Register},
                      {&j, 1 + point.pairedColumns, Level::Register},
                      {&t, 4, Level::Lane}};
    share(space.chains[1], columns);
    for (unsigned axis : space.columnAxes)
      add(j, axis, point.at(axis, Slot::Wide), Level::Register);
    const bool piped = space.loop == MainLoop::Piped;
    Part words[] = {{&depth, !piped && space.chains[2].size == 16 ? 2 : 1, Level::Depth},
                    {&depth, piped ? space.chains[2].size : 4, Level::Depth},
                    {&depth, 2, Level::Depth}};
    share(space.chains[2], words);

    for (const Digits *digits : {&r, &h, &j, &t, &g, &w, &depth})
      llvm::append_range(schedule.digits, *digits);
    schedule.columns = 8;
    for (const Digit &digit : j)
      schedule.columns *= digit.size;
    schedule.boxes = point.boxes;
    (piped ? schedule.residency : schedule.stages) = 1 + point.ahead;
    if (point.boxes != 0 &&
        (point.relayout != 0 ||
         schedule.columns * work.stores.front().second.elementBytes % kTileRowBytes != 0))
      return false;
    llvm::append_range(r, t);
    schedule.halo = !piped && space.columnStream && stepEvenly(r) && stepEvenly(j) ? 1 : 0;
    return schedule.columns <= 256 &&
           (!piped || schedule.columns % work.target.instruction.pipedColumns == 0);
  }

  bool addBand(Digits &grid) {
    const auto &rows = space.chains[0].axes;
    // A cluster takes two tiles, so it goes along the axis on which that wastes least.
    const auto *axis = std::ranges::max_element(
        rows, {}, [&](unsigned row) { return std::pair(left(row) % 2 == 0, left(row)); });
    if (left(*axis) == 1)
      return point.clustered == 0;
    banded = *axis;
    schedule.cluster = 1 + point.clustered;
    add(grid, *axis, schedule.cluster, Level::Grid);
    // Blocks skip the tiles beyond the last row, and those that skip many would finish early.
    const int64_t tiles = left(*axis), most = kBand / schedule.cluster;
    int64_t band = std::min(tiles, most);
    for (int64_t size = 2 * most - 1; size > most / 2; --size)
      if (llvm::mod(-tiles, size) < llvm::mod(-tiles, band))
        band = size;
    add(grid, *axis, band, Level::Grid);
    return true;
  }

  const Space &space;
  const Workload &work;
  const Point &point;
  fuse::Schedule &schedule;
  /// For each axis, the weight of its next digit.
  SmallVector<int64_t, 12> weights;
  std::optional<unsigned> banded;
};

bool Space::build(const Point &point, fuse::Schedule &schedule) const {
  return ScheduleBuilder(*this, point, schedule).run();
}

} // namespace fusec::tiling
