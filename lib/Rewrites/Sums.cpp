// Sums are linear: sum(a x + b) is a sum(x) + sum(b), where `a` is the same for every term.
//
// The parts may cancel or overflow where the whole does not, so they are computed in float64. That
// pays only where it saves much: to reach a contraction or another sum, to sum before a norm's
// statistics are known, or to divide once.

#include "Rewrites/Fold.h"
#include "Rewrites/Rules.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

Linearity linearityOf(const Level &level) { return level.map().getScalarFunction().linearity; }

bool addsOffset(const Level &level) {
  return linearityOf(level) == Linearity::Joint && level.map().getNumOperands() > 1;
}

/// Whether the map multiplies or divides by what may be infinite or zero.
bool scalesByTensor(const Level &level) {
  return linearityOf(level) != Linearity::Joint &&
         !constantOf(level.map().getOperand(1 - level.operand));
}

/// Those of `axes` along which the map's scale, if it has one, stays the same.
Axes axesAfter(const Level &level, Axes axes) {
  if (!addsOffset(level))
    llvm::erase_if(axes, [&](unsigned axis) { return !level.coefficientsIgnore(axis); });
  return axes;
}

/// The sum over `axes` of an operand that broadcasts to the source of `window`.
Value sumOffset(const Window &window, Value offset, const Axes &axes, Rewriter &rewriter) {
  Window own = window.onto(offset).narrowed();
  Value sum = rewriter.reduce("sum", rewriter.view(own), axes);

  // Where the offset is broadcast into padding, it counts once for each term that is not padding.
  Exprs border(window.index.size(), getAffineConstantExpr(1, window.context()));
  Window inside = window;
  llvm::fill(inside.index, getAffineConstantExpr(0, window.context()));
  for (unsigned axis : window.guardedAxes()) {
    if (typeOf(offset).isUnit(axis)) {
      border[axis] = shapeOf(window.source)[axis];
      inside.index[axis] = window.index[axis];
    }
  }
  inside.source = rewriter.constant(1, border);
  if (!inside.guardedAxes().empty())
    sum =
        rewriter.map("mul", {sum, rewriter.reduce("sum", rewriter.view(inside.narrowed()), axes)});

  Axes repeated = axes;
  llvm::erase_if(repeated, [&](unsigned axis) { return own.uses(axis) || inside.uses(axis); });
  return multiply(sum, countOf(window, repeated), rewriter);
}

/// What a map multiplies each term by. An infinity becomes NaN, as it would in a sum of both signs.
Value factorOf(const Level &level, Rewriter &rewriter) {
  Value factor =
      rewriter.view(level.window.onto(level.map().getOperand(1 - level.operand)).narrowed());
  if (linearityOf(level) == Linearity::First)
    factor = rewriter.map("div", {rewriter.constant(1, typeOf(factor).getRank()), factor});
  return rewriter.map("infinity_to_nan", factor);
}

/// Applies the maps of `levels` to `sum`, which is that over `axes` of what lies below them.
Value applyMaps(ArrayRef<Level> levels, Value sum, const Axes &axes, Rewriter &rewriter) {
  for (const Level &level : llvm::reverse(levels)) {
    MapOp map = level.map();
    rewriter.setLocation(map.getLoc());
    if (linearityOf(level) != Linearity::Joint) {
      sum = rewriter.map("mul", {sum, factorOf(level, rewriter)});
      continue;
    }
    SmallVector<Value> operands;
    for (auto [number, operand] : llvm::enumerate(map.getInputs()))
      operands.push_back(
          number == level.operand ? sum : sumOffset(level.window, operand, axes, rewriter));
    sum = rewriter.map(map.getFunction(), operands);
  }
  return sum;
}

class SumMover {
public:
  SumMover(ReduceOp op, Rewriter &rewriter)
      : fold(op,
             [](const Level &level) {
               return linearityOf(level) != Linearity::None &&
                      (linearityOf(level) != Linearity::First || level.operand == 0);
             }),
        rewriter(rewriter) {
    rewriter.setElement(ElementType::F64);
    // With padding, a part of the window might hold nothing else.
    movable.push_back(fold.axes);
    for (const Level &level : ArrayRef(fold.levels).drop_back()) {
      Axes axes = axesAfter(level, movable.back());
      if (axes.empty() || (level.window.fill && axes != fold.axes))
        break;
      movable.push_back(axes);
    }
  }

