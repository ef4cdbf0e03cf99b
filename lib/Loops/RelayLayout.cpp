#include "Loops/RelayLayout.h"

#include "Loops/Budgets.h"
#include "Loops/Footprint.h"

using namespace mlir;

namespace fusec {

using fuse::Level;
using fuse::LinearForm;

static constexpr int64_t kBanks = 32, kVectorWords = 4;

const Node *crossingOf(const LoopGraph &graph, int64_t relayout) {
  const Store &first = graph.stores.front();
  auto liesAlike = [&](const Store &store) {
    return store.access == first.access && store.isPart == first.isPart &&
           store.source.node->axes == first.source.node->axes;
  };
  if (relayout == 2)
    return llvm::all_of(graph.stores, liesAlike) ? first.source.node : nullptr;
  return relayout == 1 ? graph.crossing() : nullptr;
}

SmallVector<Bound> boundsOf(const Variables &variables, const Store &store) {
  const LoopGraph &graph = variables.graph;
  SmallVector<Bound> bounds(store.access);
  // An index's own bound covers the holes of its most significant axis.
  IndexSet inner = graph.storeAxes;
  for (const Bound &bound : store.access) {
    LinearForm form = LinearForm::of(bound.index);
    if (!form.terms.empty() && !store.isPart)
      inner = inner - setOf(std::ranges::max(form.terms, {}, &LinearForm::Term::weight).atom);
  }
  for (unsigned axis : inner)
    if (!variables.holes(setOf(axis), variables.scheduled).empty())
      bounds.push_back({getAffineDimExpr(axis, graph.context()), graph.axes[axis].extent});
  return bounds;
}

IndexSet storeDigits(const Variables &variables) {
  return variables.digitsOf(variables.graph.storeAxes);
}

/// The stride, from `least` on, that puts the lanes along `subscript` in the banks that follow the
/// `used` ones. Those then include them.
static int64_t spreadOverBanks(const Variables &variables, AffineExpr subscript, int64_t least,
                               int64_t &used) {
  SmallVector<unsigned> lanes = variables.select(setOf(subscript), {Level::Lane});
  if (lanes.empty())
    return least;
  const int64_t step = LinearForm::of(subscript).weightOf(variables[lanes.back()]);
  int64_t stride = least;
  if (least >= kBanks / 2 && used < kBanks) {
    auto misfit = [&](int64_t some) { return std::gcd(some * step, kBanks) / used; };
    auto padded = static_cast<int64_t>(llvm::alignTo(least, kVectorWords));
    stride = padded;
    for (int64_t some = padded; some < padded + kBanks; some += kVectorWords)
      if (misfit(some) >= 1 && (misfit(stride) == 0 || misfit(some) < misfit(stride)))
        stride = some;
  }
  used = std::gcd(stride * step, kBanks) * variables.fixedTotal(lanes);
  return stride;
}

RelayLayout::RelayLayout(Variables &variables) : written(variables.constant(0)), read(written) {
  const LoopGraph &graph = variables.graph;
  const Store &first = graph.stores.front();
  if (variables.schedule.relayout == 1)
    crossings.push_back({graph.crossing(), 0, graph.stores.size()});
  else
    for (auto [number, store] : llvm::enumerate(graph.stores))
      crossings.push_back({store.source.node, number, 1});
  // Digits fold into one direction only if nothing that is left to do tells them apart.
  auto indicesAt = [&](const Placement &at) {
    SmallVector<AffineExpr> indices;
    for (const Crossing &crossing : crossings)
      for (const Store &store : crossing.among(ArrayRef(graph.stores)))
        llvm::append_range(indices, variables.indicesOf(*store.source.node, at, crossing.node));
    for (const Access &bounds : {boundsOf(variables, first), first.access})
      for (const Bound &bound : variables.place(bounds, at))
        indices.push_back(bound.index);
    return indices;
  };
  SmallVector<unsigned> inside = Footprint::byStep(indicesAt(variables.scheduled),
                                                   variables.withinBlock(storeDigits(variables)));

  for (unsigned digit : inside)
    if (variables.levels[digit] == Level::Register) {
      bool fits =
          chunks.empty() && variables.fixedTotal(together) * variables.sizeOf(digit) <= kMaxRelaid;
      (fits || together.empty() ? together : chunks).push_back(digit);
    }
  Substitution byTurns;
  for (unsigned digit : chunks) {
    turns.push_back(
        variables.add(variables.stemOf(digit) + "_chunk", variables.extents[digit], Level::Pass));
    byTurns[variables[digit]] = variables[turns.back()];
    llvm::erase(inside, digit);
  }
  const Footprint footprint =
      Footprint::ofPlaced(variables, variables.scheduled, indicesAt, inside);
  placement = substitute(substitute(variables.scheduled, footprint.substitution), byTurns);

  int64_t banks = 1;
  for (auto [variable, subscript] : footprint.directions) {
    words = spreadOverBanks(variables, subscript, words, banks);
    directions.push_back(variable);
    written = written + subscript * words;
    read = read + variables[variable] * words;
    words *= variables.sizeOf(variable);
  }
}

} // namespace fusec
