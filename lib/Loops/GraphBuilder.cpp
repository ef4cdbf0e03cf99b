// Builds the graph: instantiates ops at their indices, and splits axes until those are linear.

#include "Fuse/Marks.h"
#include "Fuse/ScatterOps.h"
#include "Loops/IndexedRead.h"
#include "Loops/LoopGraph.h"
#include "Loops/Whereabouts.h"

#include <numeric>

using namespace mlir;

namespace fusec {

using namespace fuse;

namespace {

/// More instances of one op than this would make the graph grow exponentially.
constexpr size_t kMaxInstances = 16;
/// Each shuffle of an axis doubles the length of an index, which is paid for at every step after
/// it.
constexpr int kMaxIndexNodes = 160;
constexpr int kMaxSplitRounds = 8;

using Index = SmallVector<AffineExpr>;

/// A tensor axis that gives rise to loop axes: one that an op folds or, with no op, a stored one.
using Origin = std::pair<Operation *, unsigned>;

/// For each origin, the extents of the axes that are split off its low end, lowest first.
using Splits = DenseMap<Origin, SmallVector<int64_t>>;

/// The names, numbers and signs in `expr`. The count stops once it is past `most`.
int countNodes(AffineExpr expr, int most) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary || most < 1)
    return 1;
  const int left = 1 + countNodes(binary.getLHS(), most - 1);
  return left + countNodes(binary.getRHS(), most - left);
}

/// Whether to store `value` rather than follow `index` further. A group's own ops are settled, and
/// a view that repeats its source would be larger in memory than what comes next.
bool isTooLong(Value value, const Index &index) {
  auto view = value.getDefiningOp<ViewOp>();
  auto isLong = [](AffineExpr expr) { return countNodes(expr, kMaxIndexNodes) > kMaxIndexNodes; };
  return llvm::any_of(index, isLong) && isa<ProgramOp>(value.getDefiningOp()->getParentOp()) &&
         (!view || usualElementsOf(view) <= 2 * usualElementsOf(view.getSource()));
}

class Builder {
public:
  Builder(LoopGraph &graph, Splits &splits, function_ref<bool(Value)> inMemory)
      : graph(graph), splits(splits), inMemory(inMemory) {}

  void build(ArrayRef<Value> stored) {
    context = stored.front().getContext();
    computed.insert_range(stored);
    if (areAlike(stored.back(), stored.front())) {
      graph.stores = storeAlike(stored);
      return;
    }
    const ArrayRef<Value> alike =
        stored.take_while([&](Value value) { return areAlike(value, stored.front()); });
    const ArrayRef<Value> others = stored.drop_front(alike.size());
    Operation *last = stored.back().getDefiningOp();
    if (!isa<ReduceOp>(last) || chainOf(last) ||
        !llvm::all_of(last->getUsers(), llvm::IsaPred<YieldOp>)) {
      graph.stores = storeAlike(alike);
      reusesFolds = true;
      llvm::for_each(others, [&](Value value) { addRider(value); });
    } else if (!storeWithSummaries(alike, others)) {
      graph.summaries.clear();
      if (graph.stores.empty())
        graph.stores = storeAlike(alike);
    }
  }

  /// Records a split for each axis that a division cuts in two. Returns whether there was one.
  bool findSplits() {
    DenseSet<Origin> changed;
    for (const Node &node : graph.nodes)
      for (const Bound &bound : node.bounds)
        bound.index.walk([&](AffineExpr part) {
          if (part.getKind() != AffineExprKind::FloorDiv && part.getKind() != AffineExprKind::Mod)
            return;
          auto division = cast<AffineBinaryOpExpr>(part);
          if (std::optional<int64_t> divisor = asConstant(division.getRHS()))
            for (auto [atom, weight] : LinearForm::of(division.getLHS()).terms)
              if (auto axis = dyn_cast<AffineDimExpr>(atom))
                split(axis.getPosition(), *divisor / std::gcd(*divisor, weight), changed);
        });
    return !changed.empty();
  }

private:
  AffineExpr constant(int64_t value) const { return getAffineConstantExpr(value, context); }

  /// Adds the axes of `values`, which have one shape.
  SmallVector<Store> storeAlike(ArrayRef<Value> values) {
    Access access;
    for (AffineExpr size : squeezedShape(values.front()))
      access.push_back({addAxes({nullptr, access.size()}, size), size});
    graph.storeAxes = setOf(llvm::to_vector(llvm::seq<unsigned>(graph.axes.size())));
    return storeAt(values, access);
  }

