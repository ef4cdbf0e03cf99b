#include "Grouping/Scatters.h"

#include "Fuse/Elements.h"
#include "Grouping/Hints.h"
#include "Loops/Work.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

namespace {

/// A sort counts in `int`, and its kernels round counts up.
constexpr int64_t kMaxSorted = (int64_t{1} << 31) - (1 << 20);
/// With more places for each term, a kernel that updates its base goes through the terms.
constexpr int64_t kMaxPlacesPerTerm = 4;

/// The instructions that a GPU gets through in a cycle, and those of one gather's address and load.
constexpr double kInstructionsPerCycle = 10'000, kGatherCost = 12;

/// Whether `view` has the elements of its source, in their order.
bool keepsOrder(ViewOp view) {
  MLIRContext *context = view.getContext();
  const TensorType from = view.getSource().getType(), to = view.getType();
  const AffineMap own = AffineMap::getMultiDimIdentityMap(to.getRank(), context);
  return !view.getFill() && simplify(from.getNumElements() - to.getNumElements()) == 0 &&
         simplify(linearize(view.getIndex().getResults(), from.getShape(), context) -
                      linearize(own.getResults(), to.getShape(), context),
                  to.getShape()) == 0;
}

/// Where keys come from. Keys of one origin are equal, unless one of their checks fails.
struct Origin {
  Origin(Value keys, AffineExpr places) : source(keys) {
    while (Operation *op = source.getDefiningOp()) {
      auto view = dyn_cast<ViewOp>(op);
      auto map = dyn_cast<MapOp>(op);
      auto check = dyn_cast<CheckOp>(op);
      if (check && !isChecked && sizeOf(check) == places) {
        isChecked = true;
        wraps = check.getWraps();
      } else if (view ? !keepsOrder(view)
                      : !map || map.getFunction() != "cast" ||
                            !typeOf(map).getElementType().isInteger(64) ||
                            !fuse::isInteger(map.getOperand(0))) {
        break;
      }
      source = op->getOperand(0);
    }
  }

  static AffineExpr sizeOf(CheckOp check) {
    if (auto open = check.getSize().getDefiningOp<IotaOp>())
      return open.getIndex().getResult(0);
    auto known = check.getSize().getDefiningOp<ConstantOp>();
    return known ? getAffineConstantExpr(static_cast<int64_t>(known.getValue().convertToDouble()),
                                         check.getContext())
                 : AffineExpr();
  }

  /// Whether these keys can stand for `other`, whose check then is not made.
  bool serves(const Origin &other) const {
    return source == other.source && isChecked == other.isChecked && (!wraps || other.wraps);
  }

  Value source;
  bool isChecked = false, wraps = false;
};

class Preparer {
public:
  explicit Preparer(ProgramOp program) : program(program), builder(program.getContext()) {}

  void run() {
    shareChecks();
    const auto fixed =
        llvm::filter_to_vector(llvm::make_pointer_range(*program.getBody()), isFixed);
    for (Operation *op : fixed) {
      builder.setInsertionPoint(op);
      for (OpOperand &own : op->getOpOperands().take_front(isa<ScanOp>(op) ? 2 : 1))
        own.set(viewOf(own.get(), typeOf(own.get()), op->getLoc()));
      if (auto scatter = dyn_cast<ScatterOp>(op))
        prepare(scatter);
    }
  }

private:
  /// Checks that differ only in their messages fail together, and PyTorch would report the first.
  void shareChecks() {
    DenseMap<std::tuple<Value, Value, Attribute>, Value> first;
    for (CheckOp check : llvm::make_early_inc_range(program.getOps<CheckOp>()))
      if (auto [known, isNew] =
              first.try_emplace({check.getIndices(), check.getSize(), check.getWrapsAttr()}, check);
          !isNew) {
        check.replaceAllUsesWith(known->second);
        check.erase();
      }
  }

  void prepare(ScatterOp op) {
    const TensorType terms = op.getTerms().getType();
    const Value keys = op.getKeys().front();
    if (op.getDistinct()) {
      const auto spread = TensorType::get(terms.getShape(), builder.getI64Type());
      op.getKeysMutable().assign(viewOf(keys, spread, keys.getLoc()));
      return separateBase(op);
    }
    const bool hasManyTerms =
        program.getUsual(op.countTerms()) >= program.getUsual(op.countPlaces()) / kMaxPlacesPerTerm;
    const bool dropsBase =
        op.getMonoid() != "last" && reachesAll(op) &&
        (startsEmpty(op) || (op.getMonoid() == "sum" && hasManyTerms && !updatesParameter(op)));
    const bool byPlaces = dropsBase || (op.getMonoid() != "last" && hasManyTerms);
    op.getKeysMutable().assign(sortOf(op)->getResults().take_front(byPlaces ? 3 : 2));
    dropsBase ? dropBase(op) : separateBase(op);
  }

