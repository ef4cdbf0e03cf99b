#include "Fuse/GradientOps.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "Fuse/GradientOps.cpp.inc"

namespace fusec::fuse {

static bool haveEqualShapes(ValueRange left, ValueRange right) {
  return llvm::equal(left, right,
                     [](Value a, Value b) { return typeOf(a).getShape() == typeOf(b).getShape(); });
}

LogicalResult GradOp::verify() {
  if (!haveEqualShapes(getOutputs(), getCotangents()))
    return emitOpError("needs one cotangent for each output, of its shape");
  if (!haveEqualShapes(getInputs(), getGradients()))
    return emitOpError("needs one result for each input, of its shape");
  return success();
}

LogicalResult DerivativeOp::verify() {
  for (Value input : getInputs())
    if (typeOf(input).getRank() != typeOf(getValue()).getRank())
      return emitOpError("has an input of rank ")
             << typeOf(input).getRank() << ", expected " << typeOf(getValue()).getRank();
  return success();
}

DerivativeOp ruleOf(Value value) {
  for (OpOperand &use : value.getUses())
    if (auto rule = dyn_cast<DerivativeOp>(use.getOwner()); rule && use.getOperandNumber() == 0)
      return rule;
  return {};
}

} // namespace fusec::fuse
