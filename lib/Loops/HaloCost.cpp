#include "Loops/HaloCost.h"

#include "Loops/KernelPlan.h"
#include "Loops/Work.h"

using namespace mlir;

namespace fusec {
namespace {

/// Of a multiprocessor, for each instruction of a warp and for each 128 bytes of shared memory.
constexpr double kIssueCycles = 0.26, kWavefrontCycles = 0.73;
/// For each instruction of a warp that runs alone, for a step's barriers and loads, and for a
/// block's first loads and last stores.
constexpr double kAloneCycles = 0.92, kStepWait = 420, kBlockWait = 1270;
/// The instructions of a step that no element causes, and of a load or store with its bounds.
constexpr double kStepInstructions = 60, kAccessInstructions = 3;
/// Barriers part a step's phases, so their times nearly add up, and more so for a block on its own.
constexpr double kOverlap = 1.12, kLoneShare = 0.12;
/// What a store costs more, for each time that its runs fit into a sector, squared.
constexpr double kPartialShare = 0.4;
constexpr size_t kMaxRanked = 12;

/// The instructions for each element of the values at each stage.
struct Costs {
  Costs(const LoopGraph &graph, const Halo &halo) {
    for (const Node &node : graph.nodes) {
      const double cost = node.kind == Node::Kind::Load ? kAccessInstructions : costOf(node);
      if (&node == halo.product || &node == halo.outer)
        continue;
      if (&node == halo.window)
        window += cost * graph.points(setOf(node.folded));
      else if (!node.axes.test(halo.sides.front().axis))
        channel += node.axes == setOf(halo.channel) && dependsOn(*halo.crossing.node, node)
                       ? std::min(cost, 2.0)
                       : 0;
      else if (dependsOn(*halo.rows.node, node))
        rows += cost;
      else if (dependsOn(*halo.crossing.node, node))
        tile += node.kind == Node::Kind::Pad ? 1 : cost;
      else
        (node.axes.test(halo.channel) ? window : results) += cost;
    }
  }

