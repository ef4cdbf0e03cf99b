// A norm and a mean after it need one pass over their input: the moments of the parts that the mean
// sums, which merge into the norm's.

#include "Rewrites/Fold.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {

/// A state has three numbers, which is no saving if it stands for fewer elements than this.
static constexpr double kMinStageTerms = 16;

Value sumFromMoments(const Window &window, ArrayRef<unsigned> axes, ReduceOp moments,
                     Rewriter &rewriter) {
  if (moments.getMonoid() != "moments" || moments.getInputs() != ValueRange(window.source) ||
      window.fill)
    return {};
  Axes first, second(moments.getAxes());
  for (unsigned variable : axes) {
    AffineExpr position = getAffineDimExpr(variable, window.context());
    unsigned axis = llvm::find(window.index, position) - window.index.begin();
    auto usesIt = [&](AffineExpr expr) { return expr.isFunctionOfDim(variable); };
    if (!llvm::is_contained(second, axis) || llvm::count_if(window.index, usesIt) != 1 ||
        window.extents[variable] != shapeOf(window.source)[axis])
      return {};
    first.push_back(axis);
    llvm::erase(second, axis);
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
