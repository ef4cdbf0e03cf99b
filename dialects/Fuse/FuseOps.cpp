// The verifiers and helpers of the fuse dialect's ops.

#include "Fuse/Berth.h"
#include "Fuse/Elements.h"
#include "Fuse/IndexExpr.h"
#include "Scalar/Integers.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "Fuse/FuseOps.cpp.inc"

namespace fusec::fuse {

/// The shape that `operands` broadcast to, or failure with the mismatch reported on `op`.
static FailureOr<SmallVector<AffineExpr>> broadcastShape(Operation *op, ValueRange operands) {
  SmallVector<AffineExpr> shape(typeOf(operands.front()).getShape());
  for (Value operand : operands.drop_front()) {
    TensorType type = typeOf(operand);
    if (type.getRank() != shape.size())
      return op->emitOpError("has an operand of rank ")
             << type.getRank() << ", expected " << shape.size();
    for (auto [axis, size] : llvm::enumerate(type.getShape())) {
      if (shape[axis] == 1)
        shape[axis] = size;
      else if (size != 1 && size != shape[axis])
        return op->emitOpError("cannot broadcast ")
               << type << " with the operands before it on axis " << axis;
    }
  }
  return shape;
}

static LogicalResult verifyResultShapes(Operation *op, ArrayRef<AffineExpr> shape) {
  for (Value result : op->getResults())
    if (typeOf(result).getShape() != shape)
      return op->emitOpError("has result type ")
             << result.getType() << ", expected "
             << TensorType::get(shape, typeOf(result).getElementType());
  return success();
}

/// Checks an op that broadcasts its operands and folds `axes`.
static LogicalResult verifyFold(Operation *op, ArrayRef<int64_t> axes) {
  FailureOr<SmallVector<AffineExpr>> shape = broadcastShape(op, op->getOperands());
  if (failed(shape))
    return failure();
  int64_t previous = -1;
  for (int64_t axis : axes) {
    if (axis <= previous || axis >= std::ssize(*shape))
      return op->emitOpError("has axis ")
             << axis << ", expected ascending axes below " << shape->size();
    (*shape)[axis] = getAffineConstantExpr(1, op->getContext());
    previous = axis;
  }
  return verifyResultShapes(op, *shape);
}

static LogicalResult verifyIndex(Operation *op, AffineMap index, unsigned results) {
  unsigned rank = typeOf(op->getResult(0)).getRank();
  if (index.getNumDims() != rank || index.getNumResults() != results)
    return op->emitOpError("maps ") << index.getNumDims() << " indices to " << index.getNumResults()
                                    << ", expected " << rank << " to " << results;
  return success();
}

LogicalResult ProgramOp::verify() {
  auto declared = llvm::map_range(getSignature().getParams(),
                                  [](PortAttr port) -> Type { return port.getType(); });
  if (!llvm::equal(getBody()->getArgumentTypes(), declared))
    return emitOpError("has block arguments that differ from the signature's parameters");
  return success();
}

void ProgramOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  for (BlockArgument argument : region.getArguments())
    setName(argument, nameOf(argument));
}

int64_t ProgramOp::getUsual(AffineExpr size) {
  SmallVector<int64_t> usual;
  for (OpenDimAttr dim : getSignature().getDims())
    usual.push_back(dim.getUsual());
  return evaluate(size, {}, usual);
}

void ProgramOp::noteRewrite(const Twine &line) {
  SmallVector<Attribute> lines;
  if (ArrayAttr known = getRewritesAttr())
    llvm::append_range(lines, known);
  Attribute added = StringAttr::get(getContext(), line);
  if (!llvm::is_contained(lines, added))
    lines.push_back(added);
  setRewritesAttr(ArrayAttr::get(getContext(), lines));
}

LogicalResult YieldOp::verify() {
  SmallVector<TensorType> expected;
  if (auto program = dyn_cast<ProgramOp>((*this)->getParentOp())) {
    for (PortAttr port : program.getSignature().getResults())
      expected.push_back(port.getType());
    for (PortAttr port : program.getSignature().getParams())
      if (port.getMut())
        expected.push_back(port.getType());
  } else {
    for (Value output : (*this)->getParentOp()->getResults())
      expected.push_back(typeOf(output));
  }
  if (getValues().size() != expected.size())
    return emitOpError("has ") << getValues().size() << " values, expected " << expected.size();
  auto group = dyn_cast<GroupOp>((*this)->getParentOp());
  for (auto [value, type] : llvm::zip(getValues(), expected)) {
    const ArrayRef<AffineExpr> own = typeOf(value).getShape();
    SmallVector<AffineExpr> shape(type.getShape());
    if (group && group.getSchedule() && shape.size() == own.size() + 1)
      shape.erase(shape.begin());
    if (const std::optional<Berth> berth = Berth::of(group);
        berth && shape.size() == own.size() && std::cmp_less(berth->axis, own.size()))
      shape[berth->axis] = own[berth->axis];
    if (own != ArrayRef(shape))
      return emitOpError("yields ") << value.getType() << ", expected " << type;
  }
  return success();
}

