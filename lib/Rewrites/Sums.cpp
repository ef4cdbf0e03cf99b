// Sums are linear: sum(a x + b) is a sum(x) + sum(b), where `a` is the same for every term.
//
// Taking an offset out of a sum can cancel, so that happens only where it saves much: to reach a
// contraction or another sum, or to sum before a norm's statistics are known.

#include "Rewrites/Fold.h"
#include "Rewrites/Rules.h"

#include <cmath>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// The rounding errors of a longer sum would outweigh that of the mean which a norm takes from it.
constexpr double kMaxTermsBeforeNorm = 32;

Linearity linearityOf(const Level &level) { return level.map().getScalarFunction().linearity; }

bool addsOffset(const Level &level) {
  return linearityOf(level) == Linearity::Joint && level.map().getNumOperands() > 1;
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

/// Applies the maps of `levels` to `sum`, which is that over `axes` of what lies below them.
Value applyMaps(ArrayRef<Level> levels, Value sum, const Axes &axes, Rewriter &rewriter) {
  for (const Level &level : llvm::reverse(levels)) {
    MapOp map = level.map();
    rewriter.setLocation(map.getLoc());
    SmallVector<Value> operands;
    for (auto [number, operand] : llvm::enumerate(map.getInputs())) {
      if (number == level.operand)
        operands.push_back(sum);
      else if (addsOffset(level))
        operands.push_back(sumOffset(level.window, operand, axes, rewriter));
      else
        operands.push_back(rewriter.view(level.window.onto(operand).narrowed()));
    }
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
      moveScalesOut();
  }

private:
  bool takeFromStatistics() {
    size_t depth = fold.firstNormalised();
    if (depth == 0 || depth >= movable.size())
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
    if (depth >= movable.size() || !last.onlyMeasured)
      return false;
    std::string producer = nameOf(last.window.source).str();
    if (Value sum = sumOperandsFirst(last.window, movable[depth], !last.exclusive, rewriter))
      return finish(depth, sum,
                    "sums are linear: moved " + fold.name() + " into an operand of " +
                        (producer.empty() ? "a product" : producer));
    if (Value sum =
            last.exclusive ? mergeFolds("sum", last.window, movable[depth], rewriter) : Value())
      return finish(depth, sum,
                    "sums are associative: merged " + fold.name() + " with the sum before it");
    return false;
  }

  bool moveBeforeNorm() {
    size_t depth = fold.firstNormalised();
    return depth > 0 && depth < movable.size() &&
           rewriter.usualCount(countOf(fold.levels[depth].window, movable[depth])) <=
               kMaxTermsBeforeNorm &&
           finish(depth, sumAt(depth),
                  "sums are linear: took " + fold.name() + " first, and normalised after");
  }

  bool moveScalesOut() {
    size_t depth = 0;
    while (depth + 1 < movable.size() && movable[depth + 1] == fold.axes &&
           fold.levels[depth].exclusive && !addsOffset(fold.levels[depth]))
      ++depth;
    return depth > 0 &&
           finish(depth, sumAt(depth), "sums are linear: moved a scale out of " + fold.name());
  }

  Value sumAt(size_t depth) {
    return rewriter.reduce("sum", rewriter.view(fold.levels[depth].window), movable[depth]);
  }

  /// Replaces the reduction, given the sum over `movable[depth]` at that level.
  bool finish(size_t depth, Value sum, const std::string &note) {
    ArrayRef<Level> passed = ArrayRef(fold.levels).take_front(depth);
    sum = applyMaps(passed, sum, movable[depth], rewriter);
    rewriter.setLocation(fold.op.getLoc());
    // An empty sum is 0 whatever its coefficients are, and an empty norm's are NaN.
    AffineExpr count = countOf(fold.levels[0].window, movable[depth]);
    if (rangeOf(count, {}).low <= 0 && !llvm::all_of(passed, hasFiniteCoefficients)) {
      Exprs unit(typeOf(sum).getRank(), getAffineConstantExpr(1, sum.getContext()));
      sum = rewriter.map("where", {rewriter.iota(count, unit), sum, rewriter.constant(0, unit)});
    }
    sum = rewriter.reduce("sum", sum, fold.axes);
    rewriter.program().noteRewrite(note);
    rewriter.replaceOp(sum);
    return true;
  }

  static bool hasFiniteCoefficients(const Level &level) {
    return llvm::all_of(level.map()->getOpOperands(), [&](OpOperand &operand) {
      std::optional<double> number = constantOf(operand.get());
      return operand.getOperandNumber() == level.operand || (number && std::isnormal(*number));
    });
  }

  Fold fold;
  /// For each level that the sum can reach, the axes along which it can.
  SmallVector<Axes> movable;
  Rewriter &rewriter;
};

} // namespace

void moveSum(ReduceOp op, Rewriter &rewriter) { SumMover(op, rewriter).run(); }

} // namespace fusec::rewrites
