#include "Loops/ScatterLayout.h"

#include "Fuse/IndexExpr.h"

#include <numeric>

using namespace mlir;

namespace fusec {

using namespace fuse;

static constexpr int64_t kWarp = 32, kVectorBytes = 16, kMaxWidth = 8, kShortRow = 4;
/// The items of a run, for each sharer.
static constexpr int64_t kRun = 32;
/// The most that a sharer may have to fold one by one: terms, and results of runs.
static constexpr int64_t kMaxTerms = 4 * kRun, kMaxRuns = 512;
/// An open number of terms is taken to reach this.
static constexpr int64_t kManyTerms = 1 << 24;
static constexpr int64_t kMaxRanked = 1024;

ScatterLayout::ScatterLayout(ScatterOp op) {
  auto program = op->getParentOfType<ProgramOp>();
  kind = op.getDistinct()           ? Slots::Distinct
         : op.getMonoid() == "last" ? Slots::Last
         : op.getKeys().size() == 2 ? Slots::Firsts
                                    : Slots::Places;
  slots = kind == Slots::Places ? op.countPlaces() : op.countTerms();

  const ArrayRef<AffineExpr> row = op.getTerms().getType().getShape().drop_front();
  vectors = getAffineConstantExpr(1, op.getContext());
  if (!row.empty()) {
    const AffineExpr position =
        simplify(linearize(op.getIndex().getResults(), op.getType().getShape(), op.getContext()),
                 op.getPlacedShape());
    isAdjacent =
        LinearForm::of(position).weightOf(getAffineDimExpr(row.size(), op.getContext())) == 1;
    const int64_t bytes =
        std::min(op.getType().getElementBytes(), op.getTerms().getType().getElementBytes());
    const int64_t last = asConstant(row.back()).value_or(1);
    width =
        last <= kShortRow
            ? std::max<int64_t>(last, 1)
            : std::gcd(last, isAdjacent ? std::min(kVectorBytes / bytes, kMaxWidth) : kShortRow);
    for (AffineExpr size : row.drop_back())
      vectors = vectors * size;
    vectors = simplify(vectors * row.back().floorDiv(width));
  }
  const int64_t usualVectors = program.getUsual(vectors), usualSlots = program.getUsual(slots);
  // Without enough slots to fill a block, its threads lie along the row whatever its stride.
  while (lanes < usualVectors && lanes < kThreads &&
         ((isAdjacent && lanes < kWarp) || usualSlots <= kThreads / 2 / lanes))
    lanes *= 2;
  if (kind == Slots::Distinct || kind == Slots::Last)
    return;

  const int64_t terms = program.getUsual(op.countTerms());
  const int64_t degree = terms / std::max<int64_t>(program.getUsual(op.countPlaces()), 1);
  unroll = degree < 4 ? 2 : 4;
  while (lanes * sharers < kWarp && 2 * sharers * unroll <= degree)
    sharers *= 2;
  run = kRun * sharers;
  for (int64_t left = asConstant(op.countTerms()) ? terms : std::max(terms, kManyTerms);
       left > (levels == 0 ? kMaxTerms : kMaxRuns) * sharers; left /= run)
    ++levels;
}

SortLayout::SortLayout(SortOp op) {
  if (rangeOf(op.countKeys(), {}).high <= kMaxRanked)
    return;
  constexpr int64_t kIntRange = int64_t{1} << 31;
  const AffineExpr places = op.countPlaces();
  passes.push_back(getAffineConstantExpr(1, op.getContext()));
  // The remainder shows the launcher that a grid does not grow with the places.
  for (int64_t sorted = kDigits; sorted < std::min(rangeOf(places, {}).high, kIntRange);
       sorted *= kDigits)
    passes.push_back(asConstant(places)
                         ? passes.front()
                         : simplify((places + (kIntRange - sorted - 1)).floorDiv(kIntRange) % 2));
}

} // namespace fusec
