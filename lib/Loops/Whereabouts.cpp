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

/// The variable of which `atom` is a run of digits, and the weight of its lowest.
static std::pair<AffineDimExpr, int64_t> digitsOf(AffineExpr atom) {
  int64_t weight = 1;
  while (auto division = dyn_cast<AffineBinaryOpExpr>(atom)) {
    const std::optional<int64_t> divisor = asConstant(division.getRHS());
    if (!divisor || atom.getKind() == AffineExprKind::Add || atom.getKind() == AffineExprKind::Mul)
      return {AffineDimExpr(nullptr), 0};
    weight *= atom.getKind() == AffineExprKind::Mod ? 1 : *divisor;
    atom = division.getLHS();
  }
  return {dyn_cast<AffineDimExpr>(atom), weight};
}

std::optional<Whereabouts::Index> Whereabouts::solve(ArrayRef<AffineExpr> shape,
                                                     ArrayRef<AffineExpr> indices,
                                                     ArrayRef<AffineExpr> values) const {
  MLIRContext *context = indices.front().getContext();
  Index solution(shape.size(), getAffineConstantExpr(0, context));
  for (auto [index, value] : llvm::zip(indices, values)) {
    LinearForm form = LinearForm::of(simplify(index, shape));
    llvm::sort(form.terms, [](const auto &a, const auto &b) { return a.weight > b.weight; });
    AffineExpr rest = value;
    for (const LinearForm::Term &term : form.terms) {
      const auto [axis, weight] = digitsOf(term.atom);
      if (!axis || term.weight < 1)
        return std::nullopt;
      AffineExpr &own = solution[axis.getPosition()];
      own = own + rest.floorDiv(term.weight) * weight;
      rest = rest % term.weight;
    }
  }
  for (AffineExpr &one : solution)
    one = simplify(one, extents);
  return solution;
}

std::optional<Whereabouts::Index> Whereabouts::invert(ViewOp view, const Index &source) const {
  MLIRContext *context = view.getContext();
  const ArrayRef<AffineExpr> shape = view.getType().getShape(),
                             indices = view.getIndex().getResults();
  const TensorType whole = view.getSource().getType();
  if (view.getFill() || indices.empty() ||
      simplify(whole.getNumElements() - view.getType().getNumElements()) != 0)
    return std::nullopt;
  // A guess is right if it leads from the source of each element back to that element.
  const Whereabouts own(shape);
  auto isInverse = [&](const std::optional<Index> &guess) {
    return guess && llvm::all_of(llvm::enumerate(*guess), [&](auto one) {
             return one.value() == simplify(getAffineDimExpr(one.index(), context), shape);
           });
  };
  if (isInverse(own.solve(shape, indices, indices)))
    return solve(shape, indices, source);
  const AffineExpr position = linearize(indices, whole.getShape(), context);
  if (isInverse(own.solve(shape, position, position)))
    return solve(shape, position, linearize(source, whole.getShape(), context));
  return std::nullopt;
}

} // namespace fusec
