// An infinity times terms of both signs sums to NaN, but times their sum it is infinite. Where a
// later step could tell, the sum s enters the product as two halves: s / 2 and s / 2 if its terms
// have one sign, and else 2 s and -s. A finite factor makes the same of both pairs.

#include "Rewrites/Fold.h"
#include "Rewrites/SummedProduct.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {

int64_t SummedProduct::halvesForInfinities() const {
  int64_t halves = 1;
  for (const Side &side : sides)
    if (side.isSummed && !side.alwaysPads)
      halves *= side.count ? 2 : 0;
  return halves;
}

void SummedProduct::keepInfinities(const SummedProduct &unsummed, double smallSize,
                                   Rewriter &rewriter) {
  const Type real = Float32Type::get(context());
  for (auto [number, side] : llvm::enumerate(sides)) {
    if (!side.isSummed || side.alwaysPads)
      continue;
    SummedProduct signs = unsummed;
    Side &counted = signs.sides[number];
    counted.source = rewriter.map("sign", counted.source, real);
    signs.sumSides(smallSize, rewriter);

    const unsigned rank = side.index.size();
    Exprs unit(rank + 1, getAffineConstantExpr(1, context())), pair = unit;
    pair.back() = getAffineConstantExpr(2, context());
    auto widened = [&](Value value) {
      Window window = Window::whole(value);
      window.extents.push_back(unit.back());
      return rewriter.view(window);
    };
    auto choose = [&](Value condition, double yes, double no) {
      return rewriter.map(
          "where", {condition, rewriter.constant(yes, rank + 1), rewriter.constant(no, rank + 1)});
    };
    const Value sum = widened(side.source);
    const Value balance = widened(counted.source), count = rewriter.iota(side.count, unit);
    const Value isMixed = rewriter.map(
        "lt", {rewriter.map("mul", {balance, balance}), rewriter.map("mul", {count, count})}, real);
    // An infinite sum is all in the first half, and its sign stands in for the second.
    const Value isFinite = rewriter.map("eq", {rewriter.infinityToNaN(sum), sum}, real);
    const Value finite = rewriter.map("where", {isFinite, sum, rewriter.map("sign", sum, real)});
    // Both are halved once more, so that neither overflows.
    side.source = rewriter.map("where", {rewriter.iota(getAffineDimExpr(rank, context()), pair),
                                         rewriter.map("mul", {finite, choose(isMixed, -0.5, 0.25)}),
                                         rewriter.map("mul", {sum, choose(isMixed, 1, 0.25)})});
    side.index.push_back(addVariable(pair.back(), Role::Contracted));
    side.isSummed = false;
    share *= 2;
  }
}

} // namespace fusec::rewrites