  void run() {
    if (!fold.axes.empty() && !takeFromStatistics() && !moveIntoProducer() && !moveBeforeNorm())
      moveDivisionOut();
  }

private:
  /// Whether the sum can reach that level. An infinite factor on the way becomes NaN, so no later
  /// step may be able to make a number of it.
  bool reaches(size_t depth) const {
    return depth < movable.size() &&
           !(llvm::any_of(ArrayRef(fold.levels).take_front(depth), scalesByTensor) &&
             mayAbsorbInfinity(fold.op->getResult(0)));
  }

  bool takeFromStatistics() {
    size_t depth = fold.firstNormalised();
    if (depth == 0 || !reaches(depth))
      return false;
    const Level &above = fold.levels[depth - 1];
    Window window = above.window;
    window.source = above.map().getOperand(above.operand);
    Value sum = sumFromMoments(window, movable[depth], fold.levels[depth].statistic, rewriter);
    return sum && finish(depth, sum,
                         "moments merge: took " + fold.name() +
                             " from a first stage of the statistics, and normalised after");
  }

  bool moveIntoProducer() {
    size_t depth = fold.levels.size() - 1;
    const Level &last = fold.levels.back();
    if (!last.exclusive || !reaches(depth))
      return false;
    const bool keepsInfinities = mayAbsorbInfinity(fold.op.getResult(0));
    std::string producer = nameOf(last.window.source).str();
    if (Value sum = sumOperandsFirst(last.window, movable[depth], keepsInfinities, rewriter))
      return finish(depth, sum,
                    "sums are linear: moved " + fold.name() + " into an operand of " +
                        (producer.empty() ? "a product" : producer));
    // With no map between them, two sums stay as narrow as they were.
    const Type element = depth == 0 ? registerTypeOf(fold.op.getResult(0)) : Type();
    if (Value sum = mergeFolds("sum", last.window, movable[depth], element, rewriter))
      return finish(depth, sum,
                    "sums are associative: merged " + fold.name() + " with the sum before it");
    return false;
  }

  /// Other users of a passed map, such as another norm's statistics, would see it rounded.
  bool moveBeforeNorm() {
    size_t depth = fold.firstNormalised();
    // Distances from a maximum cannot cancel, and its own pass can sum them.
    if (ReduceOp statistic = fold.levels[depth].statistic; depth == 1 &&
                                                           statistic.getMonoid() == "logsumexp" &&
                                                           statistic.getAxes() == fold.op.getAxes())
      return false;
    return depth > 0 && reaches(depth) && fold.levels[depth - 1].exclusive &&
           finish(depth, sumAt(depth),
                  "sums are linear: took " + fold.name() + " first, and normalised after");
  }

  /// A product with a scale is no dearer where it is, since it fuses into the sum.
  bool moveDivisionOut() {
    size_t depth = 0;
    while (depth + 1 < movable.size() && movable[depth + 1] == fold.axes &&
           fold.levels[depth].exclusive && !addsOffset(fold.levels[depth]))
      ++depth;
    auto dividesByTensor = [](const Level &level) {
      return linearityOf(level) == Linearity::First && scalesByTensor(level);
    };
    return llvm::any_of(ArrayRef(fold.levels).take_front(depth), dividesByTensor) &&
           reaches(depth) &&
           finish(depth, sumAt(depth), "sums are linear: moved a division out of " + fold.name());
  }

  Value sumAt(size_t depth) {
    return rewriter.reduce("sum", rewriter.view(fold.levels[depth].window), movable[depth]);
  }

  /// Replaces the reduction, given the sum over `movable[depth]` at that level.
  bool finish(size_t depth, Value sum, const std::string &note) {
    sum = applyMaps(ArrayRef(fold.levels).take_front(depth), sum, movable[depth], rewriter);
    rewriter.setLocation(fold.op.getLoc());
    // An empty sum is 0 whatever its factors are, and an empty norm's are NaN.
    AffineExpr count = countOf(fold.levels[0].window, movable[depth]);
    if (rangeOf(count, {}).low <= 0 && isWide(sum)) {
      Exprs unit(typeOf(sum).getRank(), getAffineConstantExpr(1, sum.getContext()));
      sum = rewriter.map("where", {rewriter.iota(count, unit), sum, rewriter.constant(0, unit)});
    }
    sum = rewriter.reduce("sum", sum, fold.axes);
    rewriter.program().noteRewrite(note);
    rewriter.replaceOp(sum);
    return true;
  }

  Fold fold;
  /// For each level that the sum can reach, the axes along which it can.
  SmallVector<Axes> movable;
  Rewriter &rewriter;
};

} // namespace

void moveSum(ReduceOp op, Rewriter &rewriter) { SumMover(op, rewriter).run(); }

} // namespace fusec::rewrites
