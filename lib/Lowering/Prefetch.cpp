#include "Lowering/Prefetch.h"

#include "Loops/Box.h"
#include "Loops/Overwrite.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

/// Memory is read in pieces of this size. A smaller tensor than the second is likely in L2.
static constexpr int64_t kPieceBytes = 64, kMinBytes = 4 << 20;

static void prefetch(Thread &thread, const Memory &memory, const Node &load, unsigned adjacent) {
  Variables &variables = thread.variables;
  const LoopGraph &graph = variables.graph;
  const SmallVector<unsigned> inTile = variables.withinBlock(variables.digitsOf(load.axes));
  Placement placement =
      substitute(variables.scheduled, variables.spell(inTile, variables.constant(0)));
  SmallVector<unsigned> pieces;
  for (unsigned axis : load.axes) {
    const int64_t length =
        variables.fixedTotal(variables.withinBlock(variables.digitsOf(setOf(axis))));
    const int64_t step = axis == adjacent ? kPieceBytes / memory.type.getElementBytes() : 1;
    if (length <= step)
      continue;
    const unsigned digit = variables.add("ahead_" + graph.axes[axis].name,
                                         llvm::divideCeilSigned(length, step), Level::Serial);
    placement[axis] = placement[axis] + variables[digit] * step;
    pieces.insert(axis == adjacent ? pieces.begin() : pieces.end(), digit);
  }
  const AffineExpr count = variables.total(pieces);
  const unsigned trip =
      variables.add("trip", fuse::simplify(count.ceilDiv(thread.workers)), Level::Serial);
  thread.comment("Have L2 fetch this tile of " + memory.name + " meanwhile.");
  thread.loop(trip, [&] {
    thread.seal();
    const AffineExpr number = variables[trip] * thread.workers + variables[thread.number];
    thread.bindDigits(pieces, number);
    Access access = variables.place(load.bounds, placement);
    const AffineExpr position = variables.simplify(positionOf(access, graph.context()));
    access.push_back({number, count});
    thread.when(thread.holds(access), [&] {
      thread.call("prefetch", thread.address(thread.argument(memory), position));
    });
  });
}

void prefetchEpilogue(Thread &thread, const MemoryMap &inputs) {
  const LoopGraph &graph = thread.variables.graph;
  for (const Node &node : graph.nodes)
    if (node.kind == Node::Kind::Load && node.axes == graph.contraction()->axes &&
        fuse::usualBytesOf(node.value) >= kMinBytes && !multiplies(graph, node.value))
      if (const std::optional<unsigned> adjacent = Sides(graph, node.bounds).adjacentAxis())
        prefetch(thread, inputs.at(node.value), node, *adjacent);
}

} // namespace fusec::lowering
