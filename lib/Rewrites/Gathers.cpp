// A gather reads from memory. These rules spare storing a computed tensor only for that.
//
// A map treats each element alike wherever it lies, so a gather of a map is the map of gathers.
// And one element of a row is the sum of the row with zeros in place of the others.

#include "Rewrites/Rules.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// The most ops that one gather moves past.
constexpr int kMaxSteps = 24;

/// Whether `value` comes from a reduction by way of few maps and views.
bool followsReduction(Value value, int steps = 4) {
  Operation *op = value.getDefiningOp();
  if (!isa_and_present<MapOp, ViewOp>(op))
    return isa_and_present<ReduceOp>(op);
  return steps > 0 && llvm::any_of(op->getOperands(), [&](Value operand) {
           return followsReduction(operand, steps - 1);
         });
}

/// Whether `value` is in memory whatever reads it: a result, or that of a `store`.
bool isKept(Value value) {
  return isPinned(value) || llvm::any_of(value.getUsers(), [](Operation *user) {
           return isa<YieldOp>(user) ||
                  (isa<ViewOp>(user) && llvm::any_of(user->getUsers(), llvm::IsaPred<YieldOp>));
         });
}

/// Whether `index` is known to be in range, and need not wait for a pass over the rows.
bool isCheckedBeforehand(Value index) {
  auto check = storageOf(index).getDefiningOp<CheckOp>();
  return check && !followsReduction(check.getIndices());
}

/// Its windows run over the gather's result, and then over each axis that the gather indexes.
class Mover {
public:
  Mover(GatherOp op, bool takesFew, bool maySum, Rewriter &rewriter)
      : op(op), rank(op.getType().getRank()), takesFew(takesFew), maySum(maySum),
        rewriter(rewriter),
        indexed(llvm::to_vector(llvm::seq<unsigned>(rank, rank + op.getAxes().size()))),
        unread(indexed.size(), true) {}

  /// The gather's value, or none if moving it gains nothing.
  Value run() {
    Window window{op.getSource(), Exprs(shapeOf(op)), Exprs(op.getIndex().getResults())};
    for (auto [axis, variable] : llvm::zip_equal(op.getAxes(), indexed)) {
      window.index[axis] = getAffineDimExpr(variable, op.getContext());
      window.extents.push_back(shapeOf(op.getSource())[axis]);
    }
    if (!gains(window) || passed.empty())
      return sumOfRows(window);
    const Value moved = build(window);
    // An index that nothing reads would not be checked.
    return unread.none() ? moved : Value();
  }

private:
  bool varies(const Window &window) const {
    return llvm::any_of(window.index, [&](AffineExpr at) { return usesAny(at, indexed); });
  }

  /// `window` past the views that leave each index a stride.
  Window deepest(Window window) const {
    auto hasStrides = [&](const Window &next) {
      return !next.fill && llvm::all_of(next.index, [&](AffineExpr at) {
        return llvm::none_of(indexed, [&](unsigned variable) { return isDivided(at, variable); });
      });
    };
    for (auto next = window.throughView(); next && hasStrides(*next); next = window.throughView())
      window = *next;
    return window;
  }

  /// Whether to read other tensors in place of the window's: they are parameters, or narrower, or
  /// what a reduction along the indexed axes reads too.
  bool gains(const Window &given) {
    const Window window = deepest(given);
    auto map = window.source.getDefiningOp<MapOp>();
    if (isa<BlockArgument>(window.source))
      return takesFew;
    if (!map || isKept(map) || --stepsLeft < 0)
      return false;
    SmallVector<Window, 2> varying;
    bool normalises = false;
    for (Value operand : map.getInputs())
      if (Window part = window.onto(operand); varies(part))
        varying.push_back(std::move(part));
      else
        normalises |= followsReduction(operand);
    const auto gaining = llvm::count_if(varying, [&](const Window &part) { return gains(part); });
    const bool widens = map.getNumOperands() == 1 && map.getScalarFunction().cost <= 1 &&
                        usualBytesOf(map.getOperand(0)) < usualBytesOf(map);
    if (!widens && !(takesFew && (std::cmp_equal(gaining, varying.size()) ||
                                  (normalises && varying.size() == 1))))
      return false;
    passed.insert(map);
    return true;
  }

