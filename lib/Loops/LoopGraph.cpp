#include "Loops/LoopGraph.h"

#include "Fuse/Berth.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

IndexSet setOf(ArrayRef<unsigned> members) {
  IndexSet set;
  for (unsigned member : members)
    set.set(member);
  return set;
}

IndexSet setOf(ArrayRef<AffineExpr> exprs) {
  IndexSet set;
  for (AffineExpr expr : exprs)
    set |= setOf(variablesOf(expr));
  return set;
}

SmallVector<AffineExpr> squeezedShape(Value value) {
  return llvm::filter_to_vector(typeOf(value).getShape(),
                                [](AffineExpr size) { return size != 1; });
}

bool areAlike(Value first, Value second) {
  const SmallVector<AffineExpr> shapes[] = {squeezedShape(first), squeezedShape(second)};
  return shapes[0] == shapes[1] ||
         (simplify(typeOf(first).getNumElements() - typeOf(second).getNumElements()) == 0 &&
          llvm::all_of(shapes, [](ArrayRef<AffineExpr> shape) {
            return !shape.empty() && shape.front() != 0 &&
                   llvm::all_of(shape.drop_front(),
                                [](AffineExpr size) { return asConstant(size) > 0; });
          }));
}

IndexSet axesOf(const Store &store) {
  return setOf(llvm::map_to_vector(store.access, std::mem_fn(&Bound::index)));
}

bool storesUnlike(GroupOp group) {
  return !areAlike(group.getResult(0), group.getResults().back());
}

AffineExpr positionOf(const Access &access, MLIRContext *context) {
  AffineExpr position = getAffineConstantExpr(0, context);
  for (const Bound &bound : access)
    position = position * bound.size + bound.index;
  return position;
}

const Monoid &Node::monoid() const {
  return kind == Kind::Reduce ? cast<ReduceOp>(op()).getMonoidInfo() : *findMonoid("sum");
}

LoopGraph::LoopGraph(GroupOp group)
    : LoopGraph(
          llvm::to_vector(group.getBody()->getTerminator()->getOperands()),
          [](Value) { return false; }, group) {
  for (auto [store, result] : llvm::zip(llvm::concat<Store>(stores, riders), group.getResults()))
    store.element = typeOf(result).getElementType();
}

void LoopGraph::moveToBerth(GroupOp group) {
  const std::optional<Berth> berth = Berth::of(group);
  if (!berth)
    return;
  Store &store = stores.front();
  const ArrayRef<AffineExpr> own = typeOf(store.value).getShape();
  Bound *place = store.access.begin() + llvm::count_if(own.take_front(berth->axis),
                                                       [](AffineExpr size) { return size != 1; });
  if (own[berth->axis] == 1)
    place = store.access.insert(place, {own[berth->axis] - 1, own[berth->axis]});
  if (!isWithin(place->index, place->size, extents()))
    llvm::reportFatalInternalError("a part of a tensor would be stored past its end");
  *place = {place->index + berth->offset, typeOf(group.getResult(0)).getShape()[berth->axis]};
  store.isPart = true;
}

SmallVector<AffineExpr> LoopGraph::extents() const {
  return llvm::map_to_vector(axes, [](const Axis &axis) { return axis.extent; });
}

const Node *LoopGraph::contraction() const {
  auto found = llvm::find_if(llvm::reverse(nodes),
                             [](const Node &node) { return node.kind == Node::Kind::Contract; });
  return found == nodes.rend() ? nullptr : &*found;
}

SmallVector<const Node *> LoopGraph::summaryNodes() const {
  SmallVector<const Node *> found;
  for (const Store &store : summaries)
    if (store.source.component == 0)
      found.push_back(store.source.node);
  return found;
}

const Node *LoopGraph::crossing() const {
  DenseSet<const Node *> aboveFold, open;
  for (const Node &node : nodes)
    if (node.folds() ||
        llvm::any_of(node.operands, [&](Ref ref) { return aboveFold.contains(ref.node); }))
      aboveFold.insert(&node);
  if (aboveFold.empty())
    return stores.size() == 1 ? stores.front().source.node : nullptr;
  for (const Store &store : stores)
    open.insert(store.source.node);
  const Node *found = nullptr;
  for (const Node &node : llvm::reverse(nodes)) {
    if (!open.erase(&node) || !aboveFold.contains(&node))
      continue;
    if (llvm::none_of(open, [&](const Node *other) { return aboveFold.contains(other); }))
      found = &node;
    if (node.folds())
      break;
    for (Ref operand : node.operands)
      open.insert(operand.node);
  }
  return found;
}

double LoopGraph::points(const IndexSet &set) const {
  double product = 1;
  for (unsigned axis : set)
    product *= static_cast<double>(usualExtent(axis));
  return product;
}

double LoopGraph::bytesReached(Value tensor, const IndexSet &set) const {
  const auto type = fuse::typeOf(tensor);
  return static_cast<double>(type.getElementBytes()) *
         std::min(static_cast<double>(program().getUsual(type.getNumElements())), points(set));
}

ProgramOp LoopGraph::program() const {
  return Value(stores.front().value).getParentRegion()->getParentOfType<ProgramOp>();
}

void LoopGraph::walk(const Node &root, function_ref<void(const Node &)> visit,
                     function_ref<bool(const Node &)> stopsAt) {
  SetVector<const Node *> found;
  found.insert(&root);
  for (size_t next = 0; next < found.size(); ++next) {
    visit(*found[next]);
    if (stopsAt && stopsAt(*found[next]))
      continue;
    for (Ref operand : found[next]->operands)
      found.insert(operand.node);
  }
}

std::string describe(GroupOp group) {
  SetVector<StringRef> names;
  for (Operation &op : group.getBody()->without_terminator())
    if (!isa<ConstantOp>(op))
      names.insert(nameOf(op.getResult(0)));
  names.remove("");
  return names.empty() ? group.getName().str() : llvm::join(names, ", ");
}

} // namespace fusec