  Value viewOf(Value source, TensorType type, Location location) {
    SmallVector<AffineExpr> index;
    for (unsigned axis = 0; axis < type.getRank(); ++axis)
      index.push_back(typeOf(source).isUnit(axis) ? builder.getAffineConstantExpr(0)
                                                  : builder.getAffineDimExpr(axis));
    return ViewOp::create(builder, location, type, source,
                          AffineMap::get(type.getRank(), 0, index, builder.getContext()),
                          FloatAttr());
  }

  static bool reachesAll(ScatterOp op) {
    const auto placed = TensorType::get(op.getPlacedShape(), op.getType().getElementType());
    return simplify(placed.getNumElements() - op.getType().getNumElements()) == 0;
  }

  static bool startsEmpty(ScatterOp op) {
    auto start = op.getBase().getDefiningOp<ConstantOp>();
    return start &&
           start.getValue().convertToDouble() == findMonoid(op.getMonoid())->identity.front();
  }

  bool updatesParameter(ScatterOp op) {
    Value base = op.getBase();
    for (ScatterOp earlier; (earlier = base.getDefiningOp<ScatterOp>()) && earlier.getBase();)
      base = earlier.getBase();
    auto parameter = dyn_cast<BlockArgument>(base);
    return parameter && program.getSignature().getParams()[parameter.getArgNumber()].getMut();
  }

  /// A base that is not empty is added afterwards, in a map that can fuse with its users.
  void dropBase(ScatterOp op) {
    if (!startsEmpty(op)) {
      builder.setInsertionPointAfter(op);
      auto total =
          MapOp::create(builder, op.getLoc(), op.getType(), "add", ValueRange{op.getBase(), op});
      op.getResult().replaceAllUsesExcept(total, total);
      if (!fuse::isInteger(op))
        op.getResult().setType(TensorType::get(op.getType().getShape(), registerTypeOf(op)));
    }
    op.getBaseMutable().clear();
    if (auto view = op->hasOneUse() ? dyn_cast<ViewOp>(*op->user_begin()) : ViewOp();
        view && keepsOrder(view) && squeezedShape(view) == squeezedShape(op))
      absorb(op, view);
  }

  /// Stores the result as `view` shows it, which only adds or drops axes of size 1.
  void absorb(ScatterOp op, ViewOp view) {
    SmallVector<AffineExpr> kept, index;
    for (auto [axis, coordinate] : llvm::enumerate(op.getIndex().getResults()))
      if (!op.getType().isUnit(axis))
        kept.push_back(coordinate);
    const AffineExpr *next = kept.begin();
    for (AffineExpr size : view.getType().getShape())
      index.push_back(size == 1 ? builder.getAffineConstantExpr(0) : *next++);
    op.setIndex(AffineMap::get(op.getIndex().getNumDims(), op.getIndex().getNumSymbols(), index,
                               builder.getContext()));
    op.getResult().setType(view.getType());
    view.replaceAllUsesWith(op.getResult());
    view.erase();
  }

  /// Other users of a base that is not in memory yet need not see the write.
  void separateBase(ScatterOp op) {
    const Value base = op.getBase();
    const bool isInMemory = isa<BlockArgument>(base) || base.getDefiningOp<ScatterOp>();
    if (base.getType() != op.getType() || (!isInMemory && !base.hasOneUse()))
      op.getBaseMutable().assign(viewOf(base, op.getType(), op.getLoc()));
  }

  void requireSortable(AffineExpr count) {
    const AffineExpr margin = simplify(kMaxSorted - count);
    if (rangeOf(margin, {}).low >= 0)
      return;
    const SignatureAttr old = program.getSignature();
    SetVector<RequirementAttr> all(llvm::from_range, old.getRequirements());
    all.insert(RequirementAttr::get(old.getContext(), margin,
                                    "a write by index has too many terms or places"));
    program.setSignatureAttr(SignatureAttr::get(old.getContext(), old.getDims(), old.getParams(),
                                                old.getResults(), all.getArrayRef(),
                                                old.getSeeded()));
  }

