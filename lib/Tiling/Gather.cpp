#include "Tiling/Gather.h"

#include "Fuse/Berth.h"
#include "Fuse/Elements.h"
#include "Fuse/Marks.h"
#include "Fuse/ScatterOps.h"
#include "Loops/Overwrite.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace fusec::tiling {

using namespace fuse;

/// With fewer terms, the partial states would be about as large as the result.
static constexpr int64_t kMinTerms = 256;
/// Each state takes registers for as long as a block runs.
static constexpr size_t kMaxStates = 6;
/// A kernel without a product gathers only where the passes that it saves outlast their launches.
static constexpr double kMinElements = 1 << 19;

namespace {

/// A reduction with all that it needs in its group.
struct Cone {
  explicit Cone(ReduceOp reduction) : group(reduction->getParentOfType<GroupOp>()) {
    SetVector<Operation *> found;
    found.insert(reduction);
    for (size_t next = 0; next < found.size(); ++next)
      for (Value operand : found[next]->getOperands())
        if (auto argument = dyn_cast<BlockArgument>(operand))
          arguments.insert(argument);
        else
          found.insert(operand.getDefiningOp());
    ops = found.takeVector();
    llvm::sort(ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    for (BlockArgument argument : arguments)
      if (2 * usualElementsOf(argument) > usualElementsOf(reduction.getOperand(0)))
        streamed.push_back(inputOf(argument));
  }

  Value inputOf(BlockArgument argument) const {
    return GroupOp(group).getInputs()[argument.getArgNumber()];
  }

  /// The bytes that the group reads for nothing else.
  double ownBytes() const {
    DenseSet<Value> shared;
    for (Operation &op : llvm::reverse(*GroupOp(group).getBody()))
      if (&op != ops.back() && (isa<YieldOp>(op) || llvm::any_of(op.getResults(), [&](Value value) {
                                  return shared.contains(value);
                                })))
        shared.insert_range(op.getOperands());
    double bytes = 0;
    for (BlockArgument argument : arguments)
      if (!shared.contains(argument) && llvm::is_contained(streamed, inputOf(argument)))
        bytes += usualBytesOf(argument);
    return bytes;
  }

  GroupOp group;
  SmallVector<Operation *, 0> ops;
  SetVector<BlockArgument> arguments;
  /// The inputs that are about as large as the terms.
  SmallVector<Value> streamed;
};

} // namespace

static bool hasProduct(GroupOp group) { return !group.getOps<ContractOp>().empty(); }

static bool touches(GroupOp group, Value tensor) {
  return tensor.getDefiningOp() == group || llvm::is_contained(group.getInputs(), tensor);
}

static bool canHost(GroupOp group, ReduceOp reduction, const Cone &cone) {
  return !Berth::of(group) &&
         usualElementsOf(group.getResult(0)) == usualElementsOf(reduction.getOperand(0)) &&
         llvm::none_of(cone.ops, llvm::IsaPred<ContractOp, GatherOp, CheckOp, ScanOp>) &&
         llvm::all_of(cone.arguments, [&](BlockArgument argument) {
           Operation *source = cone.inputOf(argument).getDefiningOp();
           return !source || !group->isBeforeInBlock(source);
         });
}

/// Whether a kernel without a main loop to disturb will have all the terms at hand later.
static bool hasBetterHost(GroupOp group, ReduceOp reduction, const Cone &cone) {
  for (Operation *op = group->getNextNode(); op != cone.group; op = op->getNextNode())
    if (auto other = dyn_cast<GroupOp>(op);
        other && !other.getSchedule() && !hasProduct(other) && canHost(other, reduction, cone) &&
        usualElementsOf(other.getResult(0)) >= kMinElements &&
        llvm::all_of(cone.streamed, [&](Value tensor) { return touches(other, tensor); }))
      return true;
  return false;
}

static SmallVector<ReduceOp> findCandidates(GroupOp group) {
  const double elements = usualElementsOf(group.getResult(0));
  SmallVector<Operation *> users(group->getUsers());
  for (Value input : group.getInputs())
    if (usualElementsOf(input) == elements)
      llvm::append_range(users, input.getUsers());
  llvm::erase_if(users, [&](Operation *user) {
    return !isa<GroupOp>(user) || !group->isBeforeInBlock(user) ||
           cast<GroupOp>(user).getSchedule() || storesUnlike(cast<GroupOp>(user));
  });
  llvm::sort(users, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  users.erase(llvm::unique(users), users.end());
  SmallVector<ReduceOp> candidates;
  for (Operation *user : users)
    for (ReduceOp reduction : cast<GroupOp>(user).getOps<ReduceOp>())
      if (elements >= kMinTerms * std::max(1.0, usualElementsOf(reduction.getResult(0))) &&
          !chainOf(reduction))
        if (const Cone cone(reduction); canHost(group, reduction, cone) && cone.ownBytes() > 0 &&
                                        !hasBetterHost(group, reduction, cone))
          candidates.push_back(reduction);
  return candidates;
}

std::unique_ptr<Gather> Gather::find(GroupOp group) {
  if ((!hasProduct(group) && usualElementsOf(group.getResult(0)) < kMinElements) ||
      storesUnlike(group))
    return nullptr;
  std::unique_ptr<Gather> best;
  SmallVector<ReduceOp> taken;
  size_t states = 0;
  for (ReduceOp reduction : findCandidates(group)) {
    if (states + reduction.getNumResults() > kMaxStates ||
        (!taken.empty() && taken.back()->getBlock() == reduction->getBlock()))
      continue;
    taken.push_back(reduction);
    if (auto gather = std::make_unique<Gather>(group, taken); gather->fits()) {
      best = std::move(gather);
      states += reduction.getNumResults();
    } else {
      taken.pop_back();
    }
  }
  return best;
}

/// Adds a copy of `op` before the builder's place, unless the block has one already.
static void cloneOnce(OpBuilder &builder, Operation *op, IRMapping &copies) {
  Operation *made = builder.clone(*op, copies);
  for (Operation &other : llvm::make_range(made->getBlock()->begin(), made->getIterator()))
    if (OperationEquivalence::isEquivalentTo(&other, made, OperationEquivalence::IgnoreLocations)) {
      copies.map(op->getResults(), other.getResults());
      return made->erase();
    }
}

/// Whether a sum is only of use without its terms, as the gradient of a bias is. Any other
/// reduction may meet the stored values again, and must be one of just those.
static bool standsAlone(ReduceOp reduction, const Cone &cone) {
  SetVector<Operation *> later;
  later.insert(cone.group);
  for (size_t next = 0; next < later.size(); ++next)
    for (Value result : later[next]->getResults()) {
      if (usualElementsOf(result) > usualElementsOf(reduction.getResult(0)))
        return false;
      later.insert_range(result.getUsers());
    }
  auto isSum = [](ReduceOp fold) { return fold.getMonoidInfo().name == "sum"; };
  auto isAloof = [&](Operation *user) {
    auto reader = dyn_cast<GroupOp>(user);
    return reader && (reader == cone.group || !later.contains(reader)) &&
           llvm::all_of(reader.getOps<ReduceOp>(), isSum);
  };
  return llvm::all_of(cone.streamed, [&](Value tensor) {
    return !tensor.getDefiningOp() || llvm::all_of(tensor.getUsers(), isAloof);
  });
}

/// What stands for `tensor` in the body of `copy`, which is one of `group`.
static Value bodyValueOf(Value tensor, GroupOp group, GroupOp copy, bool asStored,
                         OpBuilder &builder) {
  if (tensor.getDefiningOp() == group) {
    const Value value =
        copy.getBody()->getTerminator()->getOperand(cast<OpResult>(tensor).getResultNumber());
    const Type element = typeOf(tensor).getElementType();
    if (!(asStored || isPinned(value)) || (!element.isF16() && !element.isBF16()))
      return value;
    return MapOp::create(builder, value.getLoc(), value.getType(), roundingTo(element), value);
  }
  if (auto place = llvm::find(copy.getInputs(), tensor); place != copy.getInputs().end())
    return copy.getBody()->getArgument(place - copy.getInputs().begin());
  copy.getInputsMutable().append(tensor);
  return copy.getBody()->addArgument(tensor.getType(), tensor.getLoc());
}

static GroupOp copyWith(GroupOp group, ArrayRef<ReduceOp> reductions) {
  OpBuilder builder(group);
  SmallVector<Type> types(group.getResultTypes());
  for (ReduceOp reduction : reductions)
    llvm::append_range(types, reduction.getResultTypes());
  auto copy = GroupOp::create(builder, group.getLoc(), types, group.getName(), group.getInputs(),
                              ScheduleAttr(), group.getDeclinedAttr());
  IRMapping copies;
  group.getRegion().cloneInto(&copy.getRegion(), copies);
  Operation *yield = copy.getBody()->getTerminator();
  builder.setInsertionPoint(yield);
  DenseMap<std::pair<Value, int>, Value> inBody;
  for (ReduceOp reduction : reductions) {
    const Cone cone(reduction);
    const bool asStored = !standsAlone(reduction, cone);
    for (BlockArgument argument : cone.arguments) {
      Value &value = inBody[{cone.inputOf(argument), asStored}];
      value = value ? value : bodyValueOf(cone.inputOf(argument), group, copy, asStored, builder);
      copies.map(argument, value);
    }
    for (Operation *op : ArrayRef(cone.ops).drop_back())
      cloneOnce(builder, op, copies);
    yield->insertOperands(yield->getNumOperands(), builder.clone(*reduction, copies)->getResults());
  }
  return copy;
}

Gather::Gather(GroupOp group, ArrayRef<ReduceOp> reductions)
    : original(group), copy(copyWith(group, reductions)), reductions(reductions), loops(copy) {}

Gather::~Gather() { (copy.getSchedule() ? original : copy).erase(); }

bool Gather::keepsUpdatesSafe() const {
  auto program = original->getParentOfType<ProgramOp>();
  const ValueRange yielded = program.getBody()->getTerminator()->getOperands();
  size_t next = program.getSignature().getResults().size();
  for (auto [port, parameter] :
       llvm::zip(program.getSignature().getParams(), program.getBody()->getArguments())) {
    const Value update = port.getMut() ? yielded[next++] : Value();
    if (!update || update.getDefiningOp() != original)
      continue;
    const Store &store = loops.stores[cast<OpResult>(update).getResultNumber()];
    for (auto [input, argument] :
         llvm::zip(GroupOp(copy).getInputs(), GroupOp(copy).getBody()->getArguments()))
      if (input == parameter && !readsOnlyWhereItStores(loops, argument, store))
        return false;
  }
  return true;
}

bool Gather::fits() const {
  auto countFolds = [](const LoopGraph &graph) {
    return llvm::count_if(graph.nodes, std::mem_fn(&Node::folds));
  };
  return loops.summary() && loops.axes.size() <= kMaxAxes && !loops.overused &&
         countFolds(loops) == countFolds(LoopGraph(original)) + std::ssize(reductions) &&
         keepsUpdatesSafe();
}

Cut Gather::cost() const {
  return {reductions.front(), 0, llvm::sum_of(llvm::map_range(reductions, stateBytesOf))};
}

double Gather::saving() const {
  double bytes = 0;
  for (ReduceOp reduction : reductions)
    bytes += Cone(reduction).ownBytes();
  // Each would have been a kernel beside the one that merges its states.
  return bytes / kMemoryBytesPerCycle + kLaunchCycles * static_cast<double>(reductions.size());
}

void Gather::apply(const Schedule &schedule) {
  AffineExpr partials = getAffineConstantExpr(1, copy.getContext());
  for (const Bound &bound : Variables(loops, schedule).summaryTile())
    partials = partials * bound.size;
  copy.setScheduleAttr(ScheduleAttr::get(copy.getContext(), schedule));
  original->replaceAllUsesWith(copy.getResults().take_front(original.getNumResults()));
  ResultRange rest = copy.getResults().drop_front(original.getNumResults());
  for (ReduceOp reduction : reductions) {
    const ResultRange states = rest.take_front(reduction.getNumResults());
    rest = rest.drop_front(states.size());
    for (auto [state, type] : llvm::zip(states, partialTypes(reduction, simplify(partials))))
      state.setType(type);
    mergePartials(reduction, states);
  }
}

} // namespace fusec::tiling
