#include "Rewrites/Rewriter.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

SmallVector<int64_t> ascending(ArrayRef<unsigned> axes) {
  SmallVector<int64_t> sorted(axes);
  llvm::sort(sorted);
  return sorted;
}

} // namespace

std::optional<double> constantOf(Value value) {
  auto constant = value.getDefiningOp<ConstantOp>();
  return constant ? std::optional(constant.getValue().convertToDouble()) : std::nullopt;
}

Rewriter::Rewriter(Operation *op)
    : op(op), owner(op->getParentOfType<ProgramOp>()), builder(op), location(op->getLoc()) {}

Rewriter::~Rewriter() {
  while (!created.empty())
    if (Operation *last = created.pop_back_val(); last->use_empty())
      eraseUnused(last);
}

void Rewriter::eraseUnused(Operation *root) {
  SmallVector<Operation *> unused{root};
  while (!unused.empty()) {
    Operation *next = unused.pop_back_val();
    llvm::SmallSetVector<Operation *, 4> producers;
    for (Value operand : next->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        producers.insert(producer);
    created.remove(next);
    next->erase();
    llvm::copy_if(producers, std::back_inserter(unused), std::mem_fn(&Operation::use_empty));
  }
}

fuse::TensorType Rewriter::typeFor(ArrayRef<AffineExpr> shape, Type element) {
  return fuse::TensorType::get(shape, element ? element : toType(working, builder.getContext()));
}

Value Rewriter::record(Operation *made) {
  created.insert(made);
  return made->getResult(0);
}

Value Rewriter::constant(double value, unsigned rank) {
  return constant(value, Exprs(rank, builder.getAffineConstantExpr(1)));
}

Value Rewriter::constant(double value, ArrayRef<AffineExpr> shape) {
  return record(ConstantOp::create(builder, builder.getUnknownLoc(), typeFor(shape, {}),
                                   builder.getF64FloatAttr(value)));
}

Value Rewriter::iota(AffineExpr index, ArrayRef<AffineExpr> shape) {
  index = simplify(index, shape);
  if (std::optional<int64_t> value = asConstant(index))
    return constant(static_cast<double>(*value), shape);
  AffineMap map = AffineMap::get(shape.size(), owner.getSignature().getDims().size(), index);
  return record(IotaOp::create(builder, location, typeFor(shape, {}), map));
}

Value Rewriter::map(StringRef function, ValueRange operands, Type element) {
  const fuse::TensorType type = typeFor(joinShapes(operands), element);
  // A number is rounded only to the type that it is used in.
  SmallVector<Value> inputs(operands);
  for (Value &input : inputs)
    if (isa_and_present<ConstantOp, IotaOp>(input.getDefiningOp()))
      input = view(Window::whole(input), inRegisters(type.getElementType()));
  return record(MapOp::create(builder, location, type, function, inputs));
}

Value Rewriter::mapLike(MapOp model, ValueRange operands) {
  Operation *copy = builder.clone(*model);
  copy->setOperands(operands);
  copy->getResult(0).setType(typeFor(joinShapes(operands), model.getType().getElementType()));
  return record(copy);
}

Value Rewriter::mask(Value value, AffineExpr margin, const Exprs &extents) {
  Value slack = iota(margin, Window{value, extents, {margin}}.narrowed().extents);
  Value zero = constant(0, extents.size());
  return map("where", {map("ge", {slack, zero}, builder.getF32Type()), value, zero},
             registerTypeOf(value));
}

Value Rewriter::view(Window window, Type element) {
  if (!element)
    element = typeOf(window.source).getElementType();
  window = window.simplified();
  while (std::optional<Window> deeper = window.throughView())
    window = std::move(*deeper);
  if (window.isWhole() && element == typeOf(window.source).getElementType())
    return window.source;

  Value result;
  auto counter = window.source.getDefiningOp<IotaOp>();
  std::optional<double> number = constantOf(window.source);
  if (number && (!window.fill || window.fill == number)) {
    result = constant(*number, window.extents);
    result.getDefiningOp()->setLoc(window.source.getLoc());
  } else if (counter && !window.fill) {
    result = iota(counter.getIndex().getResult(0).replaceDims(window.index), window.extents);
  } else {
    AffineMap index = AffineMap::get(window.extents.size(), owner.getSignature().getDims().size(),
                                     window.index, window.context());
    FloatAttr fill = window.fill ? builder.getF64FloatAttr(*window.fill) : FloatAttr();
    result = record(ViewOp::create(builder, location, typeFor(window.extents, element),
                                   window.source, index, fill));
  }
  result.setType(typeFor(window.extents, element));
  return result;
}

Value Rewriter::gather(const Window &at, ValueRange indices, ArrayRef<int64_t> axes) {
  const AffineMap index = AffineMap::get(at.extents.size(), owner.getSignature().getDims().size(),
                                         at.index, at.context());
  return record(GatherOp::create(builder, location,
                                 typeFor(at.extents, typeOf(at.source).getElementType()), at.source,
                                 indices, axes, index));
}

Value Rewriter::reduce(StringRef monoid, Value input, ArrayRef<unsigned> axes, Type element) {
  if (llvm::all_of(axes, [&](unsigned axis) { return typeOf(input).isUnit(axis); }))
    return input;
  return reduceToState(monoid, input, axes, element).front();
}

ValueRange Rewriter::reduceToState(StringRef monoid, ValueRange inputs, ArrayRef<unsigned> axes,
                                   Type element) {
  SmallVector<Type> types(findMonoid(monoid)->components.size(),
                          typeFor(joinShapes(inputs, axes), element));
  auto made = ReduceOp::create(builder, location, types, monoid, inputs, ascending(axes));
  record(made);
  return made.getResults();
}

Value Rewriter::contract(Value lhs, Value rhs, ArrayRef<unsigned> axes, ArrayRef<AffineExpr> live) {
  Exprs shape = joinShapes({lhs, rhs}, axes);
  IntegerSetAttr set;
  if (!live.empty())
    set = IntegerSetAttr::get(IntegerSet::get(shape.size(), owner.getSignature().getDims().size(),
                                              live, SmallVector<bool>(live.size(), false)));
  return record(
      ContractOp::create(builder, location, typeFor(shape, {}), lhs, rhs, ascending(axes), set));
}

void Rewriter::replaceOp(ValueRange values) {
  location = op->getLoc();
  for (auto [result, value] : llvm::zip_equal(op->getResults(), values)) {
    if (result.use_empty())
      continue;
    Type element = typeOf(result).getElementType();
    if (isWide(value) && !isWide(result))
      value = map("convert", value, element);
    if (value.use_empty() && created.contains(value.getDefiningOp()) &&
        (value.getDefiningOp<ConstantOp>() || registerTypeOf(value) == inRegisters(element)))
      value.setType(typeFor(shapeOf(value), element));
    bool fits = value.getType() == result.getType();
    result.replaceAllUsesWith(fits ? value : view(Window::whole(result).onto(value), element));
  }
  eraseUnused(std::exchange(op, nullptr));
  for (Operation *made : llvm::to_vector(llvm::reverse(created)))
    if (created.contains(made) && made->use_empty())
      eraseUnused(made);
}

SmallVector<ReduceOp> Rewriter::newReductions() const {
  SmallVector<ReduceOp> reductions;
  if (op)
    return reductions;
  for (Operation *made : created)
    if (auto reduction = dyn_cast<ReduceOp>(made))
      reductions.push_back(reduction);
  return reductions;
}

double Rewriter::usualCount(ArrayRef<AffineExpr> shape) const {
  double count = 1;
  for (AffineExpr size : shape)
    count *= static_cast<double>(program().getUsual(size));
  return count;
}

} // namespace fusec::rewrites
