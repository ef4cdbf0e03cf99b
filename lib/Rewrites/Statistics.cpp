// A norm and a mean after it need one pass over their input: the moments of the parts that the mean
// sums, which merge into the norm's.

#include "Rewrites/Fold.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {

/// A state has three numbers, which is no saving if it stands for fewer elements than this.
static constexpr double kMinStageTerms = 16;

/// The source's axes that `variable` runs through once, as it does after a `flatten`. None if it
/// takes in only a part of them.
static Axes axesSweptBy(const Window &window, unsigned variable) {
  Axes swept;
  Exprs coordinates, sizes;
  AffineExpr count = getAffineConstantExpr(1, window.context());
  for (auto [axis, coordinate, size] : llvm::enumerate(window.index, shapeOf(window.source))) {
    if (coordinate.isFunctionOfDim(variable)) {
      swept.push_back(axis);
      coordinates.push_back(coordinate);
      sizes.push_back(size);
      count = count * size;
    }
  }
  AffineExpr position = simplify(linearize(coordinates, sizes, window.context()), window.extents);
  bool isWhole = position == getAffineDimExpr(variable, window.context()) &&
                 simplify(count) == window.extents[variable];
  return isWhole ? swept : Axes();
}

Value sumFromMoments(const Window &window, ArrayRef<unsigned> axes, ReduceOp moments,
                     Rewriter &rewriter) {
  if (moments.getMonoid() != "moments" || moments.getInputs() != ValueRange(window.source) ||
      window.fill)
    return {};
  Axes first, second(moments.getAxes());
  for (unsigned variable : axes) {
    Axes swept = axesSweptBy(window, variable);
    if (swept.empty())
      return {};
    for (unsigned axis : swept) {
      if (!llvm::is_contained(second, axis))
        return {};
      first.push_back(axis);
      llvm::erase(second, axis);
    }
  }
  AffineExpr count = countOf(window, axes);
  Value mean = moments.getResult(1);
  if (!llvm::all_of(second, [&](unsigned axis) { return typeOf(window.source).isUnit(axis); })) {
    if (rewriter.usualCount(count) < kMinStageTerms)
      return {};
    Rewriter stages(moments);
    ValueRange parts = stages.reduceToState("moments", window.source, first);
    mean = parts[1];
    stages.replaceOp(stages.reduceToState("moments", parts, second));
  }
  Window means = window.onto(mean);
  for (unsigned variable : axes)
    means.extents[variable] = getAffineConstantExpr(1, window.context());
  return multiply(rewriter.view(means), count, rewriter);
}

} // namespace fusec::rewrites
