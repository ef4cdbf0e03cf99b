#include "Fuse/Elements.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace fusec::fuse {

Type toType(ElementType element, MLIRContext *context) {
  Builder builder(context);
  const ElementInfo &info = infoOf(element);
  if (info.kind == ElementKind::BrainFloat)
    return builder.getBF16Type();
  if (info.kind == ElementKind::Truth)
    return builder.getI1Type();
  if (info.kind == ElementKind::Unsigned)
    return builder.getIntegerType(8 * info.bytes, /*isSigned=*/false);
  if (info.kind == ElementKind::Signed)
    return builder.getIntegerType(8 * info.bytes);
  if (info.bytes == 2)
    return builder.getF16Type();
  return info.bytes == 4 ? builder.getF32Type() : builder.getF64Type();
}

std::optional<ElementType> findElementType(Type type) {
  for (size_t row = 0; row < std::size(kElementTypes); ++row)
    if (auto element = static_cast<ElementType>(row); toType(element, type.getContext()) == type)
      return element;
  return std::nullopt;
}

ElementType elementTypeOf(Type type) { return findElementType(type).value_or(ElementType::F32); }

Type inRegisters(Type element) {
  std::optional<ElementType> row = findElementType(element);
  return row ? toType(infoOf(*row).inRegisters, element.getContext()) : element;
}

Type registerTypeOf(Value tensor) { return inRegisters(typeOf(tensor).getElementType()); }

int64_t registerBytesOf(Value tensor) {
  return bytesOf(infoOf(elementTypeOf(typeOf(tensor))).inRegisters);
}

Type computingTypeOf(MapOp op) {
  return registerTypeOf(op.getScalarFunction().gives == Gives::Same ? op.getResult()
                                                                    : op.getOperand(0));
}

bool suitsTensorCores(ContractOp op) {
  return registerTypeOf(op).isF32() &&
         op->getParentOfType<ProgramOp>().getPrecision() != Precision::IEEE;
}

double usualDepthOf(ContractOp op) {
  auto program = op->getParentOfType<ProgramOp>();
  double depth = 1;
  for (int64_t axis : op.getAxes())
    depth *= static_cast<double>(program.getUsual(op.getTermShape()[axis]));
  return depth;
}

bool isBatched(ContractOp op) {
  return llvm::any_of(llvm::seq(op.getType().getRank()), [&](unsigned axis) {
    return !op.getType().isUnit(axis) && !op.getLhs().getType().isUnit(axis) &&
           !op.getRhs().getType().isUnit(axis);
  });
}

} // namespace fusec::fuse
