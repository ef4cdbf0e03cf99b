#include "Loops/ScanLayout.h"

#include "Fuse/IndexExpr.h"

#include <numeric>

using namespace mlir;

namespace fusec {

using namespace fuse;

static constexpr int64_t kWarp = 32, kMaxWarps = 16, kVectorBytes = 16, kMaxVector = 8;
static constexpr int64_t kTilesForLongParts = 1024;
/// The elements that a thread has in flight, and the most loads for them.
static constexpr int64_t kHeld = 16, kMaxLoads = 8;
/// So many lanes cover a cache line.
static constexpr int64_t kMinLanes = 8;
/// With that many elements each, so many threads keep the memory busy. With under half of them,
/// reading everything twice is faster.
static constexpr double kEnoughThreads = 1 << 17;

static int64_t powerAbove(int64_t count) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(std::clamp<int64_t>(count, 1, 1 << 30)));
}

ScanLayout::ScanLayout(ScanOp op) {
  auto program = op->getParentOfType<ProgramOp>();
  const ArrayRef<AffineExpr> shape = op.getType().getShape();
  length = shape[op.getAxis()];
  rows = vectors = getAffineConstantExpr(1, op.getContext());
  for (AffineExpr size : shape.take_front(op.getAxis()))
    rows = simplify(rows * size);
  const int64_t vector =
      std::min<int64_t>(kVectorBytes / op.getType().getElementBytes(), kMaxVector);
  for (AffineExpr size : llvm::reverse(shape.drop_front(op.getAxis() + 1))) {
    if (vectors == 1 && width == 1) {
      width = std::gcd(asConstant(size).value_or(1), vector);
      size = size.floorDiv(width);
    }
    vectors = simplify(vectors * size);
  }
  const double busy = spread(program, vector);
  const int64_t tiles = llvm::divideCeilSigned(program.getUsual(length), tile());
  if (2 * busy >= kEnoughThreads || tiles <= 4)
    return;
  looksBack = vectors == 1 && width == 1 && warps > 1 && op.getMonoid() == "sum";
  if (looksBack) {
    // A block waits once for those before it, so it takes more where enough blocks remain.
    const bool takesMore = program.getUsual(rows) * tiles >= kTilesForLongParts;
    warps = takesMore ? kMaxWarps : kMaxWarps / 2;
    turns *= takesMore ? 2 : 1;
    partLength = tile();
    return;
  }
  partLength = tile() * static_cast<int64_t>(std::ceil(static_cast<double>(tiles) *
                                                       std::max(busy, 1.0) / 4 / kEnoughThreads));
}

double ScanLayout::spread(ProgramOp program, int64_t vector) {
  const int64_t usual = program.getUsual(length), usualVectors = program.getUsual(vectors);
  const bool isAdjacent = vectors == 1 && width == 1;
  columnLanes = std::min(powerAbove(usualVectors), kWarp);
  steps = isAdjacent ? std::gcd(asConstant(length).value_or(1), vector)
                     : std::min(kHeld / width, kMaxLoads);
  const int64_t loads = llvm::divideCeilSigned(usual, steps);
  const int64_t mostTurns = isAdjacent ? std::min(kHeld / steps, kMaxLoads) : 1;
  lanes = std::min({std::max(powerAbove(llvm::divideCeilSigned(loads, mostTurns)), kMinLanes),
                    powerAbove(loads), kWarp / columnLanes});
  turns = std::clamp<int64_t>(llvm::divideCeilSigned(loads, lanes), 1, mostTurns);
  double busy = static_cast<double>(program.getUsual(rows)) * static_cast<double>(usualVectors) *
                static_cast<double>(lanes);
  for (warps = 1;
       columnLanes * lanes == kWarp && warps < kMaxWarps && busy < kEnoughThreads && tile() < usual;
       warps *= 2)
    busy *= 2;
  return busy;
}

AffineExpr ScanLayout::parts() const {
  return partLength > 0 ? simplify(length.ceilDiv(partLength))
                        : getAffineConstantExpr(1, length.getContext());
}

ScanLayout ScanLayout::ofTotals(ProgramOp program) const {
  ScanLayout totals = *this;
  totals.length = parts();
  totals.partLength = 0;
  totals.spread(program, 1);
  return totals;
}

} // namespace fusec
