#include "Grouping/Companions.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"
#include "Grouping/Order.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// A block keeps a shorter row at hand for both, and a smaller tensor is still in L2 for the
/// second.
static constexpr double kMinRow = 1 << 13, kMinElements = 1 << 22;

/// The sum of `elements`, or of one map of them, over the same axes as `op`.
static ReduceOp findCompanion(ReduceOp op, Value elements) {
  SmallVector<Value> candidates{elements};
  for (Operation *user : elements.getUsers())
    if (isa<MapOp>(user) && typeOf(user->getResult(0)).getShape() == typeOf(elements).getShape())
      candidates.push_back(user->getResult(0));
  for (Value terms : candidates)
    for (Operation *user : terms.getUsers())
      if (auto sum = dyn_cast<ReduceOp>(user); sum && sum.getMonoid() == "sum" &&
                                               sum.getAxes() == op.getAxes() && !chainOf(sum) &&
                                               registerTypeOf(sum.getResult(0)).isF32())
        return sum;
  return {};
}

/// Whether `terms` are the distances of the elements of `op` from their maximum.
static bool areGaps(Value terms, ReduceOp op) {
  auto map = terms.getDefiningOp<MapOp>();
  return map && map.getFunction().split("_apart").first == "sub" &&
         map.getOperand(0) == op.getResult(0) && map.getOperand(1) == op.getOperand(0);
}

static void join(ReduceOp op, ReduceOp sum, function_ref<bool()> mayJoin) {
  const SetVector<Operation *> later = dependentsOf({op, sum});
  const Value elements = op.getOperand(0), terms = sum.getOperand(0);
  const bool sumsGaps = areGaps(terms, op);
  if ((!sumsGaps && later.contains(terms.getDefiningOp())) || !mayJoin())
    return;
  // What needs either moves behind all the rest, which holds the terms of both.
  OpBuilder builder(moveToEnd(later));
  const Type state = op.getResult(0).getType();
  SmallVector<Value> operands{elements};
  if (!sumsGaps)
    operands.append(
        {ConstantOp::create(builder, op.getLoc(),
                            TensorType::get(typeOf(elements).getShape(), builder.getF32Type()),
                            APFloat(1.0)),
         terms});
  auto both = ReduceOp::create(builder, op.getLoc(), SmallVector<Type>(sumsGaps ? 4 : 3, state),
                               sumsGaps ? "logsumexp_and_gaps" : "logsumexp_and_sum", operands,
                               op.getAxes());
  Value total = both.getResults().back();
  // An infinite maximum is NaN away from itself.
  if (sumsGaps)
    total = MapOp::create(
        builder, sum.getLoc(), state, "add",
        ValueRange{total, MapOp::create(builder, sum.getLoc(), state, "sub",
                                        ValueRange{both.getResult(0), both.getResult(0)})});
  op->replaceAllUsesWith(both.getResults().take_front(2));
  sum.getResult(0).replaceAllUsesWith(
      ViewOp::create(builder, sum.getLoc(), sum.getResult(0).getType(), total,
                     builder.getMultiDimIdentityMap(typeOf(elements).getRank()), FloatAttr()));
  op.erase();
  sum.erase();
  if (sumsGaps && terms.use_empty())
    terms.getDefiningOp()->erase();
}

static void joinExtremes(ReduceOp most, function_ref<bool()> mayJoin) {
  const Value elements = most.getOperand(0);
  for (Operation *user : elements.getUsers()) {
    auto least = dyn_cast<ReduceOp>(user);
    if (!least || least.getMonoid() != "min" || least.getAxes() != most.getAxes() ||
        chainOf(least) || least.getResult(0).getType() != most.getResult(0).getType() || !mayJoin())
      continue;
    OpBuilder builder(most->isBeforeInBlock(least) ? most : least);
    auto both =
        ReduceOp::create(builder, most.getLoc(), SmallVector<Type>(2, most.getResult(0).getType()),
                         "extremes", elements, most.getAxes());
    for (auto [name, state] : llvm::zip(both.getMonoidInfo().components, both.getStates())) {
      ReduceOp own = name == "max" ? most : least;
      own.getResult(0).replaceAllUsesWith(state);
      own.erase();
    }
    return;
  }
}

void joinCompanions(ProgramOp program, function_ref<bool()> mayJoin) {
  for (ReduceOp op : llvm::filter_to_vector(program.getOps<ReduceOp>(), [](ReduceOp op) {
         return op.getMonoid() == "max" && !chainOf(op) &&
                registerTypeOf(op.getResult(0)).isF32() &&
                usualElementsOf(op.getOperand(0)) >= kMinElements;
       }))
    joinExtremes(op, mayJoin);
  const auto candidates = llvm::filter_to_vector(program.getOps<ReduceOp>(), [](ReduceOp op) {
    const double elements = usualElementsOf(op.getOperand(0));
    return op.getMonoid() == "logsumexp" && op.getNumOperands() == 1 && !chainOf(op) &&
           !isWide(op.getResult(0)) && elements >= kMinElements &&
           elements >= kMinRow * usualElementsOf(op.getResult(0));
  });
  for (ReduceOp op : candidates)
    if (ReduceOp sum = findCompanion(op, op.getOperand(0)))
      join(op, sum, mayJoin);
}

} // namespace fusec
