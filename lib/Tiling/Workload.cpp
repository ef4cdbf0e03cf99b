#include "Tiling/Workload.h"

#include "Fuse/Constants.h"
#include "Fuse/Elements.h"
#include "Loops/BoxStore.h"
#include "Loops/Legality.h"
#include "Loops/RelayLayout.h"
#include "Loops/Work.h"

#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;

namespace fusec::tiling {

using Kind = Node::Kind;

/// No access cares for more alignment than this many elements.
static constexpr int64_t kAmpleAlignment = 64;
/// How many rows lie between those that a gather reads one after another, for all that is known.
static constexpr int64_t kScatteredRows = 3;
/// Rows up to this length gain nothing from a cluster.
static constexpr double kMaxUnsharedRow = 32 << 10;

static AxisMask maskOf(const IndexSet &set) {
  AxisMask mask = 0;
  for (unsigned axis : set)
    mask |= AxisMask{1} << axis;
  return mask;
}

static SmallVector<int64_t> usualSizes(const LoopGraph &graph) {
  return llvm::map_to_vector(graph.program().getSignature().getDims(),
                             [](fuse::OpenDimAttr dim) { return dim.getUsual(); });
}

static Stream streamOf(const LoopGraph &graph, const Access &access, Value tensor, Type element) {
  SmallVector<AffineExpr> extents = graph.extents();
  SmallVector<int64_t> symbols = usualSizes(graph), point(extents.size(), 0);
  AffineExpr position = fuse::simplify(positionOf(access, graph.context()), extents);
  fuse::LinearForm form = fuse::LinearForm::of(position);
  Stream stream{.offset = form.constant,
                .elementBytes = llvm::divideCeilSigned(element.getIntOrFloatBitWidth(), 8)};
  stream.strides.assign(extents.size(), 0);
  stream.alignments.assign(extents.size(), kAmpleAlignment);
  int64_t origin = fuse::evaluate(position, point, symbols);
  for (auto [atom, weight] : form.terms)
    for (unsigned axis : fuse::variablesOf(atom)) {
      stream.alignments[axis] = std::min(stream.alignments[axis], weight & -weight);
      // Where an index divides, the first step and the average one differ.
      for (int64_t steps : {int64_t{1}, std::clamp<int64_t>(graph.usualExtent(axis) - 1, 1, 64)}) {
        point[axis] = steps;
        int64_t moved = std::abs(fuse::evaluate(position, point, symbols) - origin);
        stream.strides[axis] = std::max({stream.strides[axis], moved / steps, int64_t{1}});
      }
      point[axis] = 0;
    }
  stream.bytes = graph.bytesReached(tensor, setOf(position));
  stream.padded = llvm::any_of(access, [&](const Bound &bound) {
    return !fuse::isWithin(bound.index, bound.size, extents);
  });
  return stream;
}

/// A gather is priced as a load whose indices lead to rows far apart.
static Stream streamOfGather(const LoopGraph &graph, const Node &node) {
  Bound place = node.bounds.front();
  for (auto [operand, stride] : llvm::zip_equal(node.operands, node.strides))
    for (unsigned axis : operand.node->axes)
      place.index = place.index + getAffineDimExpr(axis, graph.context()) * stride * kScatteredRows;
  Stream stream = streamOf(graph, {place}, node.source, fuse::typeOf(node.source).getElementType());
  stream.padded = false;
  return stream;
}

/// The share of the points of its axes at which `bound` holds, from the first of them.
static double shareOf(const LoopGraph &graph, const Bound &bound) {
  constexpr double kMostPoints = 1024;
  SmallVector<int64_t> symbols = usualSizes(graph), point(graph.axes.size(), 0);
  double points = graph.points(setOf(bound.index));
  if (points > kMostPoints || points < 1)
    return 1;
  int64_t size = graph.program().getUsual(bound.size), inside = 0;
  for (int64_t number = 0; number < static_cast<int64_t>(points); ++number) {
    int64_t rest = number;
    for (unsigned axis : fuse::variablesOf(bound.index))
      point[axis] = std::exchange(rest, rest / graph.usualExtent(axis)) % graph.usualExtent(axis);
    int64_t index = fuse::evaluate(bound.index, point, symbols);
    inside += index >= 0 && index < size ? 1 : 0;
  }
  return static_cast<double>(std::max<int64_t>(inside, 1)) / points;
}

static SmallVector<Move, 0> movesOf(const LoopGraph &graph, const Node &operand) {
  Variables axes(graph, {});
  Placement identity;
  for (const Axis &axis : graph.axes)
    identity.push_back(axes[axes.add(axis.name, axis.extent, fuse::Level::Register)]);
  auto forms = llvm::map_to_vector(axes.indicesOf(operand, identity), fuse::LinearForm::of);
  SmallVector<Move, 0> moves(graph.axes.size());
  SmallVector<SmallVector<int64_t>> directions(1);
  SetVector<AffineExpr> atoms;
  for (const fuse::LinearForm &form : forms)
    for (auto [atom, weight] : form.terms)
      atoms.insert(atom);
  for (AffineExpr atom : atoms) {
    auto steps = llvm::map_to_vector(forms, [&](const auto &form) { return form.weightOf(atom); });
    int64_t step = 0;
    for (int64_t &one : steps)
      step = std::gcd(step, one = std::abs(one));
    for (int64_t &one : steps)
      one /= step;
    const SmallVector<unsigned> used = fuse::variablesOf(atom);
    for (unsigned axis : used) {
      // An axis that enters in several ways, or together with another, goes its own way.
      if (used.size() > 1 || moves[axis].direction != 0) {
        moves[axis] = {static_cast<unsigned>(directions.size()), 1};
        directions.emplace_back();
        continue;
      }
      if (!llvm::is_contained(directions, steps))
        directions.push_back(steps);
      moves[axis] = {static_cast<unsigned>(llvm::find(directions, steps) - directions.begin()),
                     step};
      if (fuse::Interval range = fuse::rangeOf(atom, axes.extents); !isa<AffineDimExpr>(atom))
        moves[axis].reach = range.high - range.low + 1;
    }
  }
  return moves;
}

Workload::Workload(const LoopGraph &graph)
    : graph(graph), target(graph.target()), stored(maskOf(graph.storeAxes)),
      spreadable(maskOf(spreadableAxes(graph))), prologue(maskOf(prologueAxes(graph))),
      broadcast(maskOf(broadcastAxes(graph))), scanned(maskOf(scannedAxes(graph))) {
  for (auto [number, axis] : llvm::enumerate(graph.axes)) {
    extents.push_back(std::max<int64_t>(graph.usualExtent(number), 1));
    all |= AxisMask{1} << number;
    open |= AxisMask{fuse::asConstant(axis.extent) ? 0U : 1U} << number;
  }
  sharesRows =
      maxRanks(graph) > 1 && (broadcast & open) == 0 && points(broadcast) > kMaxUnsharedRow;
  DenseMap<const Node *, unsigned> numbers;
  for (const Node &node : graph.nodes) {
    numbers[&node] = steps.size();
    Step step{node.kind, maskOf(node.axes), maskOf(setOf(node.folded)), {}, costOf(node)};
    for (Ref operand : node.operands)
      step.operands.push_back(numbers[operand.node]);
    if (node.folds()) {
      step.components = static_cast<int>(node.monoid().components.size());
      step.isCoupled = node.monoid().join.empty();
    }
    step.words = static_cast<int>(fuse::registerBytesOf(node.value) / 4);
    step.cost *= step.words;
    if (node.kind == Kind::Load)
      step.stream =
          streamOf(graph, node.bounds, node.value, fuse::typeOf(node.value).getElementType());
    step.stream.isCached = node.kind == Kind::Load && newBytesOf(graph, node) == 0;
    if (node.kind == Kind::Gather) {
      step.kind = Kind::Load;
      step.stream = streamOfGather(graph, node);
    }
    steps.push_back(step);
  }
  for (const Node &node : llvm::reverse(graph.nodes))
    for (Ref operand : node.operands)
      steps[numbers[operand.node]].isEarly |= node.broadcastsBack || steps[numbers[&node]].isEarly;
  for (const Store &store : graph.stores)
    stores.emplace_back(numbers[store.source.node],
                        streamOf(graph, store.access, store.value, store.element));
  for (const Node *summary : graph.summaryNodes())
    summarised = steps[summaries.emplace_back(numbers[summary])].folded;
  for (const Step &step : steps)
    if (step.kind == Kind::Load && (!mainLoad || step.stream.bytes > mainLoad->bytes))
      mainLoad = &step.stream;
  main = mainLoad && mainLoad->bytes > stores[0].second.bytes ? mainLoad : &stores[0].second;
  for (auto [relayout, crossing] : llvm::enumerate(crossings))
    if (const Node *node = crossingOf(graph, static_cast<int64_t>(relayout));
        node && node->axes == graph.storeAxes)
      crossing = numbers[node];
  // Each of several results would cross on its own.
  if (crossings[2] == crossings[1] || (crossings[1] && stores.size() > 1))
    crossings[2].reset();
  if (const Node *node = graph.contraction()) {
    product = numbers[node];
    form = wordFormOf(graph);
    maxRun = maxRunOf(graph);
    isPlain = hasPlainOperands(graph);
    if (auto group = dyn_cast<fuse::GroupOp>(node->op()->getParentOp())) {
      const DenseSet<Value> constants = fuse::findConstants(group);
      for (auto [step, operand] : llvm::zip(steps[*product].operands, node->op()->getOperands()))
        steps[step].isPrepared = constants.contains(operand);
    }
    for (auto [operand, rows, columns, presplit] :
         llvm::zip(node->operands, asRows, asColumns, presplits)) {
      rows = majorOf(graph, *operand.node, true);
      columns = majorOf(graph, *operand.node, false);
      if (columns)
        presplit = presplitOf(graph, *operand.node);
    }
    if (asRows[0] && asRows[1]) {
      rowAlignment = rowAlignmentOf(graph);
      boxAxis = boxStoreAxis(graph);
    }
    for (const Bound &bound : node->bounds) {
      conditions.push_back({maskOf(setOf(bound.index)), shareOf(graph, bound)});
      live |= conditions.back().axes;
      liveShare *= conditions.back().share;
    }
    for (auto [operand, own] : llvm::zip(node->operands, moves))
      own = movesOf(graph, *operand.node);
  }
}

void Workload::walk(unsigned root, function_ref<void(const Step &)> visit,
                    std::optional<unsigned> stop) const {
  llvm::SmallBitVector reached(root + 1);
  reached.set(root);
  for (int step = static_cast<int>(root); step >= 0; step = reached.find_prev(step)) {
    if (static_cast<unsigned>(step) == stop)
      continue;
    visit(steps[step]);
    for (unsigned operand : steps[step].operands)
      reached.set(operand);
  }
}

const Stream *Workload::largestBelow(unsigned step) const {
  const Stream *largest = nullptr;
  walk(step, [&](const Step &below) {
    if (below.kind == Kind::Load && (!largest || below.stream.bytes > largest->bytes))
      largest = &below.stream;
  });
  return largest;
}

SmallVector<unsigned> Workload::byStride(AxisMask mask, const Stream *stream) const {
  SmallVector<unsigned> order;
  for (unsigned axis = extents.size(); axis-- > 0;)
    if (has(mask, axis))
      order.push_back(axis);
  auto stride = [&](unsigned axis) {
    return stream && stream->strides[axis] != 0 ? stream->strides[axis] : INT64_MAX;
  };
  llvm::stable_sort(order, [&](unsigned a, unsigned b) { return stride(a) < stride(b); });
  return order;
}

double Workload::points(AxisMask mask) const {
  double count = 1;
  for (auto [axis, extent] : llvm::enumerate(extents))
    count *= has(mask, axis) ? static_cast<double>(extent) : 1;
  return count;
}

} // namespace fusec::tiling
