// Tidies a graph's axes: merges those that always lie side by side, and names the rest.

#include "Loops/Chain.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// Where `outer` runs through all of a tensor's axis, or also where it runs through a part. Chains
/// and parts of a `cat` need the second. Stored schedules number other graphs' axes without it.
enum class Joining : uint8_t { Never, Whole, Parts };

/// `bounds` with the axis `inner` counting through `outer` too, or nothing if they tell the two
/// apart. Two adjacent axes of a tensor may become one, if `joining` says so.
static std::optional<Access> mergeIn(const Access &bounds, Joining joining, AffineExpr outer,
                                     AffineExpr inner, AffineExpr innerExtent) {
  Access merged;
  AffineExpr zero = getAffineConstantExpr(0, outer.getContext());
  for (const Bound *bound = bounds.begin(); bound != bounds.end(); ++bound) {
    if (joining != Joining::Never && bound + 1 != bounds.end() &&
        bound[1] == Bound{inner, innerExtent}) {
      const AffineExpr start = bound->index.replace(outer, zero);
      const bool isPart = joining == Joining::Parts && asConstant(innerExtent) &&
                          llvm::all_of(LinearForm::of(bound->index).terms,
                                       [&](LinearForm::Term term) {
                                         return term.atom == outer ||
                                                !setOf(term.atom).intersects(setOf({outer, inner}));
                                       }) &&
                          LinearForm::of(bound->index).weightOf(outer) == 1;
      if (bound->index == outer || isPart) {
        merged.push_back({start * innerExtent + inner, simplify(bound->size * innerExtent)});
        ++bound;
        continue;
      }
    }
    LinearForm form = LinearForm::of(bound->index);
    IndexSet pair = setOf({outer, inner});
    for (auto [atom, weight] : form.terms)
      if (atom != outer && atom != inner && setOf(atom).intersects(pair))
        return std::nullopt;
    if (simplify(innerExtent * form.weightOf(inner)) != form.weightOf(outer))
      return std::nullopt;
    merged.push_back({bound->index.replace(outer, zero), bound->size});
  }
  return merged;
}

void LoopGraph::mergeAxes() {
  const Joining inTensors =
      hasChain(*this) || stores.front().isPart ? Joining::Parts : Joining::Whole;
  SmallVector<std::pair<Access *, Joining>> all;
  for (Node &node : nodes) {
    const bool isAccess = node.kind == Node::Kind::Load || node.kind == Node::Kind::Check;
    all.emplace_back(&node.bounds, isAccess ? inTensors : Joining::Never);
  }
  for (Store &store : llvm::concat<Store>(stores, summaries, riders))
    all.emplace_back(&store.access, inTensors);

  auto tryMerge = [&](unsigned outer, unsigned inner) {
    if (storeAxes.test(outer) != storeAxes.test(inner) || llvm::any_of(nodes, [&](Node &node) {
          return llvm::is_contained(node.folded, outer) != llvm::is_contained(node.folded, inner);
        }))
      return;
    SmallVector<Access> merged;
    for (auto [bounds, joining] : all) {
      std::optional<Access> one = mergeIn(*bounds, joining, getAffineDimExpr(outer, context()),
                                          getAffineDimExpr(inner, context()), axes[inner].extent);
      if (!one)
        return;
      merged.push_back(*one);
    }
    for (auto [place, bounds] : llvm::zip(all, merged))
      *place.first = bounds;
    axes[inner].extent = simplify(axes[outer].extent * axes[inner].extent);
    axes[outer].extent = getAffineConstantExpr(1, context());
  };
  for (unsigned inner = 1; inner < axes.size(); ++inner)
    tryMerge(inner - 1, inner);

  // Drop the axes of extent 1, but keep one for the threads of a scalar result to lie on.
  SmallVector<Axis> kept;
  SmallVector<AffineExpr> renamed;
  for (const Axis &axis : axes) {
    renamed.push_back(axis.extent == 1 ? getAffineConstantExpr(0, context())
                                       : getAffineDimExpr(kept.size(), context()));
    if (axis.extent != 1)
      kept.push_back(axis);
  }
  auto rename = [&](const IndexSet &set) {
    IndexSet result;
    for (unsigned axis : set)
      result |= setOf(renamed[axis]);
    return result;
  };
  storeAxes = rename(storeAxes);
  if (storeAxes.empty()) {
    storeAxes.set(kept.size());
    kept.push_back({"", getAffineConstantExpr(1, context())});
  }
  axes = kept;
  SmallVector<AffineExpr> ranges = extents();
  for (Access *bounds : llvm::make_first_range(all))
    for (Bound &bound : *bounds)
      bound.index = simplify(bound.index.replaceDims(renamed), ranges);
  for (Node &node : nodes) {
    node.axes = rename(node.axes);
    IndexSet folded = rename(setOf(node.folded));
    node.folded.clear();
    for (unsigned axis : folded)
      node.folded.push_back(axis);
  }
}

