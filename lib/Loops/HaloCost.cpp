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
/// For addresses, and the most threads for which those suffice.
constexpr int64_t kSpareRegisters = 40, kMostThreads = 1024;
constexpr double kMostWeightsInHand = 16;
/// Split floats fit into this share of their registers, but a shape that needs more than a thread
/// can have is slow.
constexpr double kSplitShare = 0.6;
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

double real(int64_t count) { return static_cast<double>(count); }

/// A thread's results along each side.
SmallVector<int64_t, 3> blockOf(const Halo &halo, const HaloShape &shape) {
  SmallVector<int64_t, 3> block(halo.sides.size(), 1);
  block[0] = 2;
  block[halo.down()] *= shape.height;
  return block;
}

/// Sets the registers, and how many blocks fit a multiprocessor.
void fit(const LoopGraph &graph, const Halo &halo, const HaloLayout &layout, HaloEstimate &result) {
  const HaloShape &shape = layout.shape;
  // Split floats take a second set of sums, and more than twice the words.
  const int64_t planes = isSplit(wordFormOf(graph)) ? 2 : 1, threads = 32 * shape.warps;
  const int64_t sums = shape.height * layout.schedule.columns / 2 * planes;
  const int64_t windows =
      4 * shape.height * (1 + shape.channels / HaloLayout::kGroup * planes * planes);
  // For each of four channels, some weights and one line of pixels.
  const double inHand = std::min(graph.points(setOf(halo.window->folded)), kMostWeightsInHand) +
                        spanOf(graph, halo.sides[0], blockOf(halo, shape)[0]);
  const double held = real(sums + windows) + 4 * inHand;
  result.registers = kSpareRegisters + static_cast<int64_t>(held * (planes > 1 ? kSplitShare : 1));
  if (kSpareRegisters + static_cast<int64_t>(held) > registersOfEach(threads))
    return;
  // The two patches of the last product, as if of floats.
  const int64_t bytes =
      layout.bytes + 2 * layout.schedule.columns * shape.channels * (planes > 1 ? 6 : 4);
  auto fits = [&](int64_t blocks) {
    return blocks * threads <= kMostThreads &&
           result.registers <= registersOfEach(blocks * threads) &&
           bytes <= graph.target().sharedBytesOfEach(blocks);
  };
  while (fits(result.residency + 1))
    ++result.residency;
}

/// What a store costs more, as a share, if the lanes across fill only a part of a sector.
double partialShareOf(const Store &store, const Halo &halo, const HaloShape &shape) {
  if (!store.access.back().index.isFunctionOfDim(halo.sides.front().axis))
    return 0;
  const double runs =
      kSectorBytes / real(shape.lanesAcross * store.element.getIntOrFloatBitWidth() / 4);
  return kPartialShare * std::max(runs * runs - 1, 0.0);
}

HaloEstimate estimate(const LoopGraph &graph, const Halo &halo, const HaloLayout &layout,
                      const Costs &costs) {
  HaloEstimate result;
  fit(graph, halo, layout, result);
  if (result.residency == 0)
    return result;
  const HaloShape &shape = layout.shape;
  const Target target = graph.target();
  const WordForm form = wordFormOf(graph);
  const double warps = real(shape.warps), turns = real(layout.turns()), steps = real(layout.steps);
  const double planes = real(partsOf(form)), terms = planes * (planes + 1) / 2;
  const double groups = real(shape.channels / HaloLayout::kGroup), height = real(shape.height);
  const double trips = std::ceil(graph.points(setOf(halo.channel)) / real(shape.channels));
  const double sums = height * real(layout.schedule.columns) / 2, weights = real(layout.weights);
  double reads = result.tiles = 1;
  for (auto [side, own, all] : llvm::zip(halo.sides, blockOf(halo, shape), layout.results)) {
    result.tiles *= std::ceil(graph.points(setOf(side.axis)) / real(all));
    reads *= spanOf(graph, side, own);
  }

  // What one warp does in one step, and in all.
  const double products = groups * 2 * steps * terms;
  const double outer = groups * 16 / real(layout.stepDepth) * terms * sums / 4;
  const double step =
      kStepInstructions + groups * (steps * 4 * kAccessInstructions + 4 * costs.channel) +
      turns * (steps * planes + products + groups * (8 * (costs.tile + planes - 1) + 2)) +
      groups *
          (reads + weights + 8 * height * (costs.window + (halo.outer ? 4 * (planes - 1) : 2))) +
      (target.instruction.readsShared ? 0 : 3 * outer) + (isSplit(form) ? sums : 0);
  const double instructions = trips * step +
                              turns * steps * real(layout.stepDepth) / 2 * (costs.rows + planes) +
                              sums * costs.results;
  // Where pixels are not half of the banks apart, stores or loads conflict.
  const double conflicts = layout.pitch % 8 == 0 ? 1 : 2;
  const double wavefronts =
      trips * 4 *
      (turns * (steps * planes + 2 * groups * conflicts) + groups * (reads + weights / 2));

  const double each = std::ceil(result.tiles / real(target.multiprocessors));
  const Store &store = graph.stores.front();
  result.issue = each * warps * instructions * kIssueCycles;
  result.shared = each * warps * wavefronts * kWavefrontCycles;
  result.tensor =
      each * warps * trips * 16 * 8 * 16 *
      (turns * products / kMmaSync.termsPerCycle + outer / target.instruction.termsPerCycle);
  result.memory = (memoryBytesOf(graph) +
                   partialShareOf(store, halo, shape) * fuse::usualBytesOf(store.value)) /
                  kMemoryBytesPerCycle;
  result.latency = std::ceil(each / real(result.residency)) *
                   (instructions * kAloneCycles + trips * kStepWait + kBlockWait);
  result.cycles =
      kLaunchCycles + result.overlapped(kOverlap) * (result.residency == 1 ? 1 + kLoneShare : 1);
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
