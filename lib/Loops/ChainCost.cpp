#include "Loops/ChainCost.h"

#include "Fuse/Pairs.h"
#include "Loops/Budgets.h"
#include "Loops/ChainMasks.h"
#include "Loops/Work.h"

using namespace mlir;

namespace fusec {
namespace {

using Kind = Node::Kind;

/// The cycles that a warp on its own takes for an instruction, and the unit of special functions.
constexpr double kAloneCycles = 1.4, kSpecialCycles = 8;
/// From the end of a batch of products to the next instruction, for a load that is not started
/// early, and from one tile's last step to the next one's first.
constexpr double kBatchWait = 150, kLoadWait = 300, kTileWait = 900;
/// What the products of a step take longer if it is an odd number of instructions deep.
constexpr double kOddStepScale = 1.04;
/// With `mma.sync` each warp reads all of a tile from shared memory, and issues far more.
constexpr double kWarpScale = 2, kWarpIssueShare = 0.5;
/// What a multiprocessor gets from L2.
constexpr double kLevel2BytesPerCycle = 64;
/// What three warpgroups lose if they wait for their products, and the tensor cores are the limit.
constexpr double kCrowdedShare = 0.05;
/// What each line that is split as it lands adds, since the spare warps get in the others' way.
constexpr double kLandingCycles = 12;
/// Sparing the workspace copies of more bytes than this is worth up to this much more time.
constexpr double kFreeCopies = 16 << 20, kSparingScale = 1.3;
/// The factor for a chain of pairs, whose users count on it to take no workspace.
constexpr double kLandingPairsScale = 2;
/// Resources that are nearly as busy as the busiest still get in its way.
constexpr double kOverlap = 4, kSharingShare = 0.08;

/// What one warpgroup does in one step.
struct Step {
  double tensor = 60, issue = 80, special = 0;
  bool loads = false;
};

/// The cycles of a warpgroup for each column of results that it stores.
double storingCost(const LoopGraph &graph, const ChainLayout &layout) {
  return static_cast<double>(graph.stores.size()) * (layout.shape.boxes != 0 ? 2 : 14);
}

Step countStep(const LoopGraph &graph, const Chain &chain, const ChainLayout &layout,
               const ChainMasks &masks) {
  const auto length = static_cast<double>(layout.shape.step);
  const auto columns = static_cast<double>(layout.schedule.columns);
  const auto planes = static_cast<double>(chain.planes);
  const double terms = planes * (planes + 1) / 2;
  Step step;
  // An inner product reads both operands from shared memory, which may be the limit.
  for (const Chain::Inner &inner : chain.inner) {
    step.tensor += terms * static_cast<double>(paddedExtent(graph, inner.depth)) / 16 *
                   std::max(length / 2, 1.1 * (length / 4 + 16));
    step.issue += planes > 1 ? 1.5 * length / 2 : 0;
  }
  for (const Chain::Outer &outer : chain.outer) {
    const double sums = outer.values ? columns / 2 : 0;
    step.tensor += outer.values ? terms * length / 16 * std::max(sums, 16.0) : 0;
    step.issue += length / 2 *
                      (!outer.values ? 1
                       : planes > 1  ? 4 * planes
                                     : 1) +
                  sums * ((outer.isRepaired ? 1 : 0) + (planes > 1 ? 1 : 0));
  }
  if (chain.storesTerms())
    step.issue += length * storingCost(graph, layout);
  if (chain.top) {
    step.issue += 40 + 5 * length / 2;
    step.special += length / 2;
  }
  step.issue += static_cast<double>(layout.strips.values.size()) * length / 8;
  for (const Node *node : chain.inside) {
    if (!node->axes.test(chain.stream) || node->folds() || node == chain.exponential ||
        masks.isOnlyTested(*node) || masks.maskOf(*node) || layout.strips.covered.contains(node))
      continue;
    const double elements = node->axes.test(chain.row) ? length / 2 : length / 4;
    const bool loads = node->kind == Kind::Load || node->kind == Kind::Gather;
    step.loads |= loads;
    step.issue += elements * (loads ? 2 : costOf(*node) / 2);
    step.special += costOf(*node) > 4 ? elements : 0;
  }
  step.tensor *= layout.shape.step % 32 == 0 ? 1 : kOddStepScale;
  if (!layout.hasProducer) {
    step.issue += step.tensor * kWarpIssueShare;
    step.tensor *= kWarpScale;
  }
  return step;
}

/// What the parts of the operands take, where kernels of their own split them.
double copiedBytesOf(const LoopGraph &graph, const Chain &chain) {
  SetVector<const Node *> loads;
  for (const Chain::Inner &inner : chain.inner)
    loads.insert_range(std::array{inner.rows, inner.columns});
  for (const Chain::Outer &outer : chain.products())
    loads.insert(outer.values);
  double floats = 0;
  for (const Node *load : loads)
    floats += graph.bytesReached(load->value, load->axes);
  return floats * static_cast<double>(chain.planes) / 2;
}

} // namespace

ShapeEstimate estimateChain(const LoopGraph &graph, const Chain &chain, const ChainLayout &layout) {
  const ChainShape &shape = layout.shape;
  const ChainMasks masks(graph, chain);
  const Step step = countStep(graph, chain, layout, masks);
  auto parts = [&](unsigned axis, int64_t size) {
    return static_cast<double>(
        llvm::divideCeilSigned(std::max<int64_t>(graph.usualExtent(axis), 1), size));
  };
  double steps = parts(chain.stream, shape.step);
  // A mask is taken to leave half of the steps, and those that its edge crosses: more of them
  // if steps and rows end at different places.
  if (!masks.dead.empty()) {
    const double crossed = static_cast<double>(layout.rows()) / static_cast<double>(shape.step);
    const bool isAligned = shape.step % layout.rows() == 0 || layout.rows() % shape.step == 0;
    steps = std::min(steps, (steps + (isAligned ? std::max(crossed, 1.0) : crossed + 1)) / 2);
  }
  ShapeEstimate estimate{.registers = layout.registers};
  estimate.tiles =
      parts(chain.row, layout.rows()) * static_cast<double>(shape.slabs) *
      graph.points(graph.storeAxes - setOf({chain.row, chain.column.value_or(chain.stream)}));
  double fetched = 0, extra = kLaunchCycles;
  for (const Node *mask : masks.tabled)
    extra += kLaunchCycles + graph.points(mask->axes) / kMemoryBytesPerCycle;
  double splitLines = 0;
  for (const ChainLayout::Tile &tile : layout.tiles) {
    const double elements = static_cast<double>(tile.elements()) * (tile.stays ? 1 : steps);
    const auto planes = static_cast<double>(chain.planes);
    fetched += elements * (shape.split != 0 ? 4 : 2 * planes);
    if (shape.split != 0)
      splitLines += elements / ChainLayout::kWidth;
    else if (chain.planes > 1)
      extra += kLaunchCycles + graph.bytesReached(tile.load->value, tile.load->axes) *
                                   static_cast<double>(2 + chain.planes) / 2 / kMemoryBytesPerCycle;
  }
  const auto multiprocessors = static_cast<double>(graph.target().multiprocessors);
  // Where steps are skipped, a block takes its tiles in pairs.
  const double together =
      !layout.hasProducer || masks.dead.empty() || parts(chain.row, layout.rows()) == 1 ? 1 : 2;
  const double each = together * std::ceil(estimate.tiles / together / multiprocessors);
  const double waves = together * std::ceil(each / together / static_cast<double>(shape.residency));
  const auto warpgroups = static_cast<double>(shape.warpgroups);
  const double finish =
      static_cast<double>(chain.column ? layout.schedule.columns : 0) * storingCost(graph, layout);
  const double waits =
      kBatchWait * (layout.overlaps ? 1 : 2) + (step.loads && !layout.loadsEarly ? kLoadWait : 0);
  estimate.tensor = each * warpgroups * steps * step.tensor;
  estimate.issue =
      each * warpgroups * (steps * std::max(step.issue, step.special * kSpecialCycles) + finish);
  estimate.latency =
      waves * (steps * (step.tensor + waits +
                        std::max(step.issue * kAloneCycles, step.special * kSpecialCycles)) +
               kTileWait + finish * kAloneCycles);
  extra += each * splitLines * kLandingCycles;
  estimate.level2 = each * fetched / kLevel2BytesPerCycle;
  estimate.memory = memoryBytesOf(graph) / kMemoryBytesPerCycle;
  double cycles = estimate.overlapped(kOverlap);
  // Two stages hide little of memory's latency, and a ring that frees its stages late even less.
  const bool isLate = layout.overlaps && llvm::any_of(layout.tiles, [](const auto &tile) {
                        return tile.feedsInner && tile.feedsOuter;
                      });
  const double shallow = (isLate ? 0.3 : 0.01) / std::pow(static_cast<double>(shape.stages - 1), 2);
  // Turns pay where a warpgroup has one long batch of products, and as long a time without. They
  // also keep three warpgroups from falling into step.
  const bool paysTurns = shape.warpgroups > 1 && steps > 2 &&
                         (chain.top ? layout.overlaps || shape.warpgroups > 2
                                    : llvm::range_size(chain.products()) > 1);
  if (shape.warpgroups > 2 && !layout.overlaps && estimate.tensor > estimate.issue)
    cycles *= 1 + kCrowdedShare;
  // Blocks that share a multiprocessor each fetch and wait for themselves.
  cycles *= 1 + kSharingShare * static_cast<double>(shape.residency - 1);
  estimate.cycles = extra + cycles * (1 + shallow) * ((shape.turns != 0) == paysTurns ? 1 : 1.03);
  return estimate;
}

Ranking rankChain(const LoopGraph &graph) {
  constexpr std::array<int64_t, 3> kTeams[] = {{2, 1, 0}, {3, 1, 0}, {1, 1, 0}, {1, 2, 0},
                                               {1, 3, 0}, {2, 1, 1}, {1, 1, 1}};
  constexpr int64_t kMostStages = 4;
  Ranking ranked;
  const std::optional<Chain> chain = Chain::of(graph);
  if (!chain)
    return ranked;
  // Adds the shape with as many stages as fit.
  auto add = [&](ChainShape shape) {
    for (shape.stages = kMostStages; shape.stages >= 2; --shape.stages)
      if (const auto layout = llvm::expectedToOptional(ChainLayout::of(graph, *chain, shape))) {
        ranked.emplace_back(estimateChain(graph, *chain, *layout).cycles, layout->schedule);
        return true;
      }
    return false;
  };
  const int64_t longest = std::clamp<int64_t>(paddedExtent(graph, chain->stream), 32, 256);
  for (const int64_t slabs : {1, 2})
    for (auto [warpgroups, residency, split] : kTeams)
      for (int64_t step = 16; step <= longest; step += 16) {
        // Boxes are faster wherever they fit.
        ChainShape shape{warpgroups, step, 0, residency, 1, 0, split, slabs};
        shape.boxes = (chain->column || chain->storesTerms()) && add(shape) ? 1 : 0;
        if (shape.boxes == 0 && !add(shape))
          break;
        shape.turns = 1;
        add(shape);
      }
  std::ranges::stable_sort(ranked, llvm::less_first());
  const auto lands = llvm::find_if(ranked, [](const auto &one) { return one.second.split != 0; });
  const auto pairs = fuse::Pairs::of(cast<fuse::ContractOp>(chain->inner.front().product->op()));
  const double afforded = pairs && pairs->areAlike                     ? kLandingPairsScale
                          : copiedBytesOf(graph, *chain) > kFreeCopies ? kSparingScale
                                                                       : 1;
  if (lands != ranked.end() && lands->first < afforded * ranked.front().first) {
    // It counts as no slower, or storing the terms might seem the better choice.
    lands->first = ranked.front().first;
    std::rotate(ranked.begin(), lands, lands + 1);
  }
  return ranked;
}

} // namespace fusec
