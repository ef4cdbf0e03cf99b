// A monotone function takes its extremes at the extremes of its operand: max f(x) is f(max x) if f
// rises, f(min x) if it falls, and the larger of the two if which it does is not known. A function
// that falls and then rises has its maximum, though not its minimum, at one of the two as well.

#include "Rewrites/Fold.h"
#include "Rewrites/Rules.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// The largest magnitude that an element can have, as far as monotone maps such as `tanh` limit it.
double limitOf(Value value, int depth = 4) {
  if (auto view = value.getDefiningOp<ViewOp>(); view && !view.getFill() && depth > 0)
    return limitOf(view.getSource(), depth - 1);
  auto map = value.getDefiningOp<MapOp>();
  if (!map || depth == 0 || map.getScalarFunction().trend[0] == Trend::Unknown ||
      map.getScalarFunction().trend[0] == Trend::Valley)
    return HUGE_VAL;
  SmallVector<double, 3> operands = {limitOf(map.getOperand(0), depth - 1)};
  for (Value other : map.getInputs().drop_front()) {
    std::optional<double> number = constantOf(other);
    if (!number)
      return HUGE_VAL;
    operands.push_back(*number);
  }
  const double first = std::abs(map.getScalarFunction().evaluate(operands.data()));
  operands[0] = -operands[0];
  const double second = std::abs(map.getScalarFunction().evaluate(operands.data()));
  return std::isfinite(first + second) ? std::max(first, second) : HUGE_VAL;
}

/// The map's trend in the operand that the level follows. `Scaled` if both ends must be looked at.
Trend trendOf(const Level &level) {
  MapOp map = level.map();
  Trend trend = level.operand < 2 ? map.getScalarFunction().trend[level.operand] : Trend::Unknown;
  if (map.getNumOperands() != 2 || trend == Trend::Unknown)
    return trend;
  // An infinite offset, or a factor of zero, makes NaN of the infinity at either end.
  std::optional<double> factor = constantOf(map.getOperand(1 - level.operand));
  if (map.getScalarFunction().linearity == Linearity::Joint)
    return std::isfinite(roundToF32(factor ? *factor : limitOf(map.getOperand(level.operand))))
               ? trend
               : Trend::Scaled;
  if (trend != Trend::Scaled && trend != Trend::Sloped)
    return trend;
  bool isKnown = factor && isNormalFloat(*factor);
  if (isKnown && *factor > 0)
    return Trend::Rising;
  // A divisor of zero makes NaN of a zero, which need not lie at an end.
  if (trend == Trend::Sloped || (!isKnown && map.getScalarFunction().linearity == Linearity::First))
    return Trend::Unknown;
  return isKnown ? Trend::Falling : Trend::Scaled;
}

bool scales(const Level &level) {
  return level.map().getScalarFunction().linearity == Linearity::Separate;
}

bool usesBothEnds(Trend trend) { return trend == Trend::Scaled || trend == Trend::Valley; }

class ExtremumMover {
public:
  ExtremumMover(ReduceOp op, Rewriter &rewriter)
      : fold(op,
             [&](const Level &level) {
               return trendOf(level) != Trend::Unknown &&
                      llvm::all_of(op.getAxes(),
                                   [&](int64_t axis) { return level.coefficientsIgnore(axis); });
             }),
        rewriter(rewriter) {}