  /// The element at the same position of a tensor of `shape`.
  Access reshaped(const Access &access, ArrayRef<AffineExpr> shape) const {
    if (llvm::equal(llvm::map_range(access, std::mem_fn(&Bound::size)), shape))
      return access;
    Access own(shape.size());
    AffineExpr rest = positionOf(access, context);
    for (size_t axis = shape.size(); axis-- > 0; rest = rest.floorDiv(shape[axis]))
      own[axis] = {simplify(axis == 0 ? rest : rest % shape[axis], extents), shape[axis]};
    return own;
  }

  /// `access` with the axes of size 1 that `value` has.
  Index indexAt(Value value, ArrayRef<Bound> access) const {
    const Bound *next = access.begin();
    return llvm::map_to_vector(typeOf(value).getShape(), [&](AffineExpr size) {
      return size == 1 ? constant(0) : next++->index;
    });
  }

  SmallVector<Store> storeAt(ArrayRef<Value> values, const Access &access) {
    return llvm::map_to_vector(values, [&](Value value) {
      const Index index = indexAt(value, reshaped(access, squeezedShape(value)));
      return Store{instantiate(value, index), value, access};
    });
  }

  /// Whether `index` runs through all elements of `value` once as the stores' axes run.
  bool takesEachOnce(Value value, const Index &index) const {
    IndexSet left = graph.storeAxes;
    for (const Bound &bound : accessOf(value, index)) {
      if (!countsThrough(bound.index, bound.size) || !left.contains(setOf(bound.index)))
        return false;
      left = left - setOf(bound.index);
    }
    return left.empty();
  }

  std::optional<Index> locate(Value value) const {
    Whereabouts whereabouts(extents);
    for (const auto &[tensor, index] : wanted)
      if (takesEachOnce(tensor, index))
        whereabouts.note(tensor, index);
    return whereabouts.find(value);
  }

  /// The first reduction decides the axes, and the rest is computed wherever its terms are.
  bool storeWithSummaries(ArrayRef<Value> values, ArrayRef<Value> states) {
    logsIndices = true;
    graph.summaries = storeAlike(states.take_front(states[0].getDefiningOp()->getNumResults()));
    const IndexSet folded = setOf(graph.summary()->folded);
    graph.storeAxes |= folded;
    const std::optional<Index> first = locate(values.front());
    if (!first)
      return false;
    graph.stores = storeAt(values, accessOf(values.front(), *first));
    bool isWhole = takesEachOnce(values.front(), *first);
    for (Value state : states.drop_front(graph.summaries.size())) {
      const Value terms = state.getDefiningOp()->getOperand(0);
      const std::optional<Index> index = locate(terms);
      if (!index)
        return false;
      // With its terms' index as a hint, it folds the axes that are there.
      const Ref source = instantiate(state, *index);
      graph.nodes.back().broadcastsBack &= &graph.nodes.back() != source.node;
      graph.summaries.push_back({source, state, accessOf(state, exact(state, *index))});
      isWhole &= takesEachOnce(terms, *index) && setOf(source.node->folded) == folded;
    }
    return isWhole;
  }

  /// Where the other stores need `value`; or their row, if it has their shape but for the last
  /// axis; or where they need a reduction of as many results.
  std::optional<Index> findRider(Value value) {
    if (const auto &instances = visited[value.getDefiningOp()]; !instances.empty())
      return exact(value, instances.front().first);
    const SmallVector<AffineExpr> shape = squeezedShape(value);
    const ArrayRef<Bound> all = graph.stores.front().access,
                          row = all.empty() ? all : all.drop_back();
    if (llvm::equal(llvm::map_range(row, std::mem_fn(&Bound::size)), shape))
      return indexAt(value, row);
    for (const Node &node : graph.nodes)
      if (node.kind == Node::Kind::Reduce && areAlike(value, node.value)) {
        const Index index = exact(node.value, folds[node.op()].front().first);
        return indexAt(value, reshaped(accessOf(node.value, index), shape));
      }
    return std::nullopt;
  }

  /// Stores `value` there, if the other stores take each element once.
  void addRider(Value value) {
    const std::optional<Index> found = findRider(value);
    if (!found) {
      graph.overused = value;
      return;
    }
    const Index &index = *found;
    const Store &rider =
        graph.riders.emplace_back(Store{instantiate(value, index), value, accessOf(value, index)});
    IndexSet left = graph.storeAxes;
    for (const Bound &bound : rider.access) {
      if (!countsThrough(bound.index, bound.size) || !left.contains(setOf(bound.index)))
        graph.overused = value;
      left = left - setOf(bound.index);
    }
  }

