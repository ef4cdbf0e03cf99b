#include "Loops/KernelPlan.h"

#include "Fuse/Elements.h"
#include "Loops/Legality.h"
#include "Loops/RelayLayout.h"

using namespace mlir;
using llvm::createStringError;

namespace fusec {

using fuse::Digit;
using fuse::Level;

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

/// Whether no more terms than the precision allows are summed in the tensor core's accumulator.
static bool flushesInTime(const Variables &variables, const MatrixLayout &matrix) {
  auto run = llvm::to_vector(
      llvm::concat<const unsigned>(matrix.pair, matrix.word, matrix.e, matrix.steps));
  // Only on mma.sync does the piped loop flush a product that is not split after its innermost
  // loop.
  if (variables.schedule.loop == fuse::MainLoop::Piped && !matrix.loops.empty() &&
      !isSplit(wordFormOf(variables.graph)) && !variables.graph.target().instruction.isAsynchronous)
    run.push_back(matrix.loops.back());
  return fuse::asConstant(variables.total(run)).value_or(INT64_MAX) <= maxRunOf(variables.graph);
}

/// The most shared memory that a block's exchanges take. Those between threads share a place, up to
/// the next one between blocks.
static int64_t scratchBytes(const Variables &variables) {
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
  Variables extended = variables;
  const RelayLayout relay(extended);
  for (const RelayLayout::Crossing &crossing : relay.crossings)
    most = std::max(most, relay.words * bytesOf(*crossing.node));
  return most;
}

static void addBoxes(KernelPlan &plan, const BoxStore &boxes) {
  plan.boxes = boxes;
  plan.sharedBytes += plan.variables.schedule.threads() / 32 * boxes.buffers * BoxStore::kBytes;
}

static int64_t patchBytes(const Variables &variables, const StageLayout &stage) {
  const int64_t patches = variables.schedule.stages * partsOf(wordFormOf(variables.graph));
  return static_cast<int64_t>(llvm::alignTo(patches * stage.slots * kSlotBytes, kSharedAlignment));
}

static llvm::Error planStaged(KernelPlan &plan, const MatrixLayout &matrix) {
  llvm::Expected<StageLayout> stage = StageLayout::of(plan.variables, matrix);
  if (!stage)
    return stage.takeError();
  plan.sharedBytes += patchBytes(plan.variables, *stage);
  plan.loop = std::move(*stage);
  return llvm::Error::success();
}

static llvm::Error planStack(KernelPlan &plan) {
  llvm::Expected<StackPlan> stack = StackPlan::of(plan.variables);
  if (!stack)
    return stack.takeError();
  for (const StageLayout &stage : llvm::make_second_range(stack->loops))
    plan.sharedBytes += patchBytes(plan.variables, stage);
  plan.matrix = stack->loops.back().first;
  plan.loop = std::move(*stack);
  return llvm::Error::success();
}

static llvm::Error planPiped(KernelPlan &plan, const MatrixLayout &matrix) {
  const fuse::Schedule &schedule = plan.variables.schedule;
  const Target target = plan.variables.graph.target();
  llvm::Expected<PipeLayout> pipe = PipeLayout::of(plan.variables, matrix);
  if (!pipe)
    return pipe.takeError();
  plan.sharedBytes += pipe->bytes;
  if (target.hasCopyEngine)
    plan.threads +=
        tradesRegisters(schedule) || pipe->feed.isRagged() || schedule.split != 0 ? kWarpgroup : 32;
  plan.loop = std::move(*pipe);
  if (schedule.boxes == 0)
    return llvm::Error::success();
  llvm::Expected<BoxStore> boxes = BoxStore::of(
      plan.variables, matrix, target.sharedBytesOfEach(schedule.residency) - plan.sharedBytes);
  if (!boxes)
    return boxes.takeError();
  addBoxes(plan, *boxes);
  return llvm::Error::success();
}

static llvm::Error planProduct(KernelPlan &plan) {
  llvm::Expected<MatrixLayout> matrix = MatrixLayout::of(plan.variables);
  if (!matrix)
    return matrix.takeError();
  if (!fuse::suitsTensorCores(cast<fuse::ContractOp>(matrix->product->op())) ||
      !flushesInTime(plan.variables, *matrix))
    return createStringError("it is not precise enough");
  plan.matrix = *matrix;
  return plan.variables.schedule.loop == fuse::MainLoop::Staged ? planStaged(plan, *matrix)
                                                                : planPiped(plan, *matrix);
}

static llvm::Expected<KernelPlan> planChain(const LoopGraph &graph,
                                            const fuse::Schedule &schedule) {
  const std::optional<Chain> chain = Chain::of(graph);
  if (!chain)
    return createStringError("its products are no chain");
  llvm::Expected<ChainLayout> layout = ChainLayout::of(graph, *chain, schedule);
  if (!layout)
    return layout.takeError();
  KernelPlan plan{.variables = {graph, schedule},
                  .loop = ChainPlan{*chain, *layout},
                  .threads = schedule.threads(),
                  .sharedBytes = layout->bytes};
  plan.matrix = MatrixLayout::ofChain(plan.variables);
  if (layout->hasProducer)
    plan.threads += 32 * (1 + layout->spareWarps());
  if (layout->boxes)
    addBoxes(plan, *layout->boxes);
  return plan;
}

static llvm::Error planHalo(KernelPlan &plan) {
  const LoopGraph &graph = plan.variables.graph;
  const std::optional<Halo> halo = Halo::of(graph);
  if (!halo)
    return createStringError("its first product has no window");
  llvm::Expected<HaloLayout> layout = HaloLayout::of(graph, *halo, plan.variables.schedule);
  if (!layout)
    return layout.takeError();
  plan.halo = {*halo, *layout};
  plan.sharedBytes += layout->bytes;
  return llvm::Error::success();
}

/// A kernel with one main loop, whose digits may be any.
static llvm::Error planLoop(KernelPlan &plan) {
  const LoopGraph &graph = plan.variables.graph;
  if (!givesWholeSummary(plan.variables))
    return createStringError("its tiles are no runs of the axes that it gathers over");
  plan.sharedBytes = scratchBytes(plan.variables);
  if (hasHalo(graph))
    if (llvm::Error flaw = planHalo(plan))
      return flaw;
  return plan.variables.schedule.loop == fuse::MainLoop::Direct ? llvm::Error::success()
                                                                : planProduct(plan);
}

llvm::Expected<KernelPlan> KernelPlan::of(const LoopGraph &graph, const fuse::Schedule &schedule) {
  if (std::string flaw = schedule.findFlaw(); !flaw.empty())
    return createStringError(flaw);
  if (schedule.loop == fuse::MainLoop::Chained || hasChain(graph))
    return planChain(graph, schedule);
  if (llvm::Error flaw = checkDigitsAndSettings(graph, schedule))
    return flaw;
  KernelPlan plan{.variables = {graph, schedule}, .threads = schedule.threads()};
  if (llvm::Error flaw = hasStack(graph) ? planStack(plan) : planLoop(plan))
    return flaw;
  if (plan.sharedBytes > graph.target().sharedBytes)
    return createStringError("it takes more shared memory than a block has");
  return plan;
}

} // namespace fusec
