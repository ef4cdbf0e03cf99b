#include "Gradients/Extrema.h"

#include "Fuse/Elements.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::gradients {

/// Gives all users of a 16-bit `value` its rounded elements, unless they have those already.
static void roundForAll(Value value) {
  const Type element = elementOf(value);
  const StringRef rounding = fuse::roundingTo(element);
  auto is = [](Operation *op, ArrayRef<StringRef> functions) {
    return isa<MapOp>(op) && llvm::is_contained(functions, cast<MapOp>(op).getFunction());
  };
  Operation *op = value.getDefiningOp();
  if (is(op, rounding) || (value.hasOneUse() && is(*value.user_begin(), rounding)))
    return;
  if (is(op, {"relu", "neg", "abs"}) && elementOf(op->getOperand(0)) == element)
    return;
  OpBuilder builder(op->getNextNode());
  auto rounded = MapOp::create(builder, op->getLoc(), value.getType(), rounding, value);
  value.replaceAllUsesExcept(rounded, rounded);
}

void pin(Value value, DenseSet<Value> &pinned) {
  for (SmallVector<Value> pending{value}; !pending.empty();) {
    const Value next = pending.pop_back_val();
    Operation *op = next.getDefiningOp();
    if (!op || elementOf(next).isInteger() || !pinned.insert(next).second)
      continue;
    if (isa<MapOp, ViewOp, GatherOp>(op) || isExtremum(next))
      llvm::append_range(pending, op->getOperands());
    if (auto map = dyn_cast<MapOp>(op);
        map && llvm::is_contained({"add", "sub"}, map.getFunction()))
      map.setFunction((map.getFunction() + "_apart").str());
    if (auto map = dyn_cast<MapOp>(op); map && !map.getScalarFunction().deviceCoarse.empty())
      map.setFunction((map.getFunction() + "_fine").str());
    if (isNarrow(elementOf(next)) && !isa<ViewOp, GatherOp>(op))
      roundForAll(next);
  }
}

/// Makes the launcher refuse sizes for which `count` is past 2³².
static void requireCountable(ProgramOp program, AffineExpr count) {
  const AffineExpr margin = simplify((int64_t{1} << 32) - count);
  if (rangeOf(margin, {}).low >= 0)
    return;
  const SignatureAttr old = program.getSignature();
  SmallVector<RequirementAttr> requirements(old.getRequirements());
  if (llvm::none_of(requirements, [&](RequirementAttr known) { return known.getSize() == margin; }))
    requirements.push_back(RequirementAttr::get(old.getContext(), margin,
                                                "the position of an extremum must fit in 32 bits"));
  program.setSignatureAttr(SignatureAttr::get(old.getContext(), old.getDims(), old.getParams(),
                                              old.getResults(), requirements, old.getSeeded()));
}

// One reduction finds the position, from keys that hold an element's order above it. So no element
// is compared with a value from another kernel.
Share sendToFirst(ReduceOp op, Value cotangent, Builder &builder) {
  const Value elements = op.getOperand(0);
  const Exprs shape(shapeOf(elements));
  const unsigned rank = shape.size();
  const Axes axes(op.getAxes());
  AffineExpr place = builder.size(0), count = builder.size(1);
  for (unsigned axis : axes) {
    place = place * shape[axis] + getAffineDimExpr(axis, op.getContext());
    count = count * shape[axis];
  }
  requireCountable(builder.program(), count);
  mlir::Builder types(op.getContext());
  const Type word = types.getI32Type(), wide = types.getI64Type();
  const int64_t most = rangeOf(simplify(count), {}).high;
  const Type counting = most <= INT32_MAX ? word : wide;

  auto view = seeThrough<ViewOp>(elements);
  const bool pools = view && rank > shapeOf(view.getSource()).size();
  Window window = pools ? Window::of(view) : Window::whole(elements);
  const Value source = window.source;
  window.source =
      builder.map("order", op.getMonoid() == "max" ? source : builder.map("neg", source), word);
  // A pool's padding is no element, even in a window of -infinity.
  if (window.fill)
    window.fill = -INT32_MAX;
  auto onKeys = [&](StringRef function, ValueRange operands) {
    return builder.map(function, operands, wide);
  };
  const Value order = onKeys("cast", builder.view(window));
  const Value keys =
      onKeys("sub", {onKeys("bitwise_left_shift", {order, builder.number(32, rank, wide)}),
                     builder.iota(place, shape, wide)});
  const Value best = onKeys("neg", builder.reduce("max", keys, axes, wide));
  const Value first =
      builder.map("cast", onKeys("bitwise_and", {best, builder.number(UINT32_MAX, rank, wide)}),
                  most <= INT8_MAX ? types.getI8Type() : counting);

  const Value position = builder.iota(place, shape, counting);
  if (pools)
    return {source, transposeChoice(Window::of(view), position, first, cotangent, builder)};
  const Value taken = builder.map("eq", {position, first}, types.getI1Type());
  return {elements, builder.map("where", {taken, cotangent, builder.number(0, rank)})};
}

} // namespace fusec::gradients