  void split(unsigned axis, int64_t low, DenseSet<Origin> &changed) {
    auto [origin, position] = origins[axis];
    std::optional<int64_t> extent = asConstant(extents[axis]);
    if (low == 1 || (extent && *extent <= low) || changed.contains(origin))
      return;
    SmallVector<int64_t> &factors = splits[origin];
    if (position < factors.size()) {
      if (factors[position] % low != 0)
        return;
      factors[position] /= low;
    }
    factors.insert(factors.begin() + position, low);
    changed.insert(origin);
  }

  /// Adds the axes that count through `size`, and returns the count.
  AffineExpr addAxes(Origin origin, AffineExpr size) {
    SmallVector<int64_t> factors = splits.lookup(origin);
    int64_t weight = llvm::product_of(factors);
    AffineExpr count = constant(0), extent = simplify(size.ceilDiv(weight));
    for (size_t position = factors.size();; extent = constant(factors[--position])) {
      count = count * (position < factors.size() ? factors[position] : 1) +
              getAffineDimExpr(extents.size(), context);
      graph.axes.push_back({"", extent});
      extents.push_back(extent);
      origins.emplace_back(origin, position);
      if (position == 0)
        return simplify(count, extents);
    }
  }

  /// Whether `index` takes each value below `size` exactly once as its axes run.
  bool countsThrough(AffineExpr index, AffineExpr size) const {
    LinearForm form = LinearForm::of(index);
    llvm::sort(form.terms, [](const auto &a, const auto &b) { return a.weight < b.weight; });
    AffineExpr covered = constant(1);
    for (auto [atom, weight] : form.terms) {
      auto axis = dyn_cast<AffineDimExpr>(atom);
      if (!axis || covered != weight)
        return false;
      covered = simplify(covered * extents[axis.getPosition()]);
    }
    return form.constant == 0 && !form.terms.empty() &&
           (covered == size || isBelow(size, covered, {}));
  }

  /// `index` without the hints that it carries on axes of size 1.
  Index exact(Value value, Index index) const {
    for (auto [axis, coordinate] : llvm::enumerate(index))
      if (typeOf(value).isUnit(axis))
        coordinate = constant(0);
    return index;
  }

  AffineExpr compose(AffineExpr expr, const Index &index) const {
    return simplify(expr.replaceDims(index), extents);
  }

  void addBound(SmallVectorImpl<Bound> &bounds, Bound bound) const {
    if (!isWithin(bound.index, bound.size, extents))
      bounds.push_back(bound);
  }

  /// The one node that equals `node`.
  Node *intern(Node node) {
    SmallVector<Node *> &known = instances[node.value];
    for (Node *other : known)
      if (other->kind == node.kind && other->operands == node.operands &&
          other->bounds == node.bounds && other->folded == node.folded && other->fill == node.fill)
        return other;
    for (Ref operand : node.operands)
      node.axes |= operand.node->axes;
    for (const Bound &bound : node.bounds)
      node.axes |= setOf(bound.index);
    if (node.kind != Node::Kind::Scan)
      node.axes.intersectWithComplement(setOf(node.folded));
    known.push_back(&graph.nodes.emplace_back(std::move(node)));
    return known.back();
  }

  static Access accessOf(Value value, const Index &index) {
    Access access;
    for (auto [coordinate, size] : llvm::zip_equal(index, typeOf(value).getShape()))
      if (size != 1 || coordinate != 0)
        access.push_back({coordinate, size});
    return access;
  }

  Ref load(Value value, const Index &index, double fill) {
    return {intern({.kind = Node::Kind::Load,
                    .value = value,
                    .bounds = accessOf(value, index),
                    .fill = fill})};
  }

  bool isLoaded(Value value) const {
    return isa<BlockArgument>(value) || (!computed.contains(value) && inMemory(value));
  }

  /// The element of `value` at `index`. On an axis of size 1, `index` keeps the coordinate of the
  /// user that broadcasts it, as a hint for a reduction to run over the same loop axes.
  Ref instantiate(Value value, const Index &index) {
    if (logsIndices)
      wanted.emplace_back(value, exact(value, index));
    if (isLoaded(value))
      return load(value, exact(value, index), 0);
    Operation *op = value.getDefiningOp();
    unsigned component = cast<OpResult>(value).getResultNumber();
    for (const auto &[known, ref] : visited[op])
      if (known == index)
        return {ref.node, isa<ReduceOp>(op) ? component : ref.component};
    if (op->getNumOperands() > 0 && (visited[op].size() >= kMaxInstances ||
                                     (!computed.contains(value) && isTooLong(value, index)))) {
      graph.overused = graph.overused ? graph.overused : value;
      return load(value, exact(value, index), 0);
    }
    Ref ref = instantiateOp(op, index);
    visited[op].emplace_back(index, ref);
    return {ref.node, isa<ReduceOp>(op) ? component : ref.component};
  }

