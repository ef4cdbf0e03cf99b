#include "Grouping/StreamParts.h"

#include "Fuse/IndexExpr.h"
#include "Loops/Target.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// About the rows of a block, and the shortest part that is worth one.
static constexpr int64_t kRows = 128, kMinLength = 512;
/// The most rows of all the parts' sums. It is the same for all folds, so they can share a loop.
static constexpr int64_t kMaxSummedRows = 64 << 10;

/// The number of parts, up to `most`, that leaves the fewest multiprocessors idle. A part has whole
/// steps of the first axis, or lies within one.
static int64_t chooseCount(int64_t first, int64_t total, int64_t tiles, int64_t multiprocessors,
                           int64_t most) {
  auto busyShare = [&](int64_t count) {
    return static_cast<double>(count * tiles) /
           static_cast<double>(llvm::alignTo(count * tiles, multiprocessors));
  };
  int64_t best = 1;
  for (int64_t count = 2; count <= std::min(most, 4 * multiprocessors); ++count)
    if (total % count == 0 && (first % count == 0 || count % first == 0) &&
        busyShare(count) > 1.05 * busyShare(best))
      best = count;
  return best;
}

std::optional<StreamParts> StreamParts::of(Operation *fold, ArrayRef<int64_t> axes, Value terms) {
  auto program = fold->getParentOfType<ProgramOp>();
  StreamParts parts;
  parts.symbols = program.getSignature().getDims().size();
  AffineExpr rest = getAffineConstantExpr(1, fold->getContext());
  for (int64_t axis : axes)
    if (const AffineExpr extent = typeOf(terms).getShape()[axis]; extent != 1) {
      rest = parts.folded.empty() ? rest : simplify(rest * extent);
      parts.folded.emplace_back(axis, extent);
      parts.stream = axis;
    }
  if (parts.folded.empty() || asConstant(rest).value_or(0) == 0)
    return std::nullopt;
  const AffineExpr first = parts.folded.front().second;
  const int64_t total = std::max<int64_t>(program.getUsual(first * rest), 1);
  const int64_t tiles =
      llvm::divideCeilSigned(static_cast<int64_t>(usualElementsOf(terms)) / total, kRows);
  const int64_t multiprocessors = Target::of(program.getArch()).multiprocessors;
  if (tiles == 0 || tiles >= multiprocessors)
    return std::nullopt;
  const int64_t most = std::min(total / kMinLength, kMaxSummedRows / kRows / tiles);
  parts.count = first;
  parts.length = rest;
  if (const std::optional<int64_t> known = asConstant(first)) {
    const int64_t count = chooseCount(*known, total, tiles, multiprocessors, most);
    parts.count = getAffineConstantExpr(count, fold->getContext());
    parts.length = getAffineConstantExpr(total / count, fold->getContext());
  }
  if (parts.count == 1 || program.getUsual(parts.count) > most)
    return std::nullopt;
  return parts;
}

std::pair<fuse::TensorType, AffineMap> StreamParts::viewOf(fuse::TensorType operand) const {
  MLIRContext *context = operand.getContext();
  SmallVector<AffineExpr> shape{count}, index;
  for (AffineExpr size : operand.getShape()) {
    index.push_back(getAffineDimExpr(shape.size(), context));
    shape.push_back(size);
  }
  for (int64_t axis : llvm::make_first_range(folded))
    shape[axis + 1] = axis == stream ? length : getAffineConstantExpr(1, context);
  AffineExpr place = getAffineDimExpr(0, context) * length + index[stream];
  for (auto [axis, extent] : llvm::reverse(folded)) {
    const AffineExpr own = axis == folded.front().first ? place : place % extent;
    index[axis] = operand.isUnit(axis) ? getAffineConstantExpr(0, context) : simplify(own, shape);
    place = place.floorDiv(extent);
  }
  return {fuse::TensorType::get(shape, operand.getElementType()),
          AffineMap::get(shape.size(), symbols, index, context)};
}

} // namespace fusec