  Value build(const Window &given) {
    const Type element = typeOf(given.source).getElementType();
    Window window = deepest(given).narrowed();
    if (!varies(window)) {
      window.extents.truncate(rank);
      return rewriter.view(window, element);
    }
    auto map = window.source.getDefiningOp<MapOp>();
    if (!map || !passed.contains(map)) {
      const Value sum = sumOfRows(given);
      return sum ? sum : gather(given, element);
    }
    const auto operands = llvm::map_to_vector(
        map.getInputs(), [&](Value operand) { return build(window.onto(operand)); });
    return rewriter.view(Window::whole(rewriter.mapLike(map, operands)), element);
  }

  /// If the gather takes one element from each computed row, a sum that needs none in memory.
  Value sumOfRows(const Window &window) {
    const Value rows = window.source, index = op.getIndices().front();
    if (!maySum || !takesFew || indexed.size() > 1 || shapeOf(rows).size() != rank ||
        !isCheckedBeforehand(index) || fuse::isInteger(rows) ||
        !isa_and_present<MapOp, ContractOp>(storageOf(rows).getDefiningOp()) ||
        isKept(storageOf(rows)))
      return {};
    MLIRContext *context = op.getContext();
    const unsigned axis =
        llvm::find(window.index, getAffineDimExpr(rank, context)) - window.index.begin();
    if (axis == rank)
      return {};
    Window expected = Window::whole(rows);
    expected.extents.push_back(
        std::exchange(expected.extents[axis], getAffineConstantExpr(1, context)));
    expected.index[axis] = getAffineDimExpr(rank, context);
    // The sum of an empty row would check no index.
    const int64_t length = asConstant(expected.extents.back()).value_or(0);
    if (length < 2 || length > INT32_MAX || ArrayRef(expected.extents).drop_back() != shapeOf(op) ||
        expected.extents != window.extents ||
        expected.simplified().index != window.simplified().index)
      return {};
    unread.reset();
    rewriter.program().noteRewrite("zeros add nothing: took one element of each row as a sum");
    Exprs along(rank, getAffineConstantExpr(1, context));
    along[axis] = expected.extents.back();
    rewriter.setElement(ElementType::I32);
    const Value isPicked = rewriter.map(
        "eq", {rewriter.iota(getAffineDimExpr(axis, context), along), rewriter.map("cast", index)},
        IntegerType::get(context, 1));
    rewriter.setElement(ElementType::F32);
    const Type element = registerTypeOf(rows);
    return rewriter.reduce(
        "sum", rewriter.map("where", {isPicked, rows, rewriter.constant(0, rank)}, element), axis,
        element);
  }

  Value gather(const Window &given, Type element) {
    MLIRContext *context = op.getContext();
    Window window = given.simplified().narrowed();
    // A gather indexes whole axes, which a view provides where the source has none.
    const bool hasAxes = llvm::all_of(window.index, [&](AffineExpr at) {
      return !usesAny(at, indexed) ||
             (isa<AffineDimExpr>(at) && llvm::count(window.index, at) == 1);
    });
    if (!hasAxes)
      window = Window::whole(rewriter.view(window, element)).simplified();
    SmallVector<Value> indices;
    SmallVector<int64_t> axes;
    for (auto [number, variable, index] : llvm::enumerate(indexed, op.getIndices()))
      if (auto *at = llvm::find(window.index, getAffineDimExpr(variable, context));
          at != window.index.end()) {
        unread.reset(number);
        indices.push_back(index);
        axes.push_back(at - window.index.begin());
        *at = getAffineConstantExpr(0, context);
      }
    window.extents.truncate(rank);
    if (indices.empty())
      return rewriter.view(window, element);
    for (auto [size, other] : llvm::zip_equal(window.extents, joinShapes(indices)))
      size = size == 1 ? other : size;
    return rewriter.gather(window, indices, axes);
  }

  GatherOp op;
  unsigned rank;
  bool takesFew, maySum;
  Rewriter &rewriter;
  Axes indexed;
  llvm::SmallBitVector unread;
  DenseSet<Operation *> passed;
  int stepsLeft = kMaxSteps;
};

} // namespace

void moveGather(GatherOp op, bool takesFew, bool maySum, Rewriter &rewriter) {
  if (const Value moved = Mover(op, takesFew, maySum, rewriter).run())
    rewriter.replaceOp(moved);
}

} // namespace fusec::rewrites