/// What people call the axis at `position` among the `rank` axes of a tensor.
static StringRef conventionalName(size_t position, size_t rank, bool isChannelsLast) {
  static constexpr StringLiteral kInner[] = {"col", "row", "slab"};
  if (rank == 1)
    return "item";
  if (rank > 2 && (position == 0 || position == (isChannelsLast ? rank - 1 : 1)))
    return position == 0 ? "n" : "ch";
  size_t depth = rank - (isChannelsLast ? 2 : 1) - position;
  return depth < std::size(kInner) ? kInner[depth] : "axis";
}

/// Whether windows slide over the tensor's axis 1, and not over its last.
static bool isChannelsLast(const LoopGraph &graph, const Access &access) {
  IndexSet sliding;
  for (const Node &fold : graph.nodes)
    if (const IndexSet folded = setOf(fold.folded); !folded.empty())
      LoopGraph::walk(fold, [&](const Node &below) {
        for (const Bound &bound : below.bounds)
          if (const IndexSet axes = setOf(bound.index); axes.intersects(folded))
            sliding |= folded.contains(axes) ? IndexSet() : axes;
      });
  return access.size() > 2 && sliding.intersects(setOf(access[1].index)) &&
         !sliding.intersects(setOf(access.back().index));
}

void LoopGraph::nameAxes() {
  // Of the tensors that an axis runs over, the largest that is no matrix says best what it is.
  SmallVector<const Access *> guides{&stores.front().access};
  for (const Node &node : nodes)
    if (node.kind == Node::Kind::Load)
      guides.push_back(&node.bounds);
  auto weigh = [&](const Access *access) {
    return std::pair(std::min<size_t>(access->size(), 3),
                     program().getUsual(positionOf(*access, context()).replaceDims(extents())));
  };
  // Among matrices, the result's rows and columns are the ones that people mean.
  if (std::ranges::max(guides, {}, weigh)->size() > 2 || guides.front()->size() < 2)
    std::ranges::stable_sort(guides, std::greater(), weigh);

  const Node *product = contraction();
  SmallVector<unsigned> order = llvm::to_vector(llvm::seq<unsigned>(axes.size()));
  auto isSummed = [&](unsigned axis) {
    return product && llvm::is_contained(product->folded, axis);
  };
  llvm::stable_sort(order, [&](unsigned a, unsigned b) {
    return std::pair(isSummed(a), -usualExtent(a)) < std::pair(isSummed(b), -usualExtent(b));
  });
  const std::optional<Chain> chain = hasChain(*this) ? Chain::of(*this) : std::nullopt;
  llvm::StringSet<> taken;
  for (unsigned axis : order) {
    auto placeIn = [&](const Access *access) {
      return llvm::find_if(*access,
                           [&](const Bound &bound) { return bound.index.isFunctionOfDim(axis); });
    };
    const auto *found = llvm::find_if(
        guides, [&](const Access *access) { return placeIn(access) != access->end(); });
    const Access *guide = found == guides.end() ? guides.front() : *found;
    const Bound *place = placeIn(guide);
    std::string base = guide->size() > 2 ? "ch" : "item";
    if (place != guide->end())
      base = conventionalName(place - guide->begin(), guide->size(), isChannelsLast(*this, *guide));
    // What only a weight has counts channels.
    if (!isSummed(axis) && guide != guides.front() &&
        (guides.front()->size() > 2 || taken.contains(base)))
      base = "ch";
    std::string name = base;
    if (isSummed(axis))
      name = place != guide->end() && setOf(place->index).count() > 1 ? "tap_" + base : "k";
    else if (taken.contains(name))
      name = (storeAxes.test(axis) ? "sub_" : "win_") + base;
    if (chain && (axis == chain->row || axis == chain->stream || !storeAxes.test(axis)))
      name = axis == chain->row ? "row" : axis == chain->stream ? "place" : "depth";
    std::string unique = name;
    for (int suffix = 2; !taken.insert(unique).second; ++suffix)
      unique = name + std::to_string(suffix);
    axes[axis].name = unique;
  }
}

} // namespace fusec
