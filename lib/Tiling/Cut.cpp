#include "Tiling/Cut.h"

#include "Fuse/Elements.h"
#include "Loops/Prune.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace fusec::tiling {

using namespace fuse;

/// A shorter reduction is not worth spreading, and with more results the GPU is busy already.
static constexpr double kMinTerms = 256, kMaxProductResults = 1 << 22, kMaxResults = 1 << 20;
static constexpr size_t kMaxCuts = 2;
/// What the partial states may take of the workspace.
static constexpr double kMaxPartialBytes = 48 << 20;

double Cut::cyclesAfter(const Estimate &first) const {
  double bytes = stateBytes * first.partials;
  return bytes > kMaxPartialBytes ? HUGE_VAL : restCycles + 2 * bytes / kMemoryBytesPerCycle;
}

double stateBytesOf(Operation *reduction) {
  const Value state = reduction->getResult(0);
  return static_cast<double>(registerBytesOf(state)) * usualElementsOf(state) *
         reduction->getNumResults();
}

/// Whether both sides of the cut would compute a reduction, each with its own rounding, so that an
/// extreme from one side could lie below an element on the other.
static bool partsExtremeFromElements(const Workload &work, unsigned cut) {
  const LoopGraph &graph = work.graph;
  auto isExtreme = [](const Node &node) {
    return llvm::any_of(node.op()->getResults(), isExtremum);
  };
  bool meetsElements = false, isRepeated = false;
  for (const Node &node : graph.nodes)
    if (node.broadcastsBack && isExtreme(node))
      LoopGraph::walk(node,
                      [&](const Node &below) { meetsElements |= &below == &graph.nodes[cut]; });
  DenseSet<const Workload::Step *> rest;
  for (const auto &store : work.stores)
    work.walk(store.first, [&](const Workload::Step &step) { rest.insert(&step); }, cut);
  work.walk(cut, [&](const Workload::Step &step) {
    const auto number = static_cast<unsigned>(&step - work.steps.data());
    isRepeated |= number != cut && graph.nodes[number].folds() && !isExtreme(graph.nodes[number]) &&
                  rest.contains(&step);
  });
  return meetsElements && isRepeated;
}

/// Of reductions side by side, the longest comes first. A cut takes the rest to fill the GPU, so
/// cuts at a shorter one could leave it to a single block.
static bool liesBesideLonger(const Workload &work, unsigned fold, ArrayRef<unsigned> others) {
  auto isBelow = [&](unsigned lower, unsigned upper) {
    bool found = false;
    work.walk(upper, [&](const Workload::Step &step) { found |= &step == &work.steps[lower]; });
    return found;
  };
  auto lengthOf = [&](unsigned root) {
    double length = 0;
    work.walk(root, [&](const Workload::Step &step) {
      length += work.points(step.axes | step.folded) * (1 + step.cost);
    });
    return length;
  };
  return llvm::any_of(others, [&](unsigned other) {
    return !isBelow(other, fold) && !isBelow(fold, other) && lengthOf(other) > lengthOf(fold);
  });
}

SmallVector<Cut> findCuts(const Workload &work) {
  SmallVector<unsigned> folds;
  for (auto [number, node] : llvm::enumerate(work.graph.nodes)) {
    const Workload::Step &step = work.steps[number];
    const double terms = work.points(step.folded), results = work.points(step.axes);
    if (step.reduces() && terms >= kMinTerms &&
        results <= (node.kind == Node::Kind::Contract ? kMaxProductResults : kMaxResults) &&
        !partsExtremeFromElements(work, number))
      folds.push_back(number);
  }
  SmallVector<std::pair<double, Cut>> cuts;
  for (unsigned number : folds) {
    if (liesBesideLonger(work, number, folds))
      continue;
    double bytes = 0, instructions = 0;
    for (const auto &[source, stream] : work.stores) {
      bytes += stream.bytes;
      work.walk(
          source,
          [&](const Workload::Step &above) {
            bytes += above.stream.bytes;
            instructions += work.points(above.axes | above.folded) * above.cost;
          },
          number);
    }
    const double rest = kLaunchCycles * 1.5 + 1.3 * bytes / kMemoryBytesPerCycle +
                        instructions / 100 / static_cast<double>(work.target.multiprocessors);
    Operation *op = work.graph.nodes[number].op();
    cuts.emplace_back(work.points(work.steps[number].folded), Cut{op, rest, stateBytesOf(op)});
  }
  llvm::stable_sort(cuts, [](const auto &a, const auto &b) { return a.first > b.first; });
  cuts.truncate(std::min(cuts.size(), kMaxCuts));
  return llvm::to_vector(llvm::make_second_range(cuts));
}

static TensorType withLeading(AffineExpr size, Operation *reduction) {
  SmallVector<AffineExpr> shape{size};
  llvm::append_range(shape, typeOf(reduction->getResult(0)).getShape());
  return TensorType::get(shape, registerTypeOf(reduction->getResult(0)));
}

SmallVector<Type> partialTypes(Operation *reduction, AffineExpr partials) {
  return SmallVector<Type>(reduction->getNumResults(), withLeading(partials, reduction));
}

void mergePartials(Operation *reduction, ValueRange partials) {
  auto group = reduction->getParentOfType<GroupOp>();
  group.getInputsMutable().append(partials);
  SmallVector<Value> states = llvm::map_to_vector(partials, [&](Value output) -> Value {
    return group.getBody()->addArgument(output.getType(), output.getLoc());
  });
  OpBuilder builder(reduction);
  auto reduce = dyn_cast<ReduceOp>(reduction);
  auto merge = ReduceOp::create(builder, reduction->getLoc(),
                                partialTypes(reduction, builder.getAffineConstantExpr(1)),
                                reduce ? reduce.getMonoid() : "sum", states, ArrayRef<int64_t>{0});
  AffineMap squeezed = builder.getMultiDimIdentityMap(typeOf(reduction->getResult(0)).getRank())
                           .insertResult(builder.getAffineConstantExpr(0), 0);
  for (auto [result, merged] : llvm::zip(reduction->getResults(), merge.getStates()))
    result.replaceAllUsesWith(ViewOp::create(builder, reduction->getLoc(), result.getType(), merged,
                                             squeezed, FloatAttr()));
  prune(group);
}

void cutGroup(GroupOp group, Operation *reduction, const Schedule &schedule, AffineExpr partials) {
  OpBuilder builder(group);
  auto first =
      GroupOp::create(builder, reduction->getLoc(), partialTypes(reduction, partials),
                      group.getName(), group.getInputs(), builder.getAttr<ScheduleAttr>(schedule),
                      builder.getStringAttr("its reduction spans blocks"));
  IRMapping copies;
  group.getRegion().cloneInto(&first.getRegion(), copies);
  first.getBody()->getTerminator()->setOperands(copies.lookup(reduction)->getResults());
  prune(first);
  group.setName((group.getName() + "_finish").str());
  mergePartials(reduction, first.getOutputs());
}

} // namespace fusec::tiling
