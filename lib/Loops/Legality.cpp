#include "Loops/Legality.h"

#include "Fuse/Elements.h"
#include "Loops/BoxStore.h"
#include "Loops/ChainLayout.h"
#include "Loops/RelayLayout.h"
#include "Loops/StageLayout.h"
#include "Loops/Target.h"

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

int64_t maxRanks(const LoopGraph &graph) {
  return graph.contraction() || graph.summary() ? 1 : Target::of(graph.program().getArch()).ranks;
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
  IndexSet spreadable = spreadableAxes(graph), prologue = prologueAxes(graph), rest;
  const IndexSet broadcast = broadcastAxes(graph);
  SmallVector<int64_t> covered(graph.axes.size(), 1);
  for (const Digit &digit : schedule.digits) {
    if (digit.axis >= graph.axes.size())
      return createStringError("it has no axis %u", digit.axis);
    if (digit.level == Level::Grid && !spreadable.test(digit.axis))
      return createStringError("axis %u cannot span blocks", digit.axis);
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

/// Whether each tile that runs gives one of the summary's partial states, and all are given.
static bool givesWholeSummary(const Variables &variables) {
  const Node *summary = variables.graph.summary();
  if (!summary)
    return true;
  // The piped loop also skips the tiles that lie past the end of a split axis.
  if (variables.schedule.loop == fuse::MainLoop::Piped && !summary->bounds.empty())
    return false;
  return llvm::all_of(variables.summaryTile(), [&](const Bound &bound) {
    return variables.withinBlock(setOf(bound.index)).empty() &&
           !setOf(bound.index).intersects(setOf(variables.carriedLoops()));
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

/// Whether no more terms than the precision allows are summed in the tensor core's accumulator.
static bool flushesInTime(const Variables &variables, const MatrixLayout &matrix) {
  auto run = llvm::to_vector(
      llvm::concat<const unsigned>(matrix.pair, matrix.word, matrix.e, matrix.steps));
  // Only on mma.sync does the piped loop flush a product that is not split after its innermost
  // loop.
  if (variables.schedule.loop == fuse::MainLoop::Piped && !matrix.loops.empty() &&
      !isSplit(wordFormOf(variables.graph)) &&
      !Target::of(variables.graph.program().getArch()).warpgroups)
    run.push_back(matrix.loops.back());
  return fuse::asConstant(variables.total(run)).value_or(INT64_MAX) <= maxRunOf(variables.graph);
}

/// The shared memory that the main loop keeps to itself.
static llvm::Expected<int64_t> mainLoopBytes(Variables &variables) {
  const LoopGraph &graph = variables.graph;
  const fuse::Schedule &schedule = variables.schedule;
  if (schedule.loop == fuse::MainLoop::Direct)
    return 0;
  llvm::Expected<MatrixLayout> matrix = MatrixLayout::of(variables);
  if (!matrix)
    return matrix.takeError();
  if (!fuse::suitsTensorCores(cast<fuse::ContractOp>(matrix->product->op())) ||
      !flushesInTime(variables, *matrix))
    return createStringError("it is not precise enough");
  if (schedule.loop == fuse::MainLoop::Staged) {
    llvm::Expected<StageLayout> stage = StageLayout::of(variables, *matrix);
    if (!stage)
      return stage.takeError();
    return llvm::alignTo(schedule.stages * planesOf(wordFormOf(graph)) * stage->slots * kSlotBytes,
                         kSharedAlignment);
  }
  llvm::Expected<PipeLayout> pipe = PipeLayout::of(variables, *matrix);
  if (!pipe)
    return pipe.takeError();
  if (schedule.boxes == 0)
    return pipe->bytes;
  llvm::Expected<BoxStore> store = BoxStore::of(variables, *matrix, 0);
  if (!store)
    return store.takeError();
  return pipe->bytes + schedule.threads() / 32 * BoxStore::kBytes;
}

// Exchanges between threads share a place, up to the next one between blocks.
int64_t scratchBytes(Variables &variables) {
  const fuse::Schedule &schedule = variables.schedule;
  auto bytesOf = [](const Node &node) -> int64_t {
    return fuse::registerBytesOf(node.value) *
           (node.folds() ? std::ssize(node.monoid().components) : 1);
  };
  int64_t most = 0, inboxes = 0, places = 1;
  for (const Node &node : variables.graph.nodes) {
    int64_t warps = 1, ranks = 1, states = 1;
    for (const Digit &digit : schedule.digits)
      if (digit.level == Level::Warp && llvm::is_contained(node.folded, digit.axis))
        warps *= digit.size;
      else if (digit.level == Level::Rank && llvm::is_contained(node.folded, digit.axis))
        ranks *= digit.size;
      else if (digit.level <= Level::Warp && node.axes.test(digit.axis))
        states *= digit.size;
    most = std::max(most, warps > 1 ? warps * states * bytesOf(node) : 0);
    inboxes += ranks > 1 ? ranks * states * bytesOf(node) + 3 * kSharedAlignment : 0;
    places += ranks > 1 ? 1 : 0;
  }
  if (schedule.relayout == 0)
    return places * most + inboxes;
  const RelayLayout relay(variables);
  return std::max(most, relay.words * bytesOf(*relay.crossing));
}

llvm::Error checkSchedule(const LoopGraph &graph, const fuse::Schedule &schedule) {
  if (std::string flaw = schedule.findFlaw(); !flaw.empty())
    return createStringError(flaw);
  if (schedule.loop == fuse::MainLoop::Chained || hasChain(graph)) {
    const std::optional<Chain> chain = Chain::of(graph);
    return chain ? ChainLayout::of(graph, *chain, schedule).takeError()
                 : createStringError("its products are no chain");
  }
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
  Variables variables(graph, schedule);
  if (!givesWholeSummary(variables))
    return createStringError("its tiles are no runs of the axes that it gathers over");
  llvm::Expected<int64_t> bytes = mainLoopBytes(variables);
  if (!bytes)
    return bytes.takeError();
  if (*bytes + scratchBytes(variables) > Target::of(graph.program().getArch()).sharedBytes)
    return createStringError("it takes more shared memory than a block has");
  return llvm::Error::success();
}

} // namespace fusec
