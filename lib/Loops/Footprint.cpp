#include "Loops/Footprint.h"

using namespace mlir;

namespace fusec {

using fuse::LinearForm;

/// How far one step of `atom` moves each index.
static SmallVector<int64_t> stepsOf(ArrayRef<LinearForm> forms, AffineExpr atom) {
  return llvm::map_to_vector(forms, [&](const LinearForm &form) { return form.weightOf(atom); });
}

/// The `m` with `steps == m * unit`, or 0.
static int64_t multipleOf(ArrayRef<int64_t> steps, ArrayRef<int64_t> unit) {
  const auto *lead = llvm::find_if(unit, [](int64_t step) { return step != 0; });
  if (lead == unit.end())
    return 0;
  int64_t multiple = steps[lead - unit.begin()] / *lead;
  for (auto [step, base] : llvm::zip(steps, unit))
    if (step != multiple * base)
      return 0;
  return multiple;
}

Footprint::Footprint(Variables &variables, ArrayRef<AffineExpr> indices, ArrayRef<unsigned> inside,
                     const IndexSet &apart) {
  SmallVector<LinearForm> forms = llvm::map_to_vector(indices, LinearForm::of);
  IndexSet insideSet = setOf(inside), nonlinear;
  // One with an open size in it, as `(W - i) floordiv 3`, would make a direction of any length.
  auto isBounded = [&](AffineExpr atom) {
    const fuse::Interval range = fuse::rangeOf(atom, variables.extents);
    return range.low > -INT32_MAX && range.high < INT32_MAX;
  };
  SetVector<AffineExpr> free;
  for (const LinearForm &form : forms)
    for (auto [atom, weight] : form.terms) {
      IndexSet used = setOf(atom);
      if (!isa<AffineDimExpr>(atom))
        nonlinear |= used;
      if (!used.empty() && insideSet.contains(used) && !apart.intersects(used) &&
          !atom.isSymbolicOrConstant() && atom.isPureAffine() && isBounded(atom))
        free.insert(atom);
    }

  SmallVector<std::optional<Direction>> started(inside.size());
  for (auto [pivot, direction] : llvm::zip(inside, started)) {
    if (nonlinear.test(pivot) || !free.remove(variables[pivot]))
      continue;
    SmallVector<int64_t> unit = stepsOf(forms, variables[pivot]);
    SmallVector<std::pair<int64_t, AffineExpr>> parallel;
    for (AffineExpr atom : free)
      if (int64_t multiple = multipleOf(stepsOf(forms, atom), unit))
        parallel.emplace_back(multiple, atom);
    llvm::stable_sort(parallel,
                      [](auto a, auto b) { return std::abs(a.first) < std::abs(b.first); });

    AffineExpr others = variables.constant(0);
    fuse::Interval range{0, variables.sizeOf(pivot) - 1};
    for (auto [multiple, atom] : parallel) {
      int64_t span = range.high - range.low + 1;
      if (std::abs(multiple) > span)
        break;
      overlaps |= std::abs(multiple) < span;
      others = others + atom * multiple;
      range = fuse::rangeOf(variables[pivot] + others, variables.extents);
      free.remove(atom);
    }
    if (others == 0)
      continue;
    unsigned along = variables.add(std::string(variables.names[pivot]), range.high - range.low + 1,
                                   fuse::Level::Register);
    // The direction runs up through memory, whichever way the pivot does.
    const int64_t sign = *llvm::find_if(unit, [](int64_t step) { return step != 0; }) < 0 ? -1 : 1;
    const int64_t start = sign < 0 ? range.high : range.low;
    direction = {along, variables.simplify((variables[pivot] + others - start) * sign)};
    substitution[variables[pivot]] = variables[along] * sign + start - others;
  }

  IndexSet left = apart;
  for (AffineExpr index : indices)
    left |= setOf(variables.simplify(index.replace(substitution)));
  for (auto [variable, direction] : llvm::zip(inside, started)) {
    if (direction)
      directions.push_back(*direction);
    else if (left.test(variable))
      directions.push_back({variable, variables[variable]});
  }
}

Footprint Footprint::ofPlaced(Variables &variables, const Placement &placement,
                              function_ref<SmallVector<AffineExpr>(const Placement &)> indicesAt,
                              ArrayRef<unsigned> inside, const IndexSet &apart) {
  const SmallVector<AffineExpr> indices = indicesAt(placement);
  Footprint folded(variables, indices, inside, apart);
  if (folded.substitution.empty())
    return folded;
  IndexSet gone = setOf(inside);
  for (const Direction &direction : folded.directions)
    gone = gone - setOf(direction.variable);
  if (!gone.intersects(setOf(indicesAt(substitute(placement, folded.substitution)))))
    return folded;
  return {variables, indices, inside, setOf(inside)};
}

SmallVector<unsigned> Footprint::byStep(ArrayRef<AffineExpr> indices, ArrayRef<unsigned> inside) {
  SmallVector<LinearForm> forms = llvm::map_to_vector(llvm::reverse(indices), LinearForm::of);
  // The last index is the fastest in memory, so a step along it is the shortest.
  auto length = [&](unsigned variable) -> std::pair<size_t, int64_t> {
    for (auto [depth, form] : llvm::enumerate(forms))
      if (int64_t step = form.weightOf(getAffineDimExpr(variable, indices.front().getContext())))
        return {depth, std::abs(step)};
    return {forms.size(), 0};
  };
  SmallVector<unsigned> order(inside);
  llvm::stable_sort(order, [&](unsigned a, unsigned b) { return length(a) < length(b); });
  return order;
}

} // namespace fusec
