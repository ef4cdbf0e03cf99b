// Which sizes a space lets vary, and how. ScheduleBuilder.cpp turns them into digits.

#include "Tiling/Space.h"

#include "Loops/Budgets.h"
#include "Loops/PipeLayout.h"

using namespace mlir;

namespace fusec::tiling {

using fuse::MainLoop;

/// No slot is larger, which also bounds the length of a running sum.
static constexpr int64_t kMaxSize = 512;

std::vector<Space> Space::of(const Workload &work) {
  std::vector<Space> spaces;
  bool windowsAreFixed = (work.prologue & work.open) == 0;
  if (work.product && work.graph.program().getPrecision() != fuse::Precision::IEEE &&
      windowsAreFixed)
    for (MainLoop loop : {MainLoop::Piped, MainLoop::Staged})
      for (bool swap : {true, false}) {
        if (loop == MainLoop::Piped && !(work.target.warpgroups && hasPlainOperands(work.graph)))
          continue;
        Space space(work, loop, swap);
        if (llvm::none_of(space.chains, [](const Chain &chain) { return chain.axes.empty(); }))
          spaces.push_back(space);
      }
  spaces.push_back(Space(work, MainLoop::Direct, false));
  return spaces;
}

Space::Space(const Workload &work, MainLoop loop, bool swap)
    : loop(loop), work(work), swap(swap), order(work.byStride(work.all, work.main)) {
  // Blocks that read the same part of the largest input run together, and find it in L2.
  gridOrder = order;
  if (work.mainLoad)
    std::ranges::stable_partition(gridOrder,
                                  [&](unsigned axis) { return work.mainLoad->strides[axis] == 0; });
  if (loop != MainLoop::Direct) {
    addMatrixPlaces();
    return;
  }
  chains = {{order, 32}};
  for (unsigned axis : order) {
    places.append({{axis, Slot::Inner}, {axis, Slot::Warp}, {axis, Slot::Outer}});
    if (has(work.spreadable, axis))
      places.emplace_back(axis, Slot::Serial);
  }
}

void Space::addMatrixPlaces() {
  const Workload::Step &product = work.steps[work.product.value_or(0)];
  const unsigned rows = product.operands[swap ? 1 : 0], columns = product.operands[swap ? 0 : 1];
  const AxisMask rowAxes = work.steps[rows].axes, columnAxes = work.steps[columns].axes;
  const AxisMask kept = product.axes & ~work.live;
  const bool piped = loop == MainLoop::Piped;
  columnStream = work.largestBelow(columns);
  chains = {{work.byStride(kept & rowAxes & ~columnAxes, work.largestBelow(rows)), 64},
            {work.byStride(kept & columnAxes & ~rowAxes, columnStream), 8},
            {work.byStride(product.folded & ~work.live, columnStream),
             piped ? kTileRowBytes / work.steps[rows].stream.elementBytes : 8}};
  llvm::stable_sort(chains[2].axes,
                    [&](unsigned a, unsigned b) { return work.extents[a] > work.extents[b]; });
  for (unsigned axis : order) {
    if (has(work.prologue, axis))
      continue;
    const bool summed = has(product.folded, axis);
    if (llvm::is_contained(chains[1].axes, axis))
      places.emplace_back(axis, Slot::Wide);
    if (!summed)
      places.emplace_back(axis, Slot::Warp);
    if (!(piped && summed))
      places.emplace_back(axis, Slot::Outer);
    if (!piped && work.extents[axis] >= 16 && has(rowAxes ^ columnAxes, axis))
      places.emplace_back(axis, Slot::Inner);
    if (!piped && has(product.axes | product.folded, axis))
      places.emplace_back(axis, Slot::Pass);
    if (has(work.spreadable, axis) && !(piped && has(product.axes, axis)))
      places.emplace_back(axis, Slot::Serial);
  }
}

int64_t Space::remaining(const Point &point, unsigned axis, size_t slots) const {
  int64_t left = work.extents[axis];
  for (int64_t size : ArrayRef(point.sizes[axis]).take_front(slots))
    left = llvm::divideCeilSigned(left, size);
  return left;
}

Point Space::seed() const {
  Point point;
  point.sizes.resize(work.extents.size());
  for (auto &sizes : point.sizes)
    sizes.fill(1);
  // Doubles the slot on the first axis that has room, until the slots come to `size`.
  auto fill = [&](ArrayRef<unsigned> axes, Slot slot, int64_t size) {
    for (; size > 1; size /= 2) {
      const auto *roomy = llvm::find_if(axes, [&](unsigned axis) {
        return remaining(point, axis, kSlots) > 1 &&
               (slot == Slot::Fixed || llvm::is_contained(places, Place(axis, slot)));
      });
      if (roomy != axes.end())
        point.at(*roomy, slot) *= 2;
      else if (slot == Slot::Fixed)
        point.at(axes.back(), slot) *= 2;
    }
  };
  for (const Chain &chain : chains)
    fill(chain.axes, Slot::Fixed, chain.size);
  if (loop == MainLoop::Direct) {
    fill(order, Slot::Warp, 4);
  } else {
    fill(chains[1].axes, Slot::Wide, 8);
    for (unsigned axis : order)
      if (has(work.prologue, axis))
        point.at(axis, Slot::Outer) = work.extents[axis];
  }
  // Small axes, such as taps and windows, start out unrolled.
  int64_t unrolled = 1;
  for (unsigned axis : order)
    if (int64_t left = remaining(point, axis, kSlots);
        left <= 5 && unrolled * left <= 9 && !has(work.stored, axis) &&
        llvm::is_contained(places, Place(axis, Slot::Outer)))
      unrolled *= point.at(axis, Slot::Outer) = left;
  // A cut group starts with few partial states.
  for (unsigned axis : order)
    if (has(work.spreadable & ~work.stored, axis))
      point.at(axis, Slot::Serial) = std::min<int64_t>(remaining(point, axis, kSlots), 16);
  return point;
}

void Space::resize(Point &point, Place place, std::mt19937 &random) const {
  auto [axis, slot] = place;
  int64_t &size = point.at(axis, slot);
  const int64_t left = remaining(point, axis, static_cast<size_t>(slot));
  const int64_t times = llvm::divideCeilSigned(left, size);
  const int64_t sizes[] = {size * 2,
                           size * 2,
                           (size + 1) / 2,
                           (size + 1) / 2,
                           1,
                           left,
                           size + 1,
                           llvm::divideCeilSigned(left, times + 1),
                           llvm::divideCeilSigned(left, std::max<int64_t>(times - 1, 1))};
  size = sizes[random() % std::size(sizes)];
}

void Space::toggle(Point &point, std::mt19937 &random) const {
  const unsigned choice =
      loop == MainLoop::Direct ? 0 : random() % (loop == MainLoop::Piped ? 2 : 6);
  if (choice == 0) {
    point.relayout ^= work.crossing ? 1 : 0;
  } else if (loop == MainLoop::Piped) {
    point.clustered ^= 1;
  } else if (choice == 1) {
    point.pack = static_cast<int64_t>(random() % 3);
    if (point.pack == 1 && work.form != WordForm::Split)
      point.pack = 2;
  } else if (choice == 5) {
    // The instruction's fixed columns take one more bit, or give it back.
    const Slot from = point.pairedColumns != 0 ? Slot::Fixed : Slot::Wide;
    const Slot to = point.pairedColumns != 0 ? Slot::Wide : Slot::Fixed;
    const unsigned axis = chains[1].axes[random() % chains[1].axes.size()];
    if (point.at(axis, from) % 2 == 0) {
      point.at(axis, from) /= 2;
      point.at(axis, to) *= 2;
      point.pairedColumns ^= 1;
      point.halo = 0;
    }
  } else {
    (choice == 2 ? point.halo : choice == 3 ? point.ahead : point.pairedRows) ^= 1;
  }
}

void Space::trim(Point &point) const {
  for (auto [axis, slot] : places)
    point.at(axis, slot) = std::min(point.at(axis, slot), kMaxSize);
  for (unsigned axis : order) {
    int64_t left = work.extents[axis];
    for (auto [slot, size] : llvm::enumerate(point.sizes[axis])) {
      if (static_cast<Slot>(slot) != Slot::Fixed)
        size = std::min(size, left);
      left = llvm::divideCeilSigned(left, size);
    }
  }
}

void Space::mutate(Point &point, std::mt19937 &random) const {
  auto pick = [&](const auto &range) { return range[random() % range.size()]; };
  for (bool again = true; again; again = random() % 5 < 2) {
    const unsigned choice = random() % 16;
    if (choice < 7) {
      resize(point, pick(places), random);
    } else if (choice < 10) {
      // Move some or all of one axis's share of a fixed number to another axis.
      const Chain &chain = chains[random() % chains.size()];
      unsigned from = pick(chain.axes), to = pick(chain.axes);
      for (int tries = 0; tries < 4 && point.at(from, Slot::Fixed) == 1; ++tries)
        from = pick(chain.axes);
      const int64_t whole = point.at(from, Slot::Fixed);
      const int64_t factor = random() % 3 == 0 ? whole : std::min<int64_t>(whole, 2);
      point.at(from, Slot::Fixed) /= factor;
      point.at(to, Slot::Fixed) *= factor;
    } else if (choice < (loop == MainLoop::Direct ? 15U : 13U)) {
      // Move a factor from a place that is in use to one on the same axis, or in the same slot.
      Place from = pick(places), to = pick(places);
      for (int tries = 0; tries < 8 && point.at(from.first, from.second) == 1; ++tries)
        from = pick(places);
      for (int tries = 0; tries < 8 && to.first != from.first && to.second != from.second; ++tries)
        to = pick(places);
      int64_t &size = point.at(from.first, from.second);
      const int64_t factor = size % 2 == 0 && random() % 2 == 0 ? 2 : size;
      size /= factor;
      point.at(to.first, to.second) *= factor;
    } else {
      toggle(point, random);
    }
    trim(point);
  }
}

} // namespace fusec::tiling
