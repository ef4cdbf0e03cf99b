#include "Gradients/Builder.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::gradients {
namespace {

/// A sum of fewer terms than this is not worth a stage of its own.
constexpr int64_t kMinStage = 16;

} // namespace

void eraseUnused(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (op.use_empty() && !isa<YieldOp>(op))
      op.erase();
}

Builder::Builder(Operation *op)
    : owner(op->getParentOfType<ProgramOp>()), builder(op), location(op->getLoc()) {}

void Builder::setName(const Twine &name) { location = NameLoc::get(builder.getStringAttr(name)); }

fuse::TensorType Builder::typeFor(ArrayRef<AffineExpr> shape, Type element) {
  return fuse::TensorType::get(shape, element ? element : builder.getF32Type());
}

AffineMap Builder::mapOver(unsigned rank, ArrayRef<AffineExpr> index) {
  return AffineMap::get(rank, owner.getSignature().getDims().size(), index, builder.getContext());
}

Value Builder::constant(double value, ArrayRef<AffineExpr> shape, Type element) {
  return ConstantOp::create(builder, builder.getUnknownLoc(), typeFor(shape, element),
                            builder.getF64FloatAttr(value));
}

Value Builder::iota(AffineExpr index, const Exprs &extents, Type element) {
  index = simplify(index, extents);
  Exprs shape(extents.size(), size(1));
  for (unsigned axis : variablesOf(index))
    shape[axis] = extents[axis];
  return IotaOp::create(builder, location, typeFor(shape, element), mapOver(shape.size(), index));
}

Value Builder::map(StringRef function, ValueRange operands, Type element) {
  return MapOp::create(builder, location, typeFor(joinShapes(operands), element), function,
                       operands);
}

Value Builder::view(const Window &given, Type element) {
  const Window window = given.simplified();
  element = element ? element : elementOf(window.source);
  if (window.isWhole() && element == elementOf(window.source))
    return window.source;
  return ViewOp::create(builder, location, typeFor(window.extents, element), window.source,
                        mapOver(window.extents.size(), window.index),
                        window.fill ? builder.getF64FloatAttr(*window.fill) : FloatAttr());
}

Value Builder::alias(Value source, Type element) {
  const Window window = Window::whole(source);
  return ViewOp::create(builder, location, typeFor(window.extents, element), source,
                        mapOver(window.extents.size(), window.index), FloatAttr());
}

Value Builder::broadcast(Value source, ArrayRef<AffineExpr> shape) {
  const Exprs index = rewrites::variables(shape.size(), builder.getContext());
  return view(Window{source, Exprs(shape), index}.onto(source));
}

Value Builder::reduce(StringRef monoid, Value input, ArrayRef<unsigned> axes, Type element) {
  if (llvm::all_of(axes, [&](unsigned axis) { return typeOf(input).isUnit(axis); }))
    return input;
  const Type type = typeFor(joinShapes(input, axes), element);
  return ReduceOp::create(builder, location, type, monoid, input, SmallVector<int64_t>(axes))
      .getResult(0);
}

Value Builder::contract(Value lhs, Value rhs, ArrayRef<unsigned> axes, IntegerSet live) {
  return ContractOp::create(builder, location, typeFor(joinShapes({lhs, rhs}, axes), {}), lhs, rhs,
                            SmallVector<int64_t>(axes),
                            live ? IntegerSetAttr::get(live) : IntegerSetAttr());
}

Value Builder::derived(StringRef rule, Value value, ValueRange inputs) {
  DerivativeOp::create(builder, location, rule, value, inputs);
  return value;
}

Value Builder::convert(Value value, Type element) {
  if (auto shown = seeThrough<ViewOp>(value)) {
    Window window = Window::of(shown);
    window.source = convert(window.source, element);
    return window.source == shown.getSource() && elementOf(value) == element ? value : view(window);
  }
  if (elementOf(value) == element)
    return value;
  const Location name = std::exchange(location, value.getLoc());
  const Value converted = map("convert", value, element);
  location = name;
  return converted;
}

Value Builder::sumTo(Value value, ArrayRef<AffineExpr> from, ArrayRef<AffineExpr> to) {
  Axes axes;
  for (auto [axis, wide, narrow] : llvm::enumerate(from, to))
    if (wide != narrow)
      axes.push_back(axis);
  return sum(value, Exprs(from), axes);
}

Value Builder::sum(Value value, const Exprs &shape, const Axes &axes) {
  if (axes.empty())
    return value;
  auto last = seeThrough<MapOp>(value);
  if (last && last.getFunction() == "neg")
    return map("neg", sum(last.getOperand(0), shape, axes));
  // A norm's scale leaves the sum, which then is the one that its offset needs too.
  if (last && last.getFunction() == "mul" && typeOf(last.getOperand(1)).getNumElements() != 1) {
    const Value factor = last.getOperand(1);
    Axes inner, outer;
    int64_t terms = 1;
    for (unsigned axis : axes) {
      (typeOf(factor).isUnit(axis) ? inner : outer).push_back(axis);
      if (typeOf(factor).isUnit(axis))
        terms = std::min(terms * owner.getUsual(shape[axis]), kMinStage);
    }
    if (outer.empty() || terms == kMinStage) {
      // Terms of both signs would have made NaN of an infinite factor.
      const Value part = sum(last.getOperand(0), shape, inner);
      return sum(map("mul", {part, map("infinity_to_nan", factor)}), shape, outer);
    }
  }
  Exprs spanned(shapeOf(value));
  for (unsigned axis : axes)
    spanned[axis] = shape[axis];
  const Value terms = broadcast(value, spanned), total = reduce("sum", terms, axes);
  if (total != terms)
    sums[terms].push_back(total.getDefiningOp<ReduceOp>());
  return total;
}

void Builder::shareSums() {
  auto sizeOf = [](ReduceOp op) { return usualElementsOf(op.getResult(0)); };
  for (auto &[terms, all] : sums) {
    ReduceOp finest = *llvm::max_element(
        all, [](ReduceOp a, ReduceOp b) { return a.getAxes().size() > b.getAxes().size(); });
    if (sizeOf(finest) * kMinStage > usualElementsOf(terms))
      continue;
    for (ReduceOp coarse : all) {
      if (coarse.getAxes() == finest.getAxes() ||
          !llvm::includes(coarse.getAxes(), finest.getAxes()))
        continue;
      if (coarse->isBeforeInBlock(finest))
        finest->moveBefore(coarse);
      coarse->setOperand(0, finest.getResult(0));
    }
  }
}

} // namespace fusec::gradients
