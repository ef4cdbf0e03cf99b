#include "Grouping/RoughCost.h"

#include "Loops/Work.h"

using namespace mlir;

namespace fusec {

/// What a multiprocessor gets through, in the units of the function table's costs.
static constexpr double kInstructionsPerCycle = 75;

double roughCycles(const LoopGraph &graph) {
  double bytes = 0, instructions = 0;
  for (const Node &node : graph.nodes) {
    if (node.kind == Node::Kind::Load)
      bytes += newBytesOf(graph, node);
    if (node.kind == Node::Kind::Gather)
      bytes += graph.points(node.termAxes()) * fuse::typeOf(node.source).getElementBytes();
    if (node.kind != Node::Kind::Contract)
      instructions += graph.points(node.termAxes()) * std::max(costOf(node), 0.5);
  }
  for (const Store &store : graph.stores)
    bytes += graph.bytesReached(store.value, graph.storeAxes);
  const auto multiprocessors = static_cast<double>(graph.target().multiprocessors);
  return kLaunchCycles + std::hypot(bytes / kMemoryBytesPerCycle,
                                    instructions / kInstructionsPerCycle / multiprocessors);
}

} // namespace fusec
