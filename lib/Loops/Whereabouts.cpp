#include "Loops/Whereabouts.h"

#include "Fuse/IndexExpr.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

std::optional<Whereabouts::Index> Whereabouts::find(Value value) {
  if (auto place = known.find(value); place != known.end())
    return place->second;
  std::optional<Index> index = derive(value);
  return known[value] = std::move(index);
}

std::optional<Whereabouts::Index> Whereabouts::derive(Value value) {
  if (auto view = value.getDefiningOp<ViewOp>()) {
    const std::optional<Index> source = find(view.getSource());
    return source ? invert(view, *source) : std::nullopt;
  }
  if (auto map = value.getDefiningOp<MapOp>())
    for (Value operand : map.getInputs())
      if (typeOf(operand).getShape() == typeOf(value).getShape())
        if (std::optional<Index> index = find(operand))
          return index;
  return std::nullopt;
}

std::optional<Whereabouts::Index> Whereabouts::invert(ViewOp view, const Index &source) const {
  MLIRContext *context = view.getContext();
  const ArrayRef<AffineExpr> shape = view.getType().getShape(),
                             indices = view.getIndex().getResults();
  const TensorType whole = view.getSource().getType();
  if (simplify(whole.getNumElements()) != simplify(view.getType().getNumElements()))
    return std::nullopt;
  Index index(shape.size(), getAffineConstantExpr(0, context));
  if (llvm::all_of(indices, [](AffineExpr one) { return isa<AffineDimExpr>(one) || one == 0; })) {
    for (auto [one, coordinate] : llvm::zip(indices, source))
      if (auto axis = dyn_cast<AffineDimExpr>(one))
        index[axis.getPosition()] = coordinate;
    return index;
  }
  LinearForm form = LinearForm::of(simplify(linearize(indices, whole.getShape(), context), shape));
  llvm::sort(form.terms, [](const auto &a, const auto &b) { return a.weight < b.weight; });
  const AffineExpr position = linearize(source, whole.getShape(), context);
  AffineExpr covered = getAffineConstantExpr(1, context);
  for (const LinearForm::Term &term : form.terms) {
    auto axis = dyn_cast<AffineDimExpr>(term.atom);
    if (!axis || covered != term.weight)
      return std::nullopt;
    const AffineExpr size = shape[axis.getPosition()], steps = position.floorDiv(term.weight);
    index[axis.getPosition()] =
        simplify(&term == &form.terms.back() ? steps : steps % size, extents);
    covered = simplify(covered * size);
  }
  return form.constant == 0 ? std::optional(index) : std::nullopt;
}

} // namespace fusec