  SortOp sortOf(ScatterOp op) {
    const AffineExpr places = op.countPlaces();
    Value keys = op.getKeys().front();
    const Origin origin(keys, places);
    for (auto [other, sort] : sorts)
      if (other.serves(origin) && sort.countPlaces() == places)
        return sort;
    requireSortable(op.countTerms());
    requireSortable(places);

    const Location location = NameLoc::get(builder.getStringAttr("keys"), positionOf(op));
    const AffineExpr one = builder.getAffineConstantExpr(1);
    auto vectorOf = [](AffineExpr size, Type element) { return TensorType::get(size, element); };
    auto map = [&](StringRef function, ValueRange operands, Type element) -> Value {
      return MapOp::create(builder, location, vectorOf(op.countTerms(), element), function,
                           operands);
    };
    const Type wide = builder.getI64Type(), word = builder.getI32Type();
    SmallVector<AffineExpr> index(typeOf(keys).getRank(), one - 1);
    index.front() = builder.getAffineDimExpr(0);
    keys = ViewOp::create(builder, location, vectorOf(op.countTerms(), wide), keys,
                          AffineMap::get(1, 0, index, builder.getContext()), FloatAttr());
    if (!origin.isChecked) {
      const Value zero = ConstantOp::create(builder, location, vectorOf(one, wide), APFloat(0.0));
      const Value limit = IotaOp::create(builder, location, vectorOf(one, wide),
                                         AffineMap::get(1, op.getPlaces().getNumSymbols(), places));
      keys = map("where", {map("lt", {keys, limit}, builder.getI1Type()), keys, zero}, wide);
      keys = map("maximum", {keys, zero}, wide);
    }
    keys = map("cast", keys, word);
    auto sort =
        SortOp::create(builder, NameLoc::get(builder.getStringAttr("sort"), positionOf(op)),
                       keys.getType(), keys.getType(), vectorOf(simplify(places + 1), word), keys);
    return sorts.emplace_back(origin, sort).second;
  }

  static Location positionOf(Operation *op) {
    auto named = dyn_cast<NameLoc>(op->getLoc());
    return named ? named.getChildLoc() : op->getLoc();
  }

  ProgramOp program;
  OpBuilder builder;
  SmallVector<std::pair<Origin, SortOp>> sorts;
};

/// Whether a kernel of its own would beat the lanes of a row, which each compute `node` again.
bool isWorthStoring(const LoopGraph &graph, const Node &node) {
  constexpr double kLanes = 32, kElementsOfLane = 4;
  const double elements = graph.points(node.axes);
  if (node.kind != Node::Kind::Map || usualElementsOf(node.value) > elements)
    return false;
  const double repeats =
      std::min(graph.points(graph.storeAxes - node.axes) / kElementsOfLane, kLanes);
  double cost = 0;
  LoopGraph::walk(node, [&](const Node &below) {
    cost += below.kind == Node::Kind::Gather ? kGatherCost : costOf(below);
  });
  // About half of those instructions would have run while the lanes wait for memory.
  return elements * cost * (repeats - 1) / 2 / kInstructionsPerCycle >
         kLaunchCycles + elements * 2 * typeOf(node.value).getElementBytes() / kMemoryBytesPerCycle;
}

} // namespace

void prepareScatters(ProgramOp program) { Preparer(program).run(); }

bool isBase(Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isa<ScatterOp>(user) && cast<ScatterOp>(user).getBase() == value;
  });
}

std::optional<Objection> findFixedObjection(Operation *fixed, const LoopGraph &graph,
                                            function_ref<bool(Value)> isStored) {
  for (const Node &node : llvm::reverse(graph.nodes))
    if (node.folds())
      for (Value result : node.op()->getResults())
        if (!result.use_empty() && !isStored(result))
          return Objection{result, "its user takes its elements in an order of its own"};
  auto scatter = dyn_cast<ScatterOp>(fixed);
  for (const Node &node : llvm::reverse(graph.nodes))
    if (scatter && !isStored(node.value) && !isRecomputed(node.value) &&
        isWorthStoring(graph, node))
      return Objection{node.value, "the lanes along a row would each compute it again"};
  const Value base = scatter ? Value(scatter.getBase()) : Value();
  if (base && llvm::any_of(graph.nodes, [&](const Node &node) {
        return (node.kind == Node::Kind::Load ? node.value : node.source) == base;
      }))
    for (Value own : fusedOperandsOf(fixed))
      if (const Value source = own.getDefiningOp()->getOperand(0); !isStored(source))
        return Objection{source, "its user overwrites what it is computed from"};
  return findObjection(graph, isStored, [] { return true; });
}

Value firstBaseOf(Value value) {
  for (FixedGroupOp group; (group = value.getDefiningOp<FixedGroupOp>()) && group.getBase();)
    value = group.getBase()->get();
  return value;
}

bool canOverwriteBase(FixedGroupOp group, Value update) {
  const Value base = group.getBase()->get();
  if (base.getType() != group.getResult(0).getType() ||
      !group.getBody()->getArgument(group.getBase()->getOperandNumber()).hasOneUse() ||
      llvm::any_of(base.getUsers(), [&](Operation *user) { return group->isBeforeInBlock(user); }))
    return false;
  // The last writer of a parameter is the first to be asked, so earlier ones see its copy.
  for (FixedGroupOp writer; update && (writer = update.getDefiningOp<FixedGroupOp>());
       update = writer.getBase() ? writer.getBase()->get() : Value())
    if (writer == group)
      return true;
  return !isa<BlockArgument>(base);
}

} // namespace fusec
