#include "Loops/Legality.h"

#include "Loops/RelayLayout.h"
#include "Loops/Stack.h"

using namespace mlir;
using llvm::createStringError;

namespace fusec {

using fuse::Digit;
using fuse::Level;

IndexSet broadcastAxes(const LoopGraph &graph) {
  IndexSet axes;
  for (const Node &node : graph.nodes)
    if (node.broadcastsBack)
      axes |= setOf(node.folded);
  return axes;
}

IndexSet scannedAxes(const LoopGraph &graph) {
  IndexSet axes;
  for (const Node &node : graph.nodes)
    if (node.kind == Node::Kind::Scan)
      axes |= setOf(node.folded);
  return axes;
}

int64_t maxRanks(const LoopGraph &graph) {
  return graph.contraction() || graph.summary() ? 1 : graph.target().ranks;
}

IndexSet spreadableAxes(const LoopGraph &graph) {
  IndexSet axes = graph.storeAxes;
  const Node &top = *graph.stores.front().source.node;
  if (top.folds() && graph.stores.size() == top.monoid().components.size() &&
      llvm::all_of(graph.stores,
                   [&](const Store &store) { return store.value.getDefiningOp() == top.op(); }))
    axes |= setOf(top.folded);
  return axes - broadcastAxes(graph);
}

IndexSet prologueAxes(const LoopGraph &graph) {
  IndexSet axes;
  if (const Node *product = graph.contraction())
    for (Ref operand : product->operands)
      LoopGraph::walk(*operand.node, [&](const Node &node) { axes |= setOf(node.folded); });
  return axes;
}

static llvm::Error checkDigits(const LoopGraph &graph, const fuse::Schedule &schedule) {
  // The products in the prologue of a stack's last layer run on tensor cores too.
  const IndexSet prologue = hasStack(graph) ? IndexSet() : prologueAxes(graph);
  IndexSet spreadable = spreadableAxes(graph), rest;
  const IndexSet broadcast = broadcastAxes(graph), scanned = scannedAxes(graph);
  if (!scanned.empty() && graph.overused)
    return createStringError("its scans are not needed along whole rows");
  SmallVector<int64_t> covered(graph.axes.size(), 1);
  for (const Digit &digit : schedule.digits) {
    if (digit.axis >= graph.axes.size())
      return createStringError("it has no axis %u", digit.axis);
    if (digit.level == Level::Grid && !spreadable.test(digit.axis))
      return createStringError("axis %u cannot span blocks", digit.axis);
    if (scanned.test(digit.axis) && digit.level != Level::Register && digit.level != Level::Lane)
      return createStringError("the scan along axis %u does not lie in one warp", digit.axis);
    if (digit.level == Level::Rank && !broadcast.test(digit.axis))
      return createStringError("axis %u has no reduction for a cluster to share", digit.axis);
    if (schedule.loop == fuse::MainLoop::Direct
            ? digit.level == Level::Depth
            : prologue.test(digit.axis) && digit.level != Level::Register)
      return createStringError("axis %u has a digit at a level that the main loop lacks",
                               digit.axis);
    if (digit.size == Digit::kRest)
      rest.set(digit.axis);
    else
      covered[digit.axis] *= digit.size;
  }
  for (unsigned axis = 0; axis < graph.axes.size(); ++axis)
    if (!rest.test(axis) &&
        fuse::asConstant(graph.axes[axis].extent).value_or(INT64_MAX) > covered[axis])
      return createStringError("the digits do not cover axis %u", axis);
  if (schedule.sizeOf(Level::Rank) > maxRanks(graph))
    return createStringError("its clusters have too many blocks");
  if (schedule.sizeOf(Level::Rank) > 1 &&
      (schedule.relayout != 0 || !schedule.at(Level::Pass).empty() ||
       !schedule.at(Level::Serial).empty()))
    return createStringError("a cluster has no rolled loops, and lays nothing out again");
  if (schedule.relayout != 0 && !crossingOf(graph, schedule.relayout))
    return createStringError("it has no one value to lay out again");
  return llvm::Error::success();
}

/// Whether the loops over `axes`, which nest, have few enough points at each level.
static bool isCountable(const fuse::Schedule &schedule, const IndexSet &axes) {
  return llvm::all_of(std::array{Level::Register, Level::Pass, Level::Serial}, [&](Level level) {
    double points = 1;
    for (const Digit &digit : schedule.digits)
      if (digit.level == level && digit.size != Digit::kRest && axes.test(digit.axis))
        points *= static_cast<double>(digit.size);
    return points <= Digit::kMaxPoints;
  });
}

static bool hasSettingsInRange(const fuse::Schedule &schedule) {
  const bool staged = schedule.loop == fuse::MainLoop::Staged;
  const bool piped = schedule.loop == fuse::MainLoop::Piped;
  auto within = [](int64_t value, int64_t low, int64_t high) {
    return value >= low && value <= high;
  };
  return within(schedule.residency, 1,
                piped ? 2 : std::min<int64_t>(32, 1536 / schedule.threads())) &&
         within(schedule.relayout, 0, 2) && within(schedule.swap, 0, 1) &&
         within(schedule.halo, 0, 1) && within(schedule.pack, 0, staged || piped ? 2 : 0) &&
         within(schedule.stages, 1, piped ? 16 : 2) && within(schedule.cluster, 1, piped ? 2 : 1) &&
         within(schedule.split, 0, piped ? 1 : 0) && within(schedule.boxes, 0, piped ? 1 : 0) &&
         schedule.turns == 0;
}

llvm::Error checkDigitsAndSettings(const LoopGraph &graph, const fuse::Schedule &schedule) {
  if (!hasSettingsInRange(schedule))
    return createStringError("a setting is out of range");
  if (llvm::Error flaw = checkDigits(graph, schedule))
    return flaw;
  // A main loop nests all the axes of its operands, and hands its results to the stores.
  const IndexSet outer = graph.storeAxes | prologueAxes(graph);
  if (!isCountable(schedule, outer) || !llvm::all_of(graph.nodes, [&](const Node &node) {
        return isCountable(schedule, node.termAxes() | outer);
      }))
    return createStringError("its loops are too long");
  return llvm::Error::success();
}

} // namespace fusec
