// Which sizes a space lets vary, and how. ScheduleBuilder.cpp turns them into digits.

#include "Tiling/Space.h"

#include "Fuse/Elements.h"
#include "Loops/Budgets.h"
#include "Loops/PipeLayout.h"

#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace fusec::tiling {

using fuse::MainLoop;

/// No slot is larger, which also bounds the length of a running sum.
static constexpr int64_t kMaxSize = 512;

uint64_t Point::hash() const {
  const auto *bytes = reinterpret_cast<const uint8_t *>(sizes.data());
  int64_t settings = 0;
  for (int64_t one : {relayout, pack, ahead, clustered, split, boxes, pairedRows, pairedColumns})
    settings = 3 * settings + one;
  return llvm::xxh3_64bits({bytes, sizes.size_in_bytes()}) + settings;
}

/// Beyond this, short runs may leave more partial sums than the workspace has room for.
static constexpr double kLongDepth = 1 << 16;

std::vector<Space> Space::of(const Workload &work) {
  std::vector<Space> spaces;
  bool windowsAreFixed = (work.prologue & work.open) == 0;
  if (work.product &&
      fuse::suitsTensorCores(cast<fuse::ContractOp>(work.graph.contraction()->op())) &&
      windowsAreFixed)
    for (MainLoop loop : {MainLoop::Piped, MainLoop::Staged})
      for (bool swap : {true, false}) {
        if (loop == MainLoop::Piped && !(work.asRows[swap ? 1 : 0] && work.asColumns[swap ? 0 : 1]))
          continue;
        Space space(work, loop, swap);
        if (llvm::none_of(space.chains, [](const Chain &chain) { return chain.axes.empty(); }))
          spaces.push_back(space);
      }
  spaces.push_back(Space(work, MainLoop::Direct, false));
  return spaces;
}

Space::Space(const Workload &work, MainLoop loop, bool swap)
    : loop(loop), swap(swap), work(work), rowMajor(work.asRows[swap ? 1 : 0]),
      columnMajor(work.asColumns[swap ? 0 : 1]), order(work.byStride(work.all, work.main)) {
  // Blocks that read the same part of the largest input run together, and find it in L2.
  gridOrder = order;
  if (work.mainLoad)
    std::ranges::stable_partition(gridOrder,
                                  [&](unsigned axis) { return work.mainLoad->strides[axis] == 0; });
  if (loop != MainLoop::Direct) {
    addMatrixPlaces();
    return;
  }
  chains = {
      {llvm::filter_to_vector(order, [&](unsigned axis) { return !has(work.live, axis); }), 32}};
  if (chains[0].axes.empty())
    chains[0].axes = order;
  for (unsigned axis : order) {
    places.emplace_back(axis, Slot::Inner);
    if (has(work.scanned, axis))
      continue;
    if (!has(work.live, axis) && (work.extents[axis] >= 8 || has(work.stored, axis)))
      places.emplace_back(axis, Slot::Warp);
    if (work.extents[axis] >= 32)
      places.emplace_back(axis, Slot::Outer);
    if (has(work.spreadable, axis))
      places.emplace_back(axis, Slot::Serial);
  }
}

/// The first of `axes` that together have at least `points`.
static SmallVector<unsigned> leading(const Workload &work, SmallVector<unsigned> axes,
                                     int64_t points) {
  size_t count = 0;
  for (; count < axes.size() && points > 1; ++count)
    points = llvm::divideCeilSigned(points, work.extents[axes[count]]);
  axes.truncate(count);
  return axes;
}

