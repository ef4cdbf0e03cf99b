#include "Grouping/ReadBack.h"

#include "Fuse/Elements.h"
#include "Loops/Whereabouts.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// Copying less takes no longer than a launch.
static constexpr double kMinElements = 1 << 16;

/// The values of the same size that maps and views make `value` from, and itself.
static SetVector<Value> sourcesOf(Value value) {
  constexpr size_t kMaxSources = 64;
  SetVector<Value> found;
  found.insert(value);
  for (size_t next = 0; next < std::min(found.size(), kMaxSources); ++next)
    if (Operation *op = found[next].getDefiningOp(); isa_and_present<MapOp, ViewOp>(op))
      for (Value operand : op->getOperands())
        if (usualElementsOf(operand) == usualElementsOf(value))
          found.insert(operand);
  return found;
}

bool isStatistic(Value value) {
  return llvm::any_of(sourcesOf(value), [](Value source) {
    auto reduce = source.getDefiningOp<ReduceOp>();
    return reduce && reduce.getMonoid().starts_with("logsumexp");
  });
}

/// Whether `value` is a reduction's result that a map spreads again. The kernel of that map can
/// store it on the way.
static bool isSpreadAgain(Value value) {
  return llvm::any_of(value.getUsers(),
                      [&](Operation *user) {
                        return isa<MapOp>(user) &&
                               usualElementsOf(user->getResult(0)) > usualElementsOf(value);
                      }) &&
         llvm::any_of(sourcesOf(value),
                      [](Value source) { return source.getDefiningOp<ReduceOp>(); });
}

/// Has `use`, which is one of `result`'s source, read `stored` instead.
static void redirect(OpOperand &use, ViewOp result, Value stored, OpBuilder &builder) {
  const TensorType type = result.getSource().getType();
  auto user = dyn_cast<ViewOp>(use.getOwner());
  // Past the source's ends, an index would lead into other rows.
  const bool composes =
      user && (!user.getFill() || compressUnusedSymbols(result.getIndex()).isPermutation());
  const AffineMap index =
      composes ? user.getIndex() : builder.getMultiDimIdentityMap(type.getRank());
  Whereabouts whereabouts(composes ? user.getType().getShape() : type.getShape());
  whereabouts.note(result.getSource(), llvm::to_vector(index.getResults()));
  const std::optional<Whereabouts::Index> found = whereabouts.find(result);
  if (!found)
    return;
  const auto map = AffineMap::get(
      index.getNumDims(), std::max(index.getNumSymbols(), result.getIndex().getNumSymbols()),
      *found, builder.getContext());
  if (composes)
    user.setIndex(map);
  use.set(composes ? stored
                   : ViewOp::create(builder, stored.getLoc(), type, stored, map, FloatAttr()));
}

void readResultsBack(ProgramOp program, function_ref<bool()> mayChange) {
  Operation *yield = program.getBody()->getTerminator();
  for (OpOperand &operand :
       yield->getOpOperands().take_front(program.getSignature().getResults().size())) {
    auto result = operand.get().getDefiningOp<ViewOp>();
    if (!result || result.getFill() || !result->hasOneUse())
      continue;
    const TypedValue<fuse::TensorType> source = result.getSource();
    const Type element = source.getType().getElementType();
    Whereabouts whereabouts(source.getType().getShape());
    whereabouts.note(
        source,
        llvm::to_vector(
            Builder(program).getMultiDimIdentityMap(source.getType().getRank()).getResults()));
    if (source.hasOneUse() || llvm::is_contained(source.getUsers(), yield) ||
        usualElementsOf(source) < kMinElements || element != result.getType().getElementType() ||
        element != program.getSignature()
                       .getResults()[operand.getOperandNumber()]
                       .getType()
                       .getElementType() ||
        isa<BlockArgument>(source) || isSpreadAgain(source) || !whereabouts.find(result) ||
        !mayChange())
      continue;
    result->moveAfter(source.getDefiningOp());
    OpBuilder builder(result->getNextNode());
    const Value stored = MapOp::create(builder, source.getLoc(), result.getType(),
                                       fuse::isInteger(source) ? "cast" : "convert", Value(result));
    operand.set(stored);
    for (OpOperand &use : llvm::make_early_inc_range(source.getUses()))
      if (use.getOwner() != result)
        redirect(use, result, stored, builder);
  }
}

} // namespace fusec
