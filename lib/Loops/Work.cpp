#include "Loops/Work.h"

#include "Fuse/ScatterOps.h"

using namespace mlir;

namespace fusec {

using Kind = Node::Kind;

/// The instructions of one number from the counter-based generator.
static constexpr double kRandomCost = 30;

/// Each term takes part in three joins.
static double scanCostOf(const Node &node) {
  constexpr double kLinearCost = 4;
  const Monoid *row = fuse::monoidOf(cast<fuse::ScanOp>(node.op()));
  return 3 * (row ? row->cost : kLinearCost);
}

double costOf(const Node &node) {
  switch (node.kind) {
  case Kind::Map:
    return cast<fuse::MapOp>(node.op()).getScalarFunction().cost;
  case Kind::Reduce:
  case Kind::Contract:
    return node.monoid().cost;
  case Kind::Scan:
    return scanCostOf(node);
  case Kind::Random:
    return kRandomCost;
  case Kind::Iota:
  case Kind::Pad:
  case Kind::Check:
    return 2;
  default:
    return 0;
  }
}

double newBytesOf(const LoopGraph &graph, const Node &load) {
  double left = fuse::usualBytesOf(load.value);
  for (const Node &earlier : graph.nodes) {
    if (&earlier == &load)
      break;
    if (earlier.kind == Kind::Load && earlier.value == load.value)
      left -= graph.bytesReached(earlier.value, earlier.axes);
  }
  return std::clamp(left, 0.0, graph.bytesReached(load.value, load.axes));
}

double memoryBytesOf(const LoopGraph &graph) {
  double bytes = 0;
  for (const Node &node : graph.nodes)
    bytes += node.kind == Kind::Load ? newBytesOf(graph, node) : 0;
  for (const Store &store : graph.stores)
    bytes += graph.points(graph.storeAxes) * store.element.getIntOrFloatBitWidth() / 8;
  return bytes;
}

} // namespace fusec
