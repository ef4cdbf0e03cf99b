#include "Fuse/WeightedMean.h"

#include "Fuse/Marks.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace fusec::fuse {

/// Bounds a search, so that compile time stays linear in the program.
static constexpr size_t kMaxSteps = 64;

/// The operands in which `value` is linear while the others stay fixed.
static SmallVector<Value, 2> linearOperandsOf(Value value) {
  if (auto view = value.getDefiningOp<ViewOp>(); view && !view.getFill())
    return {view.getSource()};
  auto map = value.getDefiningOp<MapOp>();
  if (!map)
    return {};
  const ScalarFunction &function = map.getScalarFunction();
  const OperandRange inputs = map.getInputs();
  if (function.linearity == Linearity::Separate)
    return inputs;
  if (function.linearity == Linearity::First || function.name.starts_with("round_") ||
      (function.linearity == Linearity::Joint && function.arity == 1))
    return {inputs.front()};
  for (unsigned branch = 1; function.name == "where" && branch < 3; ++branch)
    if (auto other = skipViews(inputs[3 - branch]).getDefiningOp<ConstantOp>();
        other && other.getValue().isZero())
      return {inputs[branch]};
  return {};
}

/// The linear steps from `first` back to a value for which `isEnd` holds. Empty if there are none.
static SmallVector<Value> findPath(Value first, function_ref<bool(Value)> isEnd) {
  SmallVector<SmallVector<Value>> paths{{first}};
  for (size_t next = 0; next < std::min(paths.size(), kMaxSteps); ++next) {
    SmallVector<Value> path = paths[next];
    if (isEnd(path.back()))
      return path;
    if (!ruleOf(path.back()))
      for (Value operand : linearOperandsOf(path.back()))
        paths.emplace_back(path).push_back(operand);
  }
  return {};
}

std::optional<WeightedMean> WeightedMean::of(Value value) {
  const SmallVector<Value> after =
      findPath(value, [](Value one) { return one.getDefiningOp<ContractOp>() != nullptr; });
  if (after.empty())
    return std::nullopt;
  auto product = after.back().getDefiningOp<ContractOp>();
  if (!product.getLhs().getType().getElementType().isBF16() ||
      !product.getRhs().getType().getElementType().isBF16())
    return std::nullopt;
  for (Value operand : product->getOperands()) {
    const SmallVector<Value> path = findPath(
        operand, [](Value one) { return ruleOf(one) && ruleOf(one).getRule() == "softmax"; });
    if (!path.empty())
      return WeightedMean{product, path, ruleOf(path.back())};
  }
  return std::nullopt;
}

// The rule's first input is the scores less their maximum.
static Operation *shiftOf(DerivativeOp softmax) { return softmax.getInputs()[0].getDefiningOp(); }

Value WeightedMean::scores() const { return shiftOf(softmax)->getOperand(0); }

Value WeightedMean::total() const { return DerivativeOp(softmax).getInputs()[1]; }

ReduceOp WeightedMean::statistics() const {
  return shiftOf(softmax)->getOperand(1).getDefiningOp<ReduceOp>();
}

Value WeightedMean::takeResult(Value unrounded) const {
  Value result = product->getResult(0);
  OpBuilder builder(product->getNextNode());
  const auto wide = TensorType::get(typeOf(result).getShape(), builder.getF32Type());
  if (!unrounded) {
    unrounded = builder.clone(*product)->getResult(0);
    unrounded.setType(wide);
    unrounded.getDefiningOp()->setAttr(kFinest, builder.getUnitAttr());
  }
  const Location location = result.getLoc();
  const Value own = MapOp::create(builder, location, wide, "convert", unrounded);
  auto rounded = MapOp::create(builder, location, result.getType(), "convert", own);
  result.replaceAllUsesWith(rounded);
  // It is left only to be differentiated, which rounds its cotangent to this type.
  result.setType(TensorType::get(wide.getShape(), builder.getBF16Type()));
  builder.setInsertionPoint(rounded);
  DerivativeOp::create(builder, location, kUnrounded, own, result);
  return unrounded;
}

} // namespace fusec::fuse
