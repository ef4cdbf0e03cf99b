// The verifiers of the ops within a kernel. Together they admit only what can be printed as CUDA.

#include "Fuse/Elements.h"
#include "Kernel/Kernel.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace fusec::kernel {

Value rootOf(Value memref) {
  while (isa_and_nonnull<SliceOp, AddressOp>(memref.getDefiningOp()))
    memref = memref.getDefiningOp()->getOperand(0);
  return memref;
}

bool isReadOnly(Value memref) {
  const Value root = rootOf(memref);
  if (auto choice = root.getDefiningOp<arith::SelectOp>())
    return isReadOnly(choice.getTrueValue()) || isReadOnly(choice.getFalseValue());
  auto argument = dyn_cast<BlockArgument>(root);
  auto func = argument ? dyn_cast<FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  return func && !func.getBinding(argument).getWritten();
}

static LogicalResult verifyIndices(Operation *op, MemRefType base, ValueRange indices) {
  if (std::ssize(indices) != base.getRank())
    return op->emitOpError("has ") << indices.size() << " indices, expected " << base.getRank();
  return success();
}

/// Checks a load or store, whose scalar has the type `value`.
static LogicalResult verifyAccess(Operation *op, MemRefType base, ValueRange indices, Type value) {
  const Type element = base.getElementType();
  if (value != element && value != fuse::inRegisters(element))
    return op->emitOpError("moves ") << value << ", but the elements are " << element;
  return verifyIndices(op, base, indices);
}

LogicalResult LoadOp::verify() {
  return verifyAccess(*this, getBase().getType(), getIndices(), getType());
}

LogicalResult StoreOp::verify() {
  if (isReadOnly(getBase()))
    return emitOpError("stores to an argument whose binding is not `written`");
  return verifyAccess(*this, getBase().getType(), getIndices(), getValue().getType());
}

LogicalResult SliceOp::verify() {
  const MemRefType base = getBase().getType();
  if (std::ssize(getIndices()) > base.getRank())
    return emitOpError("has ") << getIndices().size() << " indices, expected at most "
                               << base.getRank();
  auto expected =
      MemRefType::get(base.getShape().drop_front(getIndices().size()), base.getElementType());
  if (getType() != expected)
    return emitOpError("has result type ") << getType() << ", expected " << expected;
  return success();
}

LogicalResult AddressOp::verify() {
  const MemRefType base = getBase().getType();
  auto expected = MemRefType::get({ShapedType::kDynamic}, base.getElementType());
  if (getType() != expected)
    return emitOpError("has result type ") << getType() << ", expected " << expected;
  return verifyIndices(*this, base, getIndices());
}

LogicalResult BreakOp::verify() {
  return (*this)->getParentOfType<scf::ForOp>() ? success() : emitOpError("lies in no loop");
}

LogicalResult BuiltinOp::verify() {
  if (!llvm::is_contained({"threadIdx.x", "blockIdx.x", "gridDim.x"}, getVariable()))
    return emitOpError("reads '") << getVariable()
                                  << "', expected threadIdx.x, blockIdx.x or gridDim.x";
  return success();
}

LogicalResult IndexOp::verify() {
  const AffineMap map = getMap();
  if (map.getNumInputs() != getInputs().size() || map.getNumResults() != 1)
    return emitOpError("maps ") << map.getNumInputs() << " inputs to " << map.getNumResults()
                                << " results, expected " << getInputs().size() << " to 1";
  return success();
}

LogicalResult SharedOp::verify() {
  auto func = (*this)->getParentOfType<FuncOp>();
  if (!func || !getType().getElementType().isIntOrFloat())
    return emitOpError("must be an array of numbers within a kernel.func");
  const int64_t offset = getOffsetAttr().getInt();
  const int64_t element = llvm::divideCeil(getType().getElementTypeBitWidth(), 8);
  if (offset < 0 || offset % element != 0)
    return emitOpError("has offset ") << offset << ", expected a multiple of " << element;
  const int64_t end = offset + element * getType().getNumElements();
  if (std::cmp_greater(end, func.getSharedBytes()))
    return emitOpError("ends at byte ")
           << end << ", but the kernel has " << func.getSharedBytes() << " shared bytes";
  return success();
}

template <class Op>
static LogicalResult verifyCall(Op op) {
  const StringRef callee = op.getCallee();
  if (callee.empty() || llvm::isDigit(callee.front()) ||
      !llvm::all_of(callee, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return op.emitOpError("calls '") << callee << "', expected the name of a function";
  auto func = op->template getParentOfType<FuncOp>();
  auto asksForAlignment = [](Attribute binding) {
    return cast<BindingAttr>(binding).getAlignment() > 0;
  };
  if (op.getAligned() && (!func || llvm::none_of(func.getBindings(), asksForAlignment)))
    return op.emitOpError("is `aligned`, but no binding of its kernel has an alignment");
  return success();
}

LogicalResult ApplyOp::verify() { return verifyCall(*this); }

LogicalResult CallOp::verify() { return verifyCall(*this); }

LogicalResult WgmmaOp::verify() {
  if (!getElement().isTF32() && !getElement().isBF16() && !getElement().isF16())
    return emitOpError("multiplies ") << getElement() << ", expected tf32, bf16 or f16";
  const MemRefType d = getD().getType();
  if (d.getRank() != 1 || !d.getElementType().isF32() || d.getNumElements() % 4 != 0 ||
      d.getNumElements() > 128)
    return emitOpError("accumulates in ") << d << ", expected 4, 8, ... or 128 floats";
  const Type a = getA().getType();
  if (!a.isUnsignedInteger(64) && a != MemRefType::get({4}, d.getElementType()))
    return emitOpError("has an `a` of type ") << a << ", expected four floats or a descriptor";
  if ((getTransposeA() && !a.isUnsignedInteger(64)) ||
      ((getTransposeA() || getTransposeB()) && getElement().isTF32()))
    return emitOpError("transposes an operand that is not 16-bit values in shared memory");
  return success();
}

} // namespace fusec::kernel
