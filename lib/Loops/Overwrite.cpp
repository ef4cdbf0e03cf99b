#include "Loops/Overwrite.h"

#include "Loops/Chain.h"
#include "Loops/RelayLayout.h"

using namespace mlir;

namespace fusec {

using fuse::Level;

static bool loads(const Node &node, Value input) {
  return (node.kind == Node::Kind::Load ? node.value : node.source) == input;
}

bool readsOnlyWhereItStores(const LoopGraph &graph, Value input, const Store &store) {
  const SmallVector<AffineExpr> extents = graph.extents();
  auto position = [&](const Access &access) {
    return fuse::simplify(positionOf(access, graph.context()), extents);
  };
  auto isInside = [&](const Bound &bound) {
    return fuse::isWithin(bound.index, bound.size, extents);
  };
  return llvm::all_of(graph.nodes, [&](const Node &node) {
    if (node.source == input)
      return false;
    return !loads(node, input) || node.bounds == store.access ||
           (position(node.bounds) == position(store.access) && llvm::all_of(node.bounds, isInside));
  });
}

static bool needs(const Node &node, Value input) {
  bool found = false;
  LoopGraph::walk(node, [&](const Node &below) { found |= loads(below, input); });
  return found;
}

bool reduces(const LoopGraph &graph, Value input) {
  return llvm::any_of(graph.nodes,
                      [&](const Node &node) { return node.folds() && needs(node, input); });
}

bool multiplies(const LoopGraph &graph, Value input) {
  return graph.contraction() && needs(*graph.contraction(), input);
}

/// Whether a reduction runs inside a loop over one of its own axes, where it would read again what
/// the earlier trips have replaced.
static bool repeatsReduction(const Variables &variables) {
  const SmallVector<unsigned> loops =
      variables.select(storeDigits(variables), {Level::Pass, Level::Serial});
  return llvm::any_of(variables.graph.nodes, [&](const Node &node) {
    // It runs in the innermost loop over an axis that it keeps.
    bool isInOwnLoop = false;
    for (unsigned digit : loops) {
      const unsigned axis = variables.schedule.digits[digit].axis;
      if (isInOwnLoop && node.axes.test(axis))
        return true;
      isInOwnLoop |= llvm::is_contained(node.folded, axis);
    }
    return false;
  });
}

bool canOverwrite(const Variables &variables) {
  // The blocks that share a reduction all read one element, and each stores to a place of its own.
  return !hasChain(variables.graph) && variables.partialDigits().empty() &&
         !repeatsReduction(variables);
}

} // namespace fusec
