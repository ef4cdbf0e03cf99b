// Registration, and the text of types and attributes.

#include "Fuse/Fuse.h"
#include "Fuse/GradientOps.h"
#include "Fuse/ScatterOps.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "Fuse/FuseDialect.cpp.inc"
#include "Fuse/FuseEnums.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "Fuse/FuseTypes.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "Fuse/FuseAttrs.cpp.inc"

namespace fusec::fuse {

void FuseDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "Fuse/FuseTypes.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Fuse/FuseAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Fuse/FuseOps.cpp.inc"
      >();
  addOperations<GradOp, DerivativeOp, ScatterOp, SortOp, ScanOp, FixedGroupOp>();
}

FailureOr<AffineExpr> parseSize(AsmParser &parser) {
  MLIRContext *context = parser.getContext();
  SmallVector<std::pair<StringRef, AffineExpr>> symbols;
  for (unsigned i = 0; i < kMaxOpenDims; ++i)
    symbols.emplace_back(StringAttr::get(context, "s" + Twine(i)), getAffineSymbolExpr(i, context));
  AffineExpr size;
  if (parser.parseAffineExpr(symbols, size))
    return failure();
  return size;
}

FailureOr<SmallVector<AffineExpr>> parseShape(AsmParser &parser) {
  SmallVector<AffineExpr> shape;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&]() -> ParseResult {
        FailureOr<AffineExpr> size = parseSize(parser);
        if (succeeded(size))
          shape.push_back(*size);
        return success(succeeded(size));
      }))
    return failure();
  return shape;
}

void printShape(AsmPrinter &printer, ArrayRef<AffineExpr> shape) {
  printer << '[';
  llvm::interleaveComma(shape, printer.getStream());
  printer << ']';
}

Attribute ScheduleAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  std::string text;
  if (parser.parseLess() || parser.parseString(&text) || parser.parseGreater())
    return {};
  llvm::Expected<Schedule> schedule = Schedule::parse(text);
  if (schedule)
    return get(parser.getContext(), *schedule);
  parser.emitError(start, toString(schedule.takeError()));
  return {};
}

void ScheduleAttr::print(AsmPrinter &printer) const {
  printer << "<\"" << getValue().text() << "\">";
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError, Schedule value) {
  std::string flaw = value.findFlaw();
  return flaw.empty() ? success() : emitError() << flaw;
}

AffineExpr TensorType::getNumElements() const {
  AffineExpr count = getAffineConstantExpr(1, getContext());
  for (AffineExpr size : getShape())
    count = count * size;
  return count;
}

StringRef nameOf(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    if (isa<GroupOp, FixedGroupOp>(owner))
      return nameOf(owner->getOperand(argument.getArgNumber()));
    ArrayRef<PortAttr> params = cast<ProgramOp>(owner).getSignature().getParams();
    return argument.getArgNumber() < params.size() ? params[argument.getArgNumber()].getName() : "";
  }
  if (auto group = value.getDefiningOp<GroupOp>())
    return nameOf(group.getBody()->back().getOperand(cast<OpResult>(value).getResultNumber()));
  if (auto group = value.getDefiningOp<FixedGroupOp>())
    return nameOf(group.getRoot()->getResult(cast<OpResult>(value).getResultNumber()));
  if (auto sort = value.getDefiningOp<SortOp>())
    return value == sort.getSorted()  ? "sorted_keys"
           : value == sort.getOrder() ? "order"
                                      : "starts";
  auto named = dyn_cast<NameLoc>(value.getLoc());
  return named ? named.getName().getValue() : "";
}

} // namespace fusec::fuse
