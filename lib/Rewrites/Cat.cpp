#include "Rewrites/Cat.h"

#include "Fuse/ScatterOps.h"
#include "Rewrites/Rules.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {

/// The axis, and the place on it from which `op` takes its first choice, if that goes on to `end`.
static std::optional<std::pair<unsigned, int64_t>> lastPartOf(MapOp op, ArrayRef<AffineExpr> end) {
  auto mask =
      op && op.getFunction() == "where" ? op.getOperand(0).getDefiningOp<ViewOp>() : nullptr;
  if (!mask || Window::of(mask).fill != 0.0 || constantOf(mask.getSource()) != 1.0 ||
      mask.getIndex().getNumResults() != 1)
    return std::nullopt;
  const LinearForm form = LinearForm::of(mask.getIndex().getResult(0));
  auto axis = form.terms.size() == 1 ? dyn_cast<AffineDimExpr>(form.terms.front().atom) : nullptr;
  const std::optional<int64_t> size = asConstant(shapeOf(mask.getSource()).front());
  if (!axis || form.terms.front().weight != 1 || form.constant >= 0 || size.value_or(0) == 0 ||
      end[axis.getPosition()] != *size - form.constant ||
      shapeOf(mask)[axis.getPosition()] != shapeOf(op)[axis.getPosition()])
    return std::nullopt;
  return std::pair(axis.getPosition(), -form.constant);
}

std::optional<Cat> Cat::of(MapOp op) {
  Cat cat;
  Exprs end(shapeOf(op));
  auto add = [&](Value source, int64_t offset) {
    Window window{source, end, variables(end.size(), op.getContext())};
    window.extents[cat.axis] = end[cat.axis] - offset;
    window.index[cat.axis] = window.index[cat.axis] + offset;
    for (window = window.onto(source); std::optional<Window> deeper = window.throughView();)
      window = *deeper;
    cat.parts.insert(cat.parts.begin(), {offset, window});
    end[cat.axis] = getAffineConstantExpr(offset, op.getContext());
  };
  Value rest = op;
  while (const auto last = lastPartOf(rest.getDefiningOp<MapOp>(), end)) {
    if (!cat.parts.empty() && last->first != cat.axis)
      break;
    cat.axis = last->first;
    add(rest.getDefiningOp()->getOperand(1), last->second);
    rest = rest.getDefiningOp()->getOperand(2);
  }
  if (cat.parts.empty())
    return std::nullopt;
  add(rest, 0);
  return cat;
}

void padBeforeScan(MapOp op, Rewriter &rewriter) {
  const std::optional<Cat> cat = Cat::of(op);
  if (!cat || cat->parts.size() != 2)
    return;
  const auto &[offset, window] = cat->parts.back();
  auto scan = window.source.getDefiningOp<ScanOp>();
  if (!scan || !window.isWhole() || !scan->hasOneUse() || scan.getAxis() != cat->axis ||
      scan.getReversed() || scan.getWeights() || shapeOf(scan.getTerms()) != shapeOf(scan) ||
      scan.getType().getElementType() != op.getType().getElementType())
    return;
  const double identity = findMonoid(scan.getMonoid())->identity.front();
  const std::optional<double> start = constantOf(cat->parts.front().window.source);
  if (scan.getMonoid() == "logsumexp" || start != identity || std::signbit(*start) ||
      cat->parts.front().window.fill)
    return;
  Window padded = Window::whole(scan.getTerms());
  padded.extents = Exprs(shapeOf(op));
  padded.index[cat->axis] = padded.index[cat->axis] - offset;
  padded.fill = identity;
  const Value terms = rewriter.view(padded);
  OpBuilder builder(op);
  rewriter.replaceOp(ScanOp::create(builder, scan.getLoc(), op.getType(), scan.getMonoid(), terms,
                                    Value(), scan.getAxis(), false)
                         .getResult());
}

} // namespace fusec::rewrites