LogicalResult IotaOp::verify() { return verifyIndex(*this, getIndex(), 1); }

LogicalResult RandomOp::verify() { return verifyIndex(*this, getIndex(), 1); }

LogicalResult ViewOp::verify() {
  return verifyIndex(*this, getIndex(), getSource().getType().getRank());
}

static LogicalResult verifyIndexTensors(Operation *op, ValueRange tensors) {
  const ArrayRef<AffineExpr> shape = typeOf(op->getResult(0)).getShape();
  for (TensorType type : llvm::map_range(tensors, typeOf))
    if (!type.getElementType().isInteger(64) ||
        !llvm::equal(type.getShape(), shape,
                     [](AffineExpr size, AffineExpr whole) { return size == 1 || size == whole; }))
      return op->emitOpError("has the operand ")
             << type << ", expected i64 that broadcasts to its result";
  return success();
}

LogicalResult GatherOp::verify() {
  const int64_t rank = getSource().getType().getRank();
  if (failed(verifyIndex(*this, getIndex(), rank)))
    return failure();
  if (getAxes().size() != getIndices().size() || !llvm::all_of(getAxes(), [&](int64_t axis) {
        return axis >= 0 && axis < rank && getIndex().getResult(axis) == 0;
      }))
    return emitOpError("needs an axis for each index tensor, on which its map gives 0");
  return verifyIndexTensors(*this, getIndices());
}

LogicalResult CheckOp::verify() { return verifyIndexTensors(*this, getOperands()); }

double usualElementsOf(Value value) {
  auto program = value.getParentRegion()->getParentOfType<ProgramOp>();
  return static_cast<double>(program.getUsual(typeOf(value).getNumElements()));
}

SmallVector<AffineExpr> joinShapes(ValueRange operands, ArrayRef<unsigned> folded) {
  SmallVector<AffineExpr> shape(typeOf(operands.front()).getShape());
  for (Value operand : operands)
    for (auto [size, other] : llvm::zip_equal(shape, typeOf(operand).getShape()))
      if (size == 1)
        size = other;
  for (unsigned axis : folded)
    shape[axis] = getAffineConstantExpr(1, operands.front().getContext());
  return shape;
}

double usualBytesOf(Value value) {
  return usualElementsOf(value) * typeOf(value).getElementBytes();
}

Value skipViews(Value value) {
  while (auto view = value.getDefiningOp<ViewOp>())
    value = view.getSource();
  return value;
}

bool isResultOf(Value value, StringRef function) {
  auto map = value.getDefiningOp<MapOp>();
  return map && map.getFunction() == function;
}

bool isExtremum(Value value) {
  auto reduce = value.getDefiningOp<ReduceOp>();
  return reduce && llvm::is_contained<StringRef>(
                       {"max", "min"},
                       reduce.getMonoidInfo().components[cast<OpResult>(value).getResultNumber()]);
}

const ScalarFunction &MapOp::getScalarFunction() { return *findScalarFunction(getFunction()); }

LogicalResult MapOp::verify() {
  const ScalarFunction *function = findScalarFunction(getFunction());
  if (!function)
    return emitOpError("applies the unknown function '") << getFunction() << "'";
  if (getInputs().size() != function->arity)
    return emitOpError("has ") << getInputs().size() << " operands, expected " << function->arity;
  if (computingTypeOf(*this).isInteger() && !findIntegerFunction(getFunction()))
    return emitOpError("applies '") << getFunction() << "' to integers, expected real numbers";
  return verifyFold(*this, {});
}

const Monoid &ReduceOp::getMonoidInfo() { return *findMonoid(getMonoid()); }

LogicalResult ReduceOp::verify() {
  const Monoid *monoid = findMonoid(getMonoid());
  if (!monoid)
    return emitOpError("folds with the unknown monoid '") << getMonoid() << "'";
  size_t components = monoid->components.size();
  if (getStates().size() != components)
    return emitOpError("has ") << getStates().size() << " results, expected " << components;
  if (getInputs().size() != 1 && getInputs().size() != components)
    return emitOpError("has ") << getInputs().size() << " operands, expected 1 or " << components;
  if (monoid->join.empty() && isInteger(getResult(0)))
    return emitOpError("folds integers with '") << getMonoid() << "', expected real numbers";
  return verifyFold(*this, getAxes());
}

SmallVector<AffineExpr> ContractOp::getTermShape() { return *broadcastShape(*this, getOperands()); }

LogicalResult ContractOp::verify() {
  if (getLive() && getLive()->getNumDims() != getType().getRank())
    return emitOpError("has a live set over ")
           << getLive()->getNumDims() << " indices, expected " << getType().getRank();
  return verifyFold(*this, getAxes());
}

LogicalResult GroupOp::verify() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("has block arguments that differ from its inputs");
  return success();
}

} // namespace fusec::fuse