  double rows = 1, tile = 0, window = 1, results = kAccessInstructions, channel = 0;
};

/// How many pixels a thread reads along `side` for `results` of its own.
double spanOf(const LoopGraph &graph, const Halo::Side &side, int64_t results) {
  const int64_t taps = side.tap ? graph.usualExtent(*side.tap) : 1;
  return static_cast<double>(
      std::min(results * taps, (results - 1) * side.stride + (taps - 1) * side.dilation + 1));
}

HaloEstimate estimate(const LoopGraph &graph, const Halo &halo, const HaloLayout &layout,
                      const Costs &costs) {
  auto real = [](int64_t count) { return static_cast<double>(count); };
  const HaloShape &shape = layout.shape;
  const Target target = graph.target();
  const WordForm form = wordFormOf(graph);
  const double warps = real(shape.warps), turns = real(layout.turns()), steps = real(layout.steps);
  const double planes = real(planesOf(form)), terms = real(termsOf(form));
  const double groups = real(shape.channels / HaloLayout::kGroup), height = real(shape.height);
  const double trips = std::ceil(graph.points(setOf(halo.channel)) / real(shape.channels));
  const double sums = height * real(layout.schedule.columns) / 2;

  HaloEstimate result;
  result.tiles = 1;
  double reads = 1, width = 0;
  const bool hasDown = halo.sides.size() > 1 && halo.sides[1].tap;
  for (auto [place, side] : llvm::enumerate(halo.sides)) {
    result.tiles *= std::ceil(graph.points(setOf(side.axis)) / real(layout.results[place]));
    reads *= spanOf(graph, side,
                    place == 0   ? (hasDown ? 2 : 2 * shape.height)
                    : place == 1 ? (hasDown ? shape.height : 1)
                                 : 1);
    width = place == 0 ? reads : width;
  }
  const double taps = graph.points(setOf(halo.window->folded));
  result.registers =
      static_cast<int64_t>(40 + sums * planes + height * (8 + (groups * planes * planes - 1) * 4) +
                           4 * std::min(taps, 16.0) + 4 * width);
  const int64_t patch = 2 * planesOf(form) * layout.schedule.columns * shape.channels * 4;
  result.residency = std::min({65536 / (32 * shape.warps * std::max<int64_t>(result.registers, 64)),
                               (target.sharedBytes + 1024) / (layout.bytes + patch + 1536),
                               1024 / (32 * shape.warps)});
  if (result.registers > 255 || result.residency == 0)
    return result;

  // What one warp does in one step, and in all.
  const double products = groups * 2 * steps * terms;
  const double outer = groups * 16 / real(layout.stepDepth) * terms * sums / 4;
  const double step =
      kStepInstructions + groups * (steps * 4 * kAccessInstructions + 4 * costs.channel) +
      turns * (steps * planes + products + groups * (8 * (costs.tile + planes - 1) + 2)) +
      groups * (reads + real(layout.weights) +
                8 * height * (costs.window + (halo.outer ? 3 * (planes - 1) : 2))) +
      (target.instruction.readsShared ? 0 : 3 * outer) + (planes - 1) * 2 * sums;
  const double instructions = trips * step +
                              turns * steps * real(layout.stepDepth) / 2 * (costs.rows + planes) +
                              sums * costs.results;
  // Where pixels are not half of the banks apart, stores or loads conflict.
  const double conflicts = layout.pitch % 8 == 0 ? 1 : 2;
  const double wavefronts = trips * 4 *
                            (turns * (steps * planes + 2 * groups * conflicts) +
                             groups * (reads + real(layout.weights) / 2));

  const double each = std::ceil(result.tiles / real(target.multiprocessors));
  result.issue = each * warps * instructions * kIssueCycles;
  result.shared = each * warps * wavefronts * kWavefrontCycles;
  result.tensor =
      each * warps * trips * 16 * 8 * 16 *
      (turns * products / kMmaSync.termsPerCycle + outer / target.instruction.termsPerCycle);
  result.memory = memoryBytesOf(graph) / kMemoryBytesPerCycle;
  if (const Store &store = graph.stores.front();
      store.access.back().index.isFunctionOfDim(halo.sides.front().axis)) {
    const double runs =
        kSectorBytes * 4.0 / real(shape.lanesAcross * store.element.getIntOrFloatBitWidth());
    result.memory += kPartialShare * std::max(runs * runs - 1, 0.0) *
                     fuse::usualBytesOf(store.value) / kMemoryBytesPerCycle;
  }
  result.latency = std::ceil(each / real(result.residency)) *
                   (instructions * kAloneCycles + trips * kStepWait + kBlockWait);
  double sum = 0;
  for (double part : {result.issue, result.shared, result.tensor, result.memory, result.latency})
    sum += std::pow(part, kOverlap);
  result.cycles =
      kLaunchCycles + std::pow(sum, 1 / kOverlap) * (result.residency == 1 ? 1 + kLoneShare : 1);
  return result;
}

} // namespace

HaloEstimate estimateHalo(const LoopGraph &graph, const Halo &halo, const HaloLayout &layout) {
  return estimate(graph, halo, layout, Costs(graph, halo));
}

Ranking rankHalo(const LoopGraph &graph) {
  Ranking all, ranked;
  const std::optional<Halo> halo = Halo::of(graph);
  if (!halo)
    return ranked;
  const Costs costs(graph, *halo);
  for (HaloLayout &layout : HaloLayout::allOf(graph, *halo))
    if (const HaloEstimate own = estimate(graph, *halo, layout, costs); own.cycles < HUGE_VAL) {
      layout.schedule.residency = own.residency;
      all.emplace_back(own.cycles, layout.schedule);
    }
  std::ranges::stable_sort(all, llvm::less_first());
  for (const auto &candidate : ArrayRef(all).take_front(kMaxRanked))
    if (!llvm::is_contained(ranked, candidate) &&
        !llvm::errorToBool(checkSchedule(graph, candidate.second)))
      ranked.push_back(candidate);
  return ranked;
}

} // namespace fusec
