#include "Loops/StackCost.h"

#include "Loops/KernelPlan.h"
#include "Loops/Stages.h"
#include "Loops/Work.h"

using namespace mlir;

namespace fusec {

/// For each instruction of a warp that runs alone, for a batch of products to drain, and for a
/// tile's first loads.
static constexpr double kAloneCycles = 2.25, kBatchWait = 100, kTileWait = 970;
/// Before a block's first tile: for each layer, and for each of a thread's slots of its weights.
static constexpr double kLayerWait = 4400, kSlotWait = 30;
/// For addresses and for what maps have in hand.
static constexpr double kSpareRegisters = 32;
/// A narrower instruction takes as long as one of this width.
static constexpr double kNarrowestColumns = 32;
/// For each instruction of a warpgroup, and the share of a plain product's time that a layer takes.
static constexpr double kIssueCycles = 1.8, kTensorShare = 0.83;
static constexpr double kOverlap = 2.5;

ShapeEstimate estimateStack(const LoopGraph &graph, const Stack &stack,
                            const fuse::Schedule &schedule) {
  const Target target = graph.target();
  const WordForm form = wordFormOf(graph);
  const double stepDepth = static_cast<double>(stepDepthOf(form));
  const double terms = instructionsPerStep(form), words = wordsPerElement(form);
  const auto threads = static_cast<double>(schedule.threads());
  auto padded = [&](unsigned axis, double unit) {
    return std::ceil(graph.points(setOf(axis)) / unit) * unit;
  };

  // What one warpgroup does for one tile. A thread has half an element for each of a row's.
  double tensor = 0, instructions = 0, registers = 0, slots = 0;
  for (const Stack::Layer &layer : stack.layers) {
    const double steps = padded(layer.depth, stepDepth) / stepDepth,
                 width = padded(layer.column, 8);
    tensor += kTensorShare * steps * terms * 64 * 16 * std::max(width, kNarrowestColumns) /
              target.instruction.termsPerCycle;
    instructions += steps * (4 * (isSplit(form) ? 9 : 1) +
                             terms * (target.instruction.readsShared ? 2 : 3 * width / 8)) +
                    (isSplit(form) ? 1.5 * width / 2 : 0);
    registers = std::max(registers, steps * 4 * words + width / 2);
    slots += steps * 2 * width;
  }
  const IndexSet rows = setOf(stack.rows);
  for (const Node &node : graph.nodes)
    if (node.kind != Node::Kind::Contract && (node.termAxes() - rows).count() < 2)
      instructions += graph.points(node.termAxes() - rows) * std::max(costOf(node), 1.0) /
                      (node.termAxes().intersects(rows) ? 2 : 4);

  ShapeEstimate estimate;
  estimate.registers = static_cast<int64_t>(registers + kSpareRegisters);
  if (estimate.registers > registersOfEach(schedule.threads() * schedule.residency))
    return estimate;
  estimate.tiles = 1;
  double trips = 1;
  for (const fuse::Digit &digit : schedule.digits)
    if (digit.level == fuse::Level::Grid)
      estimate.tiles *= static_cast<double>(digit.size);
    else if (digit.level == fuse::Level::Serial)
      trips *= std::ceil(graph.points(setOf(digit.axis)) / static_cast<double>(digit.weight));
  const double each = trips * threads / kWarpgroup *
                      std::ceil(estimate.tiles / static_cast<double>(target.multiprocessors));
  const auto layers = static_cast<double>(stack.layers.size());
  estimate.tensor = each * tensor;
  estimate.issue = each * instructions * kIssueCycles;
  estimate.memory = memoryBytesOf(graph) / kMemoryBytesPerCycle;
  estimate.latency =
      trips * (tensor + instructions * kAloneCycles + layers * kBatchWait + kTileWait);
  estimate.cycles = kLaunchCycles + layers * kLayerWait + slots / threads * words * kSlotWait +
                    estimate.overlapped(kOverlap);
  return estimate;
}

Ranking rankStack(const LoopGraph &graph) {
  Ranking ranked;
  const std::optional<Stack> stack = Stack::of(graph);
  if (!stack)
    return ranked;
  // Every shape takes the same shared memory.
  const std::optional<KernelPlan> plan =
      llvm::expectedToOptional(KernelPlan::of(graph, scheduleOf(graph, *stack, kStackShapes[0])));
  for (StackShape shape : kStackShapes) {
    const fuse::Schedule schedule = scheduleOf(graph, *stack, shape);
    if (const double cycles = estimateStack(graph, *stack, schedule).cycles;
        plan && plan->sharedBytes <= graph.target().sharedBytesOfEach(shape.residency) &&
        cycles < HUGE_VAL)
      ranked.emplace_back(cycles, schedule);
  }
  std::ranges::stable_sort(ranked, llvm::less_first());
  return ranked;
}

} // namespace fusec