  Ref instantiateOp(Operation *op, const Index &index) {
    Node node{.value = op->getResult(0)};
    if (auto view = dyn_cast<ViewOp>(op))
      return instantiateView(view, exact(view, index));
    if (auto number = dyn_cast<ConstantOp>(op)) {
      node.kind = Node::Kind::Constant;
      node.fill = number.getValue().convertToDouble();
    } else if (isa<IotaOp, RandomOp>(op)) {
      node.kind = isa<IotaOp>(op) ? Node::Kind::Iota : Node::Kind::Random;
      AffineMap map = isa<IotaOp>(op) ? cast<IotaOp>(op).getIndex() : cast<RandomOp>(op).getIndex();
      node.bounds.push_back({compose(map.getResult(0), exact(node.value, index)), constant(0)});
    } else if (isa<MapOp>(op)) {
      node.kind = Node::Kind::Map;
      for (Value operand : op->getOperands())
        node.operands.push_back(instantiate(operand, index));
    } else if (auto gather = dyn_cast<GatherOp>(op)) {
      describeGather(node, gather, exact(gather, index));
    } else if (isa<CheckOp>(op)) {
      node.kind = Node::Kind::Check;
      node.bounds = accessOf(node.value, exact(node.value, index));
      for (Value operand : op->getOperands())
        node.operands.push_back(instantiate(operand, exact(node.value, index)));
    } else if (auto scan = dyn_cast<ScanOp>(op)) {
      describeScan(node, scan, exact(scan, index));
    } else {
      return instantiateFold(op, index);
    }
    return {intern(std::move(node))};
  }

  void describeGather(Node &node, GatherOp gather, const Index &index) {
    const IndexedRead read = IndexedRead::of(gather, [&](Value value) { return isLoaded(value); });
    if (!isLoaded(read.source) && !graph.indexed)
      graph.indexed = read.source;
    node.kind = Node::Kind::Gather;
    node.source = read.source;
    node.strides = read.strides;
    node.bounds.push_back(
        {compose(read.start, index), simplify(typeOf(read.source).getNumElements())});
    for (Value operand : gather.getIndices())
      node.operands.push_back(instantiate(operand, index));
  }

  /// Its users have to run through the whole row, in order and by axes that say nothing else.
  void describeScan(Node &node, ScanOp scan, const Index &index) {
    const Bound place{index[scan.getAxis()], scan.getType().getShape()[scan.getAxis()]};
    Index others = index;
    others.erase(others.begin() + scan.getAxis());
    if (!graph.overused &&
        (!countsThrough(place.index, place.size) || setOf(others).intersects(setOf(place.index))))
      graph.overused = scan;
    node.kind = Node::Kind::Scan;
    node.bounds = {place};
    node.folded = variablesOf(place.index);
    node.broadcastsBack = true;
    for (Value operand : scan->getOperands())
      node.operands.push_back(instantiate(operand, index));
  }

  Ref instantiateView(ViewOp view, const Index &index) {
    Index source = llvm::map_to_vector(view.getIndex().getResults(),
                                       [&](AffineExpr expr) { return compose(expr, index); });
    Node pad{.kind = Node::Kind::Pad, .value = view};
    if (std::optional<APFloat> fill = view.getFill()) {
      pad.fill = fill->convertToDouble();
      for (auto [coordinate, size] : llvm::zip(source, view.getSource().getType().getShape()))
        addBound(pad.bounds, {coordinate, size});
    }
    if (pad.bounds.empty())
      return instantiate(view.getSource(), exact(view.getSource(), source));
    if (isLoaded(view.getSource()))
      return load(view.getSource(), source, pad.fill);
    pad.operands.push_back(instantiate(view.getSource(), exact(view.getSource(), source)));
    return {intern(std::move(pad))};
  }

