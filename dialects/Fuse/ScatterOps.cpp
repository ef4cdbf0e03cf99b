#include "Fuse/ScatterOps.h"

#include "Fuse/Elements.h"
#include "Fuse/IndexExpr.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "Fuse/ScatterOps.cpp.inc"

namespace fusec::fuse {

static bool isIntVector(Value value) {
  return typeOf(value).getRank() == 1 && typeOf(value).getElementType().isInteger(32);
}

SmallVector<AffineExpr> ScatterOp::getPlacedShape() {
  SmallVector<AffineExpr> shape(getTerms().getType().getShape());
  shape.front() = countPlaces();
  return shape;
}

LogicalResult ScatterOp::verify() {
  if (!llvm::is_contained({"sum", "product", "max", "min", "last"}, getMonoid()))
    return emitOpError("folds with '")
           << getMonoid() << "', expected sum, product, max, min or last";
  const unsigned rank = getTerms().getType().getRank();
  if (rank == 0 || getIndex().getNumDims() != rank ||
      getIndex().getNumResults() != getType().getRank() || getPlaces().getNumDims() != 0 ||
      getPlaces().getNumResults() != 1)
    return emitOpError("needs a count of places, and a map from a place and a row to its result");
  if (getBase() ? getBase().getType().getShape() != getType().getShape()
                : getKeys().size() != 3 || getMonoid() == "last")
    return emitOpError("needs a base of its result's shape");
  const OperandRange keys = getKeys();
  if (keys.size() == 1
          ? typeOf(keys[0]).getElementType().isInteger(64) && typeOf(keys[0]).getRank() == rank &&
                typeOf(keys[0]).getShape().front() == countTerms()
          : keys.size() > 1 && keys.size() <= 3 && llvm::all_of(keys, isIntVector))
    return success();
  return emitOpError("needs an i64 key for each term, or the results of a sort");
}

AffineExpr SortOp::countPlaces() { return simplify(getStarts().getType().getShape().front() - 1); }

LogicalResult SortOp::verify() {
  if (!isIntVector(getKeys()) || !isIntVector(getStarts()) ||
      !llvm::all_equal({getKeys().getType(), getSorted().getType(), getOrder().getType()}))
    return emitOpError("needs vectors of i32, the first three of one length");
  return success();
}

LogicalResult ScanOp::verify() {
  const bool isReal = !getType().getElementType().isInteger();
  if (getWeights() ? !isReal || !llvm::is_contained({"linear", "decayed"}, getMonoid())
                   : !llvm::is_contained({"sum", "product"}, getMonoid()) &&
                         (!isReal || getMonoid() != "logsumexp"))
    return emitOpError("cannot fold its operands with '") << getMonoid() << "'";
  if (getAxis() >= getType().getRank() || !llvm::all_of(getOperands(), [&](Value operand) {
        return typeOf(operand).getShape() == getType().getShape();
      }))
    return emitOpError("needs operands of its result's shape, and one of their axes");
  return success();
}

const Monoid *monoidOf(ScanOp op) {
  if (op.getMonoid() == "product" && registerTypeOf(op).isF32())
    return findMonoid("scaled_product");
  return findMonoid(op.getMonoid() == "decayed" ? "logsumexp" : op.getMonoid());
}

SmallVector<Value, 2> fusedOperandsOf(Operation *fixed) {
  if (isa<ScanOp>(fixed))
    return fixed->getOperands();
  auto scatter = dyn_cast<ScatterOp>(fixed);
  if (scatter && scatter.getDistinct())
    return {scatter.getTerms(), scatter.getKeys().front()};
  return {fixed->getOperand(0)};
}

OpOperand *FixedGroupOp::getBase() {
  auto scatter = dyn_cast<ScatterOp>(getRoot());
  if (!scatter || !scatter.getBase())
    return nullptr;
  return &getInputsMutable()[cast<BlockArgument>(Value(scatter.getBase())).getArgNumber()];
}

LogicalResult FixedGroupOp::verify() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("has block arguments that differ from its inputs");
  if (getBody()->empty() || !isFixed(getRoot()) ||
      !llvm::equal(getRoot()->getResultTypes(), getResultTypes()))
    return emitOpError("must end in an op that is laid out by rule, and has its results");
  const SmallVector<Value, 2> fused = fusedOperandsOf(getRoot());
  for (Value operand : getRoot()->getOperands())
    if (!isa<BlockArgument>(operand) && !llvm::is_contained(fused, operand))
      return emitOpError("computes an operand that has to be in memory");
  return success();
}

} // namespace fusec::fuse
