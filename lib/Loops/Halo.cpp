#include "Loops/Halo.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"

#include <numeric>

using namespace mlir;

namespace fusec {

using Kind = Node::Kind;

/// A thread unrolls the taps, and sums the depth in one run.
static constexpr double kMaxTaps = 49, kMaxDepth = 256;

bool hasHalo(const LoopGraph &graph) { return hasMark(graph, fuse::kHaloed); }

/// The side that `tap` moves along with `axis`, if it does in all of `indices`.
static std::optional<Halo::Side> findSide(ArrayRef<AffineExpr> indices, unsigned axis,
                                          unsigned tap) {
  std::optional<Halo::Side> side;
  for (AffineExpr index : indices) {
    const fuse::LinearForm form = fuse::LinearForm::of(index);
    if (llvm::any_of(form.terms, [&](const fuse::LinearForm::Term &term) {
          return !isa<AffineDimExpr>(term.atom) && setOf(term.atom).intersects(setOf({axis, tap}));
        }))
      return std::nullopt;
    const int64_t stride = form.weightOf(getAffineDimExpr(axis, index.getContext()));
    const int64_t dilation = form.weightOf(getAffineDimExpr(tap, index.getContext()));
    if (stride == 0 && dilation == 0)
      continue;
    const int64_t unit = std::min(stride, dilation);
    if (unit <= 0 || std::gcd(stride, dilation) != unit ||
        (side && side->stride * dilation != side->dilation * stride))
      return std::nullopt;
    side = {axis, tap, stride / unit, dilation / unit};
  }
  return side;
}

/// Returns whether each tap has found its side.
static bool findSides(const LoopGraph &graph, Halo &halo) {
  SmallVector<AffineExpr> indices;
  LoopGraph::walk(*halo.crossing.node, [&](const Node &node) {
    llvm::append_range(indices, llvm::map_range(node.bounds, std::mem_fn(&Bound::index)));
  });
  IndexSet taps = halo.crossing.node->axes & setOf(halo.window->folded);
  const IndexSet pixels = halo.crossing.node->axes - taps - setOf(halo.channel);
  // In a flattened image, a tap also keeps its ratio to slower axes. So the fastest choose first.
  SmallVector<unsigned> axes;
  for (unsigned axis : pixels)
    axes.insert(axes.begin(), axis);
  for (unsigned axis : axes) {
    Halo::Side best{axis};
    for (unsigned tap : taps)
      if (const std::optional<Halo::Side> side = findSide(indices, axis, tap);
          side && (!best.tap || side->stride + side->dilation < best.stride + best.dilation))
        best = *side;
    if (best.tap)
      taps.reset(*best.tap);
    halo.sides.push_back(best);
  }
  return taps.empty() && graph.storeAxes.contains(pixels);
}

static SmallVector<const Node *, 4> findWeights(const LoopGraph &graph, const Halo &halo) {
  const IndexSet allowed = setOf(halo.window->folded) | setOf(halo.channel);
  SetVector<const Node *> weights;
  for (const Node &node : graph.nodes)
    if (&node != halo.outer && dependsOn(node, *halo.window))
      for (auto [operand, component] : node.operands)
        if (operand->axes.test(halo.channel) && allowed.contains(operand->axes) &&
            fuse::registerTypeOf(operand->value).isF32())
          weights.insert(operand);
  return {weights.begin(), weights.end()};
}

std::optional<Halo> Halo::of(const LoopGraph &graph) {
  SmallVector<const Node *, 3> folds;
  for (const Node &node : graph.nodes) {
    // The pixels past a tile's end are computed too, and an index there could be anything.
    if (node.kind == Kind::Gather || node.broadcastsBack)
      return std::nullopt;
    if (node.folds())
      folds.push_back(&node);
  }
  if (folds.size() < 2 || folds.size() > 3 || !folds[0]->op()->hasAttr(fuse::kHaloed) ||
      !suitsStages(graph))
    return std::nullopt;
  Halo halo{.product = folds[0], .window = folds[1], .crossing = operandFrom(*folds[1], *folds[0])};
  const IndexSet taps = setOf(halo.window->folded);
  halo.rows = halo.product->operands[halo.product->operands[0].node->axes.intersects(taps) ? 0 : 1];
  halo.columns = otherThan(halo.rows, *halo.product);
  const std::optional<unsigned> channel = columnOf(*halo.product, halo.rows);
  if (!channel || taps.test(*channel) || !halo.crossing.node ||
      !fuse::registerTypeOf(halo.crossing.node->value).isF32())
    return std::nullopt;
  halo.channel = *channel;
  halo.depth = halo.product->folded.front();

  IndexSet fixed = taps | setOf({halo.channel, halo.depth});
  if (folds.size() == 3) {
    halo.outer = folds[2];
    const std::optional<unsigned> column =
        columnOf(*halo.outer, operandFrom(*halo.outer, *halo.window));
    if (!column || halo.outer->folded.front() != halo.channel)
      return std::nullopt;
    halo.outerColumn = *column;
    fixed.set(*column);
  }
  for (unsigned axis : fixed)
    if (!fuse::asConstant(graph.axes[axis].extent))
      return std::nullopt;
  if (!graph.storeAxes.test(halo.outer ? halo.outerColumn : halo.channel) ||
      !halo.product->axes.intersects(taps) || graph.points(taps) > kMaxTaps ||
      graph.points(setOf(halo.depth)) > kMaxDepth || !findSides(graph, halo))
    return std::nullopt;
  // Only the window's own operand can be had from shared memory.
  for (const Node &node : graph.nodes)
    if (&node != halo.window && !dependsOn(*halo.crossing.node, node))
      for (Ref operand : node.operands)
        if (dependsOn(*operand.node, *halo.product) && !dependsOn(*operand.node, *halo.window))
          return std::nullopt;
  halo.weights = findWeights(graph, halo);
  return halo;
}

} // namespace fusec