void Space::addMatrixPlaces() {
  const Workload::Step &product = work.steps[work.product.value_or(0)];
  const unsigned rows = product.operands[swap ? 1 : 0], columns = product.operands[swap ? 0 : 1];
  const AxisMask inRows = work.steps[rows].axes, inColumns = work.steps[columns].axes;
  const AxisMask kept = product.axes & ~work.live;
  const bool piped = loop == MainLoop::Piped;
  columnStream = work.largestBelow(columns);
  const Stream *rowStream = work.largestBelow(rows);
  // A box can take from any axis without loss, so the piped loop tries them all.
  columnAxes = leading(work, work.byStride(kept & inColumns & ~inRows, columnStream),
                       piped ? INT64_MAX : 1024);
  SmallVector<unsigned> depth = work.byStride(product.folded & ~work.live, columnStream);
  int64_t terms = kTileRowBytes / work.steps[rows].stream.elementBytes;
  if (piped) {
    // A line holds one axis of the depth, or else any of them are shared out over the lines.
    for (auto [major, stream] : {std::pair(rowMajor, rowStream), {columnMajor, columnStream}})
      if (major == Major::Depth)
        llvm::erase_if(depth, [&](unsigned axis) { return stream->strides[axis] != 1; });
  } else {
    std::ranges::stable_sort(depth, std::greater(), [&](unsigned axis) {
      return std::pair(work.extents[axis] % 8 == 0, work.extents[axis]);
    });
    // Two values share a word unless that adds much padding.
    const bool pairs = !depth.empty() && narrowTypeOf(work.graph) &&
                       (work.extents[depth[0]] + 7) / 8 % 2 * 64 < work.extents[depth[0]];
    terms = pairs ? 16 : 8;
    // Taps go into the depth only where the channels do not fill it.
    if (!depth.empty() && (work.extents[depth[0]] % 8 == 0 || work.extents[depth[0]] > 32))
      depth.truncate(1);
    // Values that are unpacked from one element lie side by side in the other operand.
    for (unsigned axis : work.byStride(product.folded & ~work.live, columnStream))
      if (pairs && rowStream && columnStream && rowStream->strides[axis] == 0 &&
          columnStream->strides[axis] == 1 && llvm::is_contained({2, 4, 8}, work.extents[axis]) &&
          axis != depth.front())
        depth.insert(depth.begin(), axis);
  }
  chains = {
      {leading(work, work.byStride(kept & inRows & ~inColumns, rowStream), piped ? INT64_MAX : 512),
       64},
      {piped ? columnAxes : leading(work, columnAxes, 16), 8},
      {depth, terms}};
  for (unsigned axis : order) {
    if (has(work.prologue, axis))
      continue;
    const bool summed = has(product.folded, axis);
    if (llvm::is_contained(columnAxes, axis))
      places.emplace_back(axis, Slot::Wide);
    // Steps below the depth let a thread load its rows in vectors.
    if (!piped && summed && work.extents[axis] >= 32 && rowStream &&
        rowStream->strides[axis] == 1 &&
        (work.steps[rows].kind == Node::Kind::Load || rowStream->elementBytes == 1))
      places.emplace_back(axis, Slot::Inner);
    if (!summed && !has(work.live, axis))
      places.emplace_back(axis, Slot::Warp);
    if (!(piped && summed))
      places.emplace_back(axis, Slot::Outer);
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

/// Doubles the slot on the first of `axes` that has room, until the slots have grown by `size`.
void Space::fill(Point &point, ArrayRef<unsigned> axes, Slot slot, int64_t size) const {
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
}

/// The same, but first from the axes that this divides without a hole.
void Space::fillEvenly(Point &point, ArrayRef<unsigned> axes, Slot slot, int64_t size) const {
  for (; size > 1; size /= 2) {
    const auto *even =
        llvm::find_if(axes, [&](unsigned axis) { return remaining(point, axis, kSlots) % 2 == 0; });
    const auto *longest = std::ranges::max_element(
        axes, {}, [&](unsigned axis) { return remaining(point, axis, kSlots); });
    fill(point, even == axes.end() ? *longest : *even, slot, 2);
  }
}

/// Unrolls small axes, such as taps, phases and windows, up to `most` points in all. In the staged
/// loop, the other taps become passes.
void Space::unrollSmall(Point &point, int64_t most) const {
  const Slot slot = loop == MainLoop::Direct ? Slot::Inner : Slot::Outer;
  for (unsigned axis : order) {
    const int64_t left = remaining(point, axis, kSlots);
    if (work.extents[axis] > 7 || has(work.open, axis) ||
        !llvm::is_contained(places, Place(axis, slot)))
      continue;
    most /= left;
    if (most > 0)
      point.at(axis, slot) *= left;
    else if (loop == MainLoop::Staged && has(work.steps[work.product.value_or(0)].folded, axis))
      point.at(axis, Slot::Pass) = left;
  }
}

SmallVector<Point, 0> Space::seeds() const {
  Point blank;
  blank.sizes.resize(work.extents.size());
  for (auto [axis, sizes] : llvm::enumerate(blank.sizes)) {
    sizes.fill(1);
    if (loop != MainLoop::Direct && has(work.prologue, axis))
      blank.at(axis, Slot::Outer) = work.extents[axis];
  }
  SmallVector<Point, 0> points{blank};
  // Replaces each point by one for each choice.
  auto vary = [&](std::initializer_list<int64_t> choices,
                  function_ref<void(Point &, int64_t)> apply) {
    for (const Point &point : std::exchange(points, {}))
      for (int64_t choice : choices)
        apply(points.emplace_back(point), choice);
  };
  auto large = [&](ArrayRef<unsigned> axes) {
    return llvm::filter_to_vector(axes, [&](unsigned axis) { return work.extents[axis] > 7; });
  };
  const SmallVector<unsigned> kept = large(llvm::filter_to_vector(order, [&](unsigned axis) {
    return !work.product || has(work.steps[*work.product].axes, axis);
  }));
  if (loop == MainLoop::Direct) {
    vary({1, 9, 64, 256}, [&](Point &point, int64_t most) { unrollSmall(point, most); });
    vary({1, 4}, [&](Point &point, int64_t size) { fill(point, kept, Slot::Inner, size); });
    vary({0, 1}, [&](Point &point, int64_t shared) {
      // The axes that the largest input does not have get either the lanes or more registers.
      SmallVector<unsigned> axes = large(shared != 0 ? gridOrder : chains[0].axes);
      llvm::erase_if(axes, [&](unsigned axis) { return has(work.live, axis); });
      std::ranges::stable_partition(axes, [&](unsigned axis) {
        return has(work.scanned, axis) && work.extents[axis] > kMaxLoneScan;
      });
      fill(point, axes.empty() ? chains[0].axes : axes, Slot::Fixed, 32);
      fill(point, large(gridOrder), Slot::Inner, shared == 0 && work.product ? 8 : 1);
      fill(point, kept, Slot::Warp, work.product ? 4 : 8);
    });
    vary({1, 8}, [&](Point &point, int64_t size) {
      fill(point, kept, work.product ? Slot::Serial : Slot::Outer, size);
    });
    // A row that is reduced and then used again may fit the block's registers.
    const auto rows = llvm::filter_to_vector(
        order, [&](unsigned axis) { return has(work.stored & ~work.spreadable, axis); });
    vary({1, 2}, [&](Point &point, int64_t warps) {
      fill(point, rows, Slot::Warp, warps);
      fill(point, rows, Slot::Outer, warps > 1 ? 16 : 1);
    });
    if (work.sharesRows)
      vary({0, 1, 2}, [&](Point &point, int64_t warps) {
        point.clustered = warps > 0 ? 1 : 0;
        fill(point, rows, Slot::Warp, warps);
      });
  } else if (loop == MainLoop::Piped) {
    const ArrayRef<unsigned> rows = chains[0].axes;
    vary({0, 1, 2, 3}, [&](Point &point, int64_t shape) {
      // One warpgroup or two, with one instruction's rows or twice as many.
      const int64_t warpgroups = 1 + shape % 2, parts = 1 + shape / 2;
      point.at(rows.front(), Slot::Warp) = warpgroups;
      point.at(rows.front(), Slot::Outer) = parts;
      point.ahead = warpgroups == 1 && work.target.hasCopyEngine ? 1 : 0;
    });
    vary({1, 2, 4, 8, 12, 16, 24, 32},
         [&](Point &point, int64_t size) { point.at(columnAxes.front(), Slot::Wide) = size; });
    vary({0, 1}, [&](Point &point, int64_t evenly) {
      auto share = [&](ArrayRef<unsigned> axes, Slot slot, int64_t size) {
        (this->*(evenly != 0 ? &Space::fillEvenly : &Space::fill))(point, axes, slot, size);
      };
      const int64_t warpgroups = std::exchange(point.at(rows.front(), Slot::Warp), 1);
      const int64_t parts = std::exchange(point.at(rows.front(), Slot::Outer), 1);
      const int64_t wide = std::exchange(point.at(columnAxes.front(), Slot::Wide), 1);
      for (const Chain &chain : chains)
        share(chain.axes, Slot::Fixed, chain.size);
      share(rows, Slot::Warp, warpgroups);
      share(rows, Slot::Outer, parts);
      share(columnAxes, Slot::Wide, wide & -wide);
      point.at(columnAxes.front(), Slot::Wide) *= wide / (wide & -wide);
      trim(point);
    });
    if (work.target.hasCopyEngine)
      vary({0, 1}, [&](Point &point, int64_t clustered) { point.clustered = clustered; });
    if (mayStoreBoxes())
      vary({0, 1}, [&](Point &point, int64_t boxes) { point.boxes = boxes; });
  } else {
    for (const Chain &chain : chains)
      fill(points.front(), chain.axes, Slot::Fixed, chain.size);
    if (chains[2].axes.size() > 1)
      vary({1, 8},
           [&](Point &point, int64_t size) { fill(point, chains[2].axes, Slot::Inner, size); });
    vary({4, 8, 16, 32},
         [&](Point &point, int64_t size) { fill(point, columnAxes, Slot::Wide, size); });
    vary({1, 2}, [&](Point &point, int64_t size) { fill(point, kept, Slot::Outer, size); });
    vary({4, 9, 64}, [&](Point &point, int64_t most) { unrollSmall(point, most); });
  }
  if (mayPad())
    vary({0, 1, 2}, [&](Point &point, int64_t pack) { point.pack = pack; });
  if (maySplit())
    vary({0, 1}, [&](Point &point, int64_t split) { point.split = split; });
  // Each warp reads its columns from shared memory, so it should have many rows to use them on.
  if (loop != MainLoop::Direct && !work.target.instruction.readsShared)
    vary({1, 2, 4},
         [&](Point &point, int64_t size) { fill(point, chains[0].axes, Slot::Outer, size); });
  if (loop == MainLoop::Staged) {
    vary({0, 1}, [&](Point &point, int64_t ahead) {
      point.ahead = ahead;
      fill(point, ArrayRef(kept).drop_front(kept.size() > 1 ? 1 : 0), Slot::Pass,
           ahead != 0 ? 1 : 4);
    });
    vary({0, 1}, [&](Point &point, int64_t pack) {
      point.pack = isSplit(work.form) ? pack : 2 * pack;
      point.pairedRows = 1 - pack;
    });
    vary({0, 1}, [&](Point &point, int64_t relayout) {
      point.relayout = relayout * (work.crossings[1] ? 1 : work.crossings[2] ? 2 : 0);
    });
  }
  // Several choices come to the same where axes are few.
  DenseSet<uint64_t> seen;
  llvm::erase_if(points, [&](const Point &point) { return !seen.insert(point.hash()).second; });
  // A cut group starts with few partial states.
  const auto spread = llvm::filter_to_vector(order, [&](unsigned axis) {
    return has((work.spreadable & ~work.stored) | (loop == MainLoop::Direct ? work.summarised : 0),
               axis);
  });
  auto lengthen = [&](Point &point, int64_t size) { fill(point, spread, Slot::Serial, size); };
  if (loop == MainLoop::Piped && !spread.empty())
    vary({8, 32, 128}, lengthen);
  else if (!work.summaries.empty() && !spread.empty())
    vary({2, 8, 32}, lengthen);
  else if (loop == MainLoop::Staged && work.points(work.spreadable & ~work.stored) > kLongDepth)
    vary({4, 64}, lengthen);
  else
    vary({4}, lengthen);
  return points;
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

bool Space::mayPad() const {
  return loop == MainLoop::Piped && work.isPlain && work.rowAlignment < kTileRowBytes;
}

bool Space::maySplit() const {
  return loop == MainLoop::Piped && work.target.hasCopyEngine && isSplit(work.form);
}

bool Space::mayStoreBoxes() const {
  return loop == MainLoop::Piped && work.boxAxis && *work.boxAxis == columnAxes.front();
}

void Space::toggle(Point &point, std::mt19937 &random) const {
  if (work.sharesRows && random() % 2 == 0) {
    point.clustered ^= 1;
    return;
  }
  const unsigned choice =
      loop == MainLoop::Direct ? 0 : random() % (loop == MainLoop::Piped ? 6 : 5);
  if (choice == 0) {
    const size_t relayout = random() % work.crossings.size();
    point.relayout = work.crossings[relayout] ? static_cast<int64_t>(relayout) : 0;
  } else if (loop == MainLoop::Piped) {
    if (choice == 3 && mayPad())
      point.pack = static_cast<int64_t>(random() % 3);
    else if (choice == 2 && maySplit())
      point.split ^= 1;
    else if (choice == 4 && mayStoreBoxes())
      point.boxes ^= 1;
    else if (choice == 5 && work.target.hasCopyEngine)
      point.ahead ^= 1;
    else if (work.target.hasCopyEngine)
      point.clustered ^= 1;
  } else if (choice == 1) {
    point.pack = static_cast<int64_t>(random() % 3);
    if (point.pack == 1 && !isSplit(work.form))
      point.pack = 2;
  } else if (choice == 4) {
    // The instruction's fixed columns take one more bit, or give it back.
    const Slot from = point.pairedColumns != 0 ? Slot::Fixed : Slot::Wide;
    const Slot to = point.pairedColumns != 0 ? Slot::Wide : Slot::Fixed;
    const unsigned axis = chains[1].axes[random() % chains[1].axes.size()];
    if (point.at(axis, from) % 2 == 0) {
      point.at(axis, from) /= 2;
      point.at(axis, to) *= 2;
      point.pairedColumns ^= 1;
    }
  } else {
    (choice == 2 ? point.ahead : point.pairedRows) ^= 1;
  }
}

void Space::trim(Point &point) const {
  for (auto [axis, slot] : places)
    point.at(axis, slot) = std::min(point.at(axis, slot), kMaxSize);
  for (unsigned axis : order) {
    int64_t left = work.extents[axis];
    for (size_t slot = 0; slot < kSlots; ++slot)
      if (int64_t &size = point.sizes[axis][slot]; size > 1) {
        size = static_cast<Slot>(slot) == Slot::Fixed ? size : std::min(size, left);
        left = (left + size - 1) / size;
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
  }
  trim(point);
}

} // namespace fusec::tiling