  void run() {
    if (fold.axes.empty())
      return;
    ProgramOp program = rewriter.program();
    const Level &first = fold.levels[0];
    StringRef monoid = fold.op.getMonoid();
    if (Value merged = first.exclusive
                           ? mergeFolds(monoid, first.window, fold.axes,
                                        typeOf(first.window.source).getElementType(), rewriter)
                           : Value()) {
      program.noteRewrite(monoid + " is associative: merged " + fold.name() + " with the " +
                          monoid + " before it");
      rewriter.replaceOp(merged);
      return;
    }
    chooseDepth();
    if (depth == 0)
      return;
    SmallVector<StringRef> functions;
    for (const Level &level : llvm::reverse(ArrayRef(fold.levels).take_front(depth)))
      functions.push_back(level.map().getScalarFunction().name);
    program.noteRewrite(
        Twine(keepsBoth ? "extremes lie at the ends of a range" : "monotone maps keep extremes") +
        ": took " + fold.name() + " before " + llvm::join(functions, ", "));
    rewriter.replaceOp(extremeAt(0, monoid == "max"));
  }

private:
  /// Passes the maps that leave the fewest instructions.
  void chooseDepth() {
    const Window &terms = fold.levels[0].window;
    double results = rewriter.usualCount(shapeOf(fold.op.getResult(0)));
    double elements =
        std::min(rewriter.usualCount(shapeOf(terms.source)), rewriter.usualCount(terms.extents));
    bool needsMax = fold.op.getMonoid() == "max", needsMin = !needsMax;
    double saved = 0, best = 0;
    for (auto [number, level] : llvm::enumerate(ArrayRef(fold.levels).drop_back())) {
      Trend trend = trendOf(level);
      if (!level.exclusive || elements < 2 * results || (trend == Trend::Valley && needsMin))
        return;
      if (trend == Trend::Scaled && scales(level) && mayAbsorbInfinity(level.map(), fold.op))
        return;
      if (trend == Trend::Falling)
        std::swap(needsMax, needsMin);
      if (usesBothEnds(trend))
        needsMax = needsMin = true;
      bool both = needsMax && needsMin;
      saved += level.map().getScalarFunction().cost * (elements - (both ? 2 : 1) * results);
      double gain = saved - (both ? rewriter.usualCount(terms.extents) + results : 0);
      if (gain > best) {
        best = gain;
        depth = number + 1;
        keepsBoth = both;
      }
    }
  }

  /// The maximum, or else the minimum, of the terms at a level.
  Value extremeAt(size_t number, bool largest) {
    if (Value known = extremes[largest].lookup(number))
      return known;
    const Level &level = fold.levels[number];
    Value result;
    if (number == depth) {
      result = reduce(largest);
    } else if (usesBothEnds(trendOf(level))) {
      Value ends[] = {apply(level, extremeAt(number + 1, true)),
                      apply(level, extremeAt(number + 1, false))};
      result =
          rewriter.map(largest ? "maximum" : "minimum", ends, typeOf(ends[0]).getElementType());
    } else {
      result = apply(level, extremeAt(number + 1, largest == (trendOf(level) == Trend::Rising)));
    }
    return extremes[largest][number] = result;
  }

  /// Two reductions would each compute the terms, so one finds both extremes.
  Value reduce(bool largest) {
    Window window = fold.levels[depth].window;
    StringRef monoid = keepsBoth ? "extremes" : largest ? "max" : "min";
    rewriter.setLocation(fold.op.getLoc());
    SmallVector<Value> inputs;
    for (double identity : findMonoid(monoid)->identity) {
      if (window.fill)
        window.fill = identity;
      if (window.fill || inputs.empty())
        inputs.push_back(rewriter.view(window));
    }
    ValueRange state =
        rewriter.reduceToState(monoid, inputs, fold.axes, typeOf(window.source).getElementType());
    if (keepsBoth)
      extremes[!largest][depth] = state[largest];
    return state[keepsBoth && !largest];
  }

  /// An infinite factor makes NaN of a zero, which need not lie at an end, so it becomes NaN
  /// itself.
  Value coefficient(const Level &level, Value operand) {
    Value value = rewriter.view(level.window.onto(operand).narrowed());
    return scales(level) ? rewriter.infinityToNaN(value) : value;
  }

  Value apply(const Level &level, Value extreme) {
    MapOp map = level.map();
    rewriter.setLocation(map.getLoc());
    SmallVector<Value> operands;
    for (auto [number, operand] : llvm::enumerate(map.getInputs()))
      operands.push_back(number == level.operand ? extreme : coefficient(level, operand));
    return rewriter.map(map.getFunction(), operands, map.getType().getElementType());
  }

  Fold fold;
  Rewriter &rewriter;
  size_t depth = 0;
  bool keepsBoth = false;
  /// The minima and the maxima, by level.
  DenseMap<size_t, Value> extremes[2];
};

} // namespace

void moveExtremum(ReduceOp op, Rewriter &rewriter) { ExtremumMover(op, rewriter).run(); }

} // namespace fusec::rewrites
