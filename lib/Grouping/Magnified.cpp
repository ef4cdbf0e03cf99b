#include "Grouping/Magnified.h"

#include "Fuse/Marks.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

static bool magnifies(Operation *op) {
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return reduce.getMonoid() == "moments";
  auto map = dyn_cast<MapOp>(op);
  if (!map)
    return false;
  const ScalarFunction &function = map.getScalarFunction();
  const bool isSum = function.arity == 2 && function.linearity == Linearity::Joint;
  return function.steep ||
         (isSum && typeOf(op->getOperand(0)).getShape() == typeOf(op->getOperand(1)).getShape());
}

void markMagnifiedProducts(ProgramOp program) {
  if (program.getPrecision() != Precision::F32)
    return;
  DenseSet<Operation *> magnified;
  for (Operation &op : llvm::reverse(*program.getBody())) {
    if (!magnified.contains(&op) && !magnifies(&op))
      continue;
    for (Value operand : op.getOperands())
      magnified.insert(operand.getDefiningOp());
    if (auto product = dyn_cast<ContractOp>(op);
        product && product.getLhs().getType().getElementType().isF32())
      product->setAttr(kMagnified, UnitAttr::get(program.getContext()));
  }
}

} // namespace fusec
