// The fuse dialect: whole-tensor computations. FuseOps.td describes each op.
#pragma once

#include "Fuse/Schedule.h"
#include "Scalar/Functions.h"
#include "Scalar/Monoids.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/IntegerSet.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace fusec::fuse {

/// The most open dimensions that a program can have.
constexpr unsigned kMaxOpenDims = 32;

mlir::FailureOr<mlir::AffineExpr> parseSize(mlir::AsmParser &parser);
mlir::FailureOr<llvm::SmallVector<mlir::AffineExpr>> parseShape(mlir::AsmParser &parser);
void printShape(mlir::AsmPrinter &printer, llvm::ArrayRef<mlir::AffineExpr> shape);

/// The name that the spec gave `value`, or that of the operator it came from; may be empty.
llvm::StringRef nameOf(mlir::Value value);

} // namespace fusec::fuse

#include "Fuse/FuseDialect.h.inc"
#include "Fuse/FuseEnums.h.inc"

#define GET_TYPEDEF_CLASSES
#include "Fuse/FuseTypes.h.inc"

#define GET_ATTRDEF_CLASSES
#include "Fuse/FuseAttrs.h.inc"

#define GET_OP_CLASSES
#include "Fuse/FuseOps.h.inc"

namespace fusec::fuse {

inline TensorType typeOf(mlir::Value value) { return llvm::cast<TensorType>(value.getType()); }

/// How many elements `value` has when every open dimension has its usual size.
double usualElementsOf(mlir::Value value);
double usualBytesOf(mlir::Value value);

/// The shape that `operands`, which have one rank, broadcast to, with size 1 on `folded`.
llvm::SmallVector<mlir::AffineExpr> joinShapes(mlir::ValueRange operands,
                                               llvm::ArrayRef<unsigned> folded = {});

/// The value whose elements `value` shows, through any number of views.
mlir::Value skipViews(mlir::Value value);

/// Whether a map of that function gives `value`.
bool isResultOf(mlir::Value value, llvm::StringRef function);
inline bool isPinned(mlir::Value value) { return isResultOf(value, "store"); }

/// Whether `value` is a reduction's maximum or minimum, and so equals one of the elements.
bool isExtremum(mlir::Value value);

} // namespace fusec::fuse
