// A monotone function takes its extremes at the extremes of its operand: max f(x) is f(max x) if f
// rises, f(min x) if it falls, and the larger of the two if which it does is not known.

#include "Rewrites/Fold.h"
#include "Rewrites/Rules.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// The map's trend in the operand that the level follows. `Scaled` remains if the sign is unknown.
Trend trendOf(const Level &level) {
  MapOp map = level.map();
  Trend trend = level.operand < 2 ? map.getScalarFunction().trend[level.operand] : Trend::Unknown;
  if (trend != Trend::Scaled && trend != Trend::Sloped)
    return trend;
  // A factor of zero or infinity makes NaN of elements that need not be the extreme one.
  std::optional<double> factor = constantOf(map.getOperand(1 - level.operand));
  bool isKnown = factor && std::isnormal(static_cast<float>(*factor));
  if (isKnown && *factor > 0)
    return Trend::Rising;
  if (trend == Trend::Sloped)
    return Trend::Unknown;
  return isKnown ? Trend::Falling : Trend::Scaled;
}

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
    if (Value merged =
            first.exclusive ? mergeFolds(monoid, first.window, fold.axes, rewriter) : Value()) {
      program.noteRewrite(monoid + " is associative: merged " + fold.name() + " with the " +
                          monoid + " before it");
      rewriter.replaceOp(merged);
      return;
    }
    depth = chooseDepth();
    if (depth == 0)
      return;
    SmallVector<StringRef> functions;
    for (const Level &level : llvm::reverse(ArrayRef(fold.levels).take_front(depth)))
      functions.push_back(level.map().getFunction());
    program.noteRewrite("monotone maps keep extremes: took " + fold.name() + " before " +
                        llvm::join(functions, ", "));
    rewriter.replaceOp(extremeAt(0, monoid == "max"));
  }

private:
  size_t chooseDepth() {
    double shrinkage = rewriter.usualCount(shapeOf(fold.levels[0].window.source)) /
                       rewriter.usualCount(shapeOf(fold.op.getResult(0)));
    if (!(shrinkage >= 2))
      return 0;
    // Keeping both extremes pays if it spares a computed tensor from waiting for its statistics.
    size_t normalised = fold.firstNormalised();
    if (normalised > 0 && shrinkage >= 4 && fold.levels[normalised].window.source.getDefiningOp())
      return normalised;
    size_t passed = 0;
    while (passed + 1 < fold.levels.size() && fold.levels[passed].exclusive &&
           trendOf(fold.levels[passed]) != Trend::Scaled)
      ++passed;
    return passed;
  }

  /// The maximum, or else the minimum, of the terms at a level.
  Value extremeAt(size_t number, bool largest) {
    if (Value known = extremes[largest].lookup(number))
      return known;
    const Level &level = fold.levels[number];
    Value result;
    if (number == depth) {
      result = reduce(level.window, largest);
    } else if (trendOf(level) == Trend::Scaled) {
      Value ends[] = {apply(level, extremeAt(number + 1, true)),
                      apply(level, extremeAt(number + 1, false))};
      result =
          rewriter.map(largest ? "maximum" : "minimum", ends, typeOf(ends[0]).getElementType());
    } else {
      result = apply(level, extremeAt(number + 1, largest == (trendOf(level) == Trend::Rising)));
    }
    return extremes[largest][number] = result;
  }

  Value reduce(Window window, bool largest) {
    StringRef monoid = largest ? "max" : "min";
    if (window.fill)
      window.fill = findMonoid(monoid)->identity[0];
    rewriter.setLocation(fold.op.getLoc());
    return rewriter.reduce(monoid, rewriter.view(window), fold.axes,
                           typeOf(window.source).getElementType());
  }

  Value apply(const Level &level, Value extreme) {
    MapOp map = level.map();
    rewriter.setLocation(map.getLoc());
    SmallVector<Value> operands;
    for (auto [number, operand] : llvm::enumerate(map.getInputs()))
      operands.push_back(
          number == level.operand ? extreme : rewriter.view(level.window.onto(operand).narrowed()));
    return rewriter.map(map.getFunction(), operands, map.getType().getElementType());
  }

  Fold fold;
  Rewriter &rewriter;
  size_t depth = 0;
  /// The minima and the maxima, by level.
  DenseMap<size_t, Value> extremes[2];
};

} // namespace

void moveExtremum(ReduceOp op, Rewriter &rewriter) { ExtremumMover(op, rewriter).run(); }

} // namespace fusec::rewrites