  /// A user that moves elements within a row, as a rotation does, still runs over all of the row.
  /// Returns the plain count through those axes if they are `size` long, and else `hint`.
  AffineExpr unshuffled(AffineExpr hint, AffineExpr size, const IndexSet &taken) const {
    const IndexSet moved = setOf(hint);
    if (moved.empty() || countsThrough(hint, size))
      return hint;
    AffineExpr count = constant(0), covered = constant(1);
    for (unsigned axis = 0; axis < extents.size(); ++axis)
      if (origins[axis].first == origins[moved.find_first()].first && !taken.test(axis)) {
        count = count * extents[axis] + getAffineDimExpr(axis, context);
        covered = covered * extents[axis];
      }
    return asConstant(size) && covered == size && setOf(count).contains(moved)
               ? simplify(count, extents)
               : hint;
  }

  Ref instantiateFold(Operation *op, const Index &hinted) {
    auto contract = dyn_cast<ContractOp>(op);
    ArrayRef<int64_t> axes = contract ? contract.getAxes() : cast<ReduceOp>(op).getAxes();
    Index shape = contract ? contract.getTermShape() : Index(typeOf(op->getOperand(0)).getShape());
    Node node{.kind = contract ? Node::Kind::Contract : Node::Kind::Reduce,
              .value = op->getResult(0)};
    Index index = exact(node.value, hinted);
    // The folds of a chain share their axis.
    const Attribute chain = isInner(op) ? nullptr : chainOf(op);
    // Users that broadcast the result differently still share one instance, if it has no hint.
    IndexSet taken = setOf(index);
    Index key = index;
    for (int64_t axis : axes) {
      const AffineExpr hint = unshuffled(hinted[axis], shape[axis], taken);
      if (!contract && !chain && countsThrough(hint, shape[axis]) &&
          !taken.intersects(setOf(hint))) {
        key[axis] = hint;
        taken |= setOf(hint);
        node.broadcastsBack = true;
      }
    }
    for (const auto &[known, ref] : folds[op])
      if (known == key || (reusesFolds && exact(node.value, known) == key))
        return ref;
    for (int64_t axis : axes) {
      if (shape[axis] == 1)
        continue;
      if (chain && node.folded.empty() && streams.contains({chain, shape[axis]}))
        index[axis] = streams[{chain, shape[axis]}];
      else
        index[axis] = key[axis] != 0 ? key[axis] : addAxes({op, axis}, shape[axis]);
      if (chain)
        streams.try_emplace({chain, shape[axis]}, index[axis]);
      llvm::append_range(node.folded, variablesOf(index[axis]));
      addBound(node.bounds, {index[axis], shape[axis]});
    }
    if (contract && contract.getLive())
      addLiveBounds(node, *contract.getLive(), index);
    for (Value operand : op->getOperands())
      node.operands.push_back(instantiate(operand, index));
    Ref ref{intern(std::move(node))};
    folds[op].emplace_back(key, ref);
    return ref;
  }

  void addLiveBounds(Node &node, IntegerSet live, const Index &index) const {
    for (auto [constraint, isEquality] : llvm::zip(live.getConstraints(), live.getEqFlags())) {
      AffineExpr expr = compose(constraint, index);
      int64_t high = rangeOf(expr, extents).high;
      if (isEquality)
        addBound(node.bounds, {expr, constant(1)});
      else if (high < Interval::kUnbounded && high >= 0)
        addBound(node.bounds, {simplify(high - expr, extents), constant(high + 1)});
      else
        addBound(node.bounds, {expr, constant(Interval::kUnbounded)});
    }
  }

  LoopGraph &graph;
  Splits &splits;
  function_ref<bool(Value)> inMemory;
  MLIRContext *context = nullptr;
  DenseSet<Value> computed;
  /// For each axis, its extent, and its place among the axes of its origin.
  Index extents;
  SmallVector<std::pair<Origin, size_t>> origins;
  DenseMap<Value, SmallVector<Node *>> instances;
  DenseMap<std::pair<Attribute, AffineExpr>, AffineExpr> streams;
  DenseMap<Operation *, SmallVector<std::pair<Index, Ref>, 1>> visited, folds;
  bool logsIndices = false;
  /// Whether a reduction without a hint may be an instance that has one.
  bool reusesFolds = false;
  SmallVector<std::pair<Value, Index>, 0> wanted;
};

} // namespace

LoopGraph::LoopGraph(ArrayRef<Value> stored, function_ref<bool(Value)> inMemory, GroupOp group) {
  Splits splits;
  for (int round = 0;; ++round) {
    axes.clear();
    nodes.clear();
    stores.clear();
    summaries.clear();
    riders.clear();
    overused = indexed = {};
    Builder builder(*this, splits, inMemory);
    builder.build(stored);
    if (round == kMaxSplitRounds || !builder.findSplits())
      break;
  }
  moveToBerth(group);
  mergeAxes();
  nameAxes();
}

} // namespace fusec
