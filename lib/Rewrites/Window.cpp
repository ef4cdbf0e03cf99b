#include "Rewrites/Window.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// Stacked reshapes and transposes would otherwise give indices of exponential size.
constexpr int kMaxIndexNodes = 96;
/// Bounds a search through views, so that compile time stays linear in the program.
constexpr int kMaxStackedViews = 48;

bool isSmall(AffineExpr expr) {
  int nodes = 0;
  expr.walk([&](AffineExpr) { ++nodes; });
  return nodes <= kMaxIndexNodes;
}

/// Whether `expr` never falls as `variable` rises.
bool risesWith(AffineExpr expr, unsigned variable) {
  return llvm::all_of(LinearForm::of(expr).terms, [&](const LinearForm::Term &term) {
    if (!term.atom.isFunctionOfDim(variable))
      return true;
    auto quotient = dyn_cast<AffineBinaryOpExpr>(term.atom);
    return term.weight > 0 && (!quotient || (quotient.getKind() == AffineExprKind::FloorDiv &&
                                             risesWith(quotient.getLHS(), variable)));
  });
}

Axes axesThatLeave(const Exprs &index, const Exprs &extents, ArrayRef<AffineExpr> bounds) {
  Axes axes;
  for (auto [axis, coordinate, size] : llvm::enumerate(index, bounds))
    if (!isWithin(coordinate, size, extents))
      axes.push_back(axis);
  return axes;
}

/// Whether `reached`, where it steps off `inner` along `axis`, also steps off the source of
/// `inner`.
bool passesBoundOn(AffineExpr reached, const Exprs &extents, const Window &inner, unsigned axis,
                   const Axes &guarded) {
  AffineExpr variable = getAffineDimExpr(axis, inner.context());
  bool leavesLow = rangeOf(reached, extents).low < 0;
  bool leavesHigh = !isBelow(reached, inner.extents[axis], extents);
  for (auto [coordinate, size] : llvm::zip(inner.index, shapeOf(inner.source))) {
    auto isOtherGuard = [&](unsigned other) {
      return other != axis && coordinate.isFunctionOfDim(other);
    };
    if (!risesWith(coordinate, axis) || llvm::any_of(guarded, isOtherGuard))
      continue;
    auto at = [&](AffineExpr position) {
      return simplify(coordinate.replace(variable, position), inner.extents);
    };
    AffineExpr before = at(getAffineConstantExpr(-1, inner.context()));
    AffineExpr beyond = simplify(at(inner.extents[axis]) - size, inner.extents);
    if ((!leavesLow || rangeOf(before, inner.extents).high < 0) &&
        (!leavesHigh || rangeOf(beyond, inner.extents).low >= 0))
      return true;
  }
  return false;
}

} // namespace

Exprs variables(unsigned count, MLIRContext *context) {
  return Exprs(AffineMap::getMultiDimIdentityMap(count, context).getResults());
}

bool usesAny(AffineExpr expr, ArrayRef<unsigned> set) {
  return llvm::any_of(set, [&](unsigned variable) { return expr.isFunctionOfDim(variable); });
}

bool isDivided(AffineExpr expr, unsigned variable) {
  return llvm::any_of(LinearForm::of(expr).terms, [&](const LinearForm::Term &term) {
    return !isa<AffineDimExpr>(term.atom) && term.atom.isFunctionOfDim(variable);
  });
}

Value storageOf(Value value) {
  for (int depth = 0; depth < kMaxStackedViews && value.getDefiningOp<ViewOp>(); ++depth)
    value = value.getDefiningOp<ViewOp>().getSource();
  return value;
}

Window Window::whole(Value source) {
  return {source, Exprs(shapeOf(source)), variables(shapeOf(source).size(), source.getContext())};
}

Window Window::of(ViewOp view) {
  Window window{view.getSource(), Exprs(shapeOf(view)), Exprs(view.getIndex().getResults())};
  if (std::optional<APFloat> fill = view.getFill())
    window.fill = fill->convertToDouble();
  return window;
}

bool Window::uses(unsigned variable) const {
  return llvm::any_of(index, [&](AffineExpr expr) { return expr.isFunctionOfDim(variable); });
}

bool Window::isWhole() const {
  if (ArrayRef(extents) != shapeOf(source) || !guardedAxes().empty())
    return false;
  auto position = [&](ArrayRef<AffineExpr> coordinates) {
    return simplify(linearize(coordinates, extents, context()), extents);
  };
  return position(index) == position(variables(extents.size(), context()));
}

Axes Window::guardedAxes() const {
  return fill ? axesThatLeave(index, extents, shapeOf(source)) : Axes();
}

Window Window::simplified() const {
  Window result = *this;
  for (AffineExpr &coordinate : result.index)
    coordinate = simplify(coordinate, extents);
  if (result.guardedAxes().empty())
    result.fill.reset();
  return result;
}

Window Window::narrowed() const {
  Window result = *this;
  for (auto [variable, extent] : llvm::enumerate(result.extents))
    if (!uses(variable))
      extent = getAffineConstantExpr(1, context());
  return result;
}

Window Window::onto(Value operand) const {
  Window result = *this;
  result.source = operand;
  for (auto [coordinate, size] : llvm::zip_equal(result.index, shapeOf(operand)))
    if (size == 1)
      coordinate = getAffineConstantExpr(0, context());
  return result.simplified();
}

std::optional<Window> Window::reindexed(const Exprs &outerExtents, const Exprs &outerIndex,
                                        std::optional<double> outerFill) const {
  Window result{source, outerExtents, {}, fill};
  Axes guarded = outerFill ? axesThatLeave(outerIndex, outerExtents, extents) : Axes();
  if (!guarded.empty()) {
    auto isPassedOn = [&](unsigned axis) {
      return passesBoundOn(outerIndex[axis], outerExtents, *this, axis, guarded);
    };
    if ((fill != outerFill && !guardedAxes().empty()) || !llvm::all_of(guarded, isPassedOn))
      return std::nullopt;
    result.fill = outerFill;
  }
  for (AffineExpr coordinate : index)
    result.index.push_back(coordinate.replaceDims(outerIndex));
  result = result.simplified();
  return llvm::all_of(result.index, isSmall) ? std::optional(result) : std::nullopt;
}

std::optional<Window> Window::throughView() const {
  auto view = source.getDefiningOp<ViewOp>();
  return view ? of(view).reindexed(extents, index, fill) : std::nullopt;
}

bool Window::alwaysMeetsSource(ArrayRef<unsigned> axes) const {
  // Each guarded index has to be swept by a variable of its own, in steps that cannot skip it.
  auto sweeps = [&](unsigned variable, unsigned axis) {
    AffineExpr offset = getAffineDimExpr(variable, context()), size = shapeOf(source)[axis];
    int64_t step = LinearForm::of(index[axis]).weightOf(offset);
    AffineExpr first = simplify(index[axis] - offset * step, extents);
    AffineExpr last = simplify(first + (extents[variable] - 1) * step, extents);
    auto usesIt = [&](AffineExpr expr) { return expr.isFunctionOfDim(variable); };
    return step > 0 && step <= rangeOf(size, {}).low && !usesIt(first) &&
           llvm::count_if(index, usesIt) == 1 && isBelow(first, size, extents) &&
           rangeOf(last, extents).low >= 0;
  };
  return llvm::all_of(guardedAxes(), [&](unsigned axis) {
    return llvm::any_of(axes, [&](unsigned variable) { return sweeps(variable, axis); });
  });
}

} // namespace fusec::rewrites
