// The rows of the element type table as MLIR types.
//
// An op computes in the type that its result has in registers, and converts its operands to that.
// Only the maps that give another kind of number, such as comparisons, compute in their operands'.
// A view computes nothing: its type only says how it is held if it reaches memory.
#pragma once

#include "Fuse/Fuse.h"
#include "Scalar/ElementTypes.h"

namespace fusec::fuse {

/// Marks a `fuse.contract` that keeps the accuracy of float32 in `tf32` mode too.
constexpr llvm::StringLiteral kKeepsFloat32 = "keeps_f32";

using fusec::isInteger;

mlir::Type toType(ElementType element, mlir::MLIRContext *context);

/// Nothing if the table has no such row.
std::optional<ElementType> findElementType(mlir::Type type);

/// For a type that is in the table, or is `tf32`, which memory holds as a float32.
ElementType elementTypeOf(mlir::Type type);
inline ElementType elementTypeOf(TensorType type) { return elementTypeOf(type.getElementType()); }

/// The type in which a thread holds such an element. One that the table lacks stays as it is.
mlir::Type inRegisters(mlir::Type element);
/// The same for an element of `tensor`, and its size there.
mlir::Type registerTypeOf(mlir::Value tensor);
int64_t registerBytesOf(mlir::Value tensor);

inline bool isWide(mlir::Value tensor) { return typeOf(tensor).getElementType().isF64(); }

inline bool isInteger(mlir::Value tensor) { return typeOf(tensor).getElementType().isInteger(); }

/// The type in registers to which `op` converts its operands. The condition of a `where` keeps its
/// own.
mlir::Type computingTypeOf(MapOp op);

/// Whether tensor cores can compute `op` as accurately as the program asks.
bool suitsTensorCores(ContractOp op);

/// The terms of each of its results, at the usual sizes.
double usualDepthOf(ContractOp op);

/// Whether both operands vary along an axis of its results, such as a batch or a group.
bool isBatched(ContractOp op);

/// The function that rounds to a 16-bit type.
inline llvm::StringRef roundingTo(mlir::Type element) {
  return element.isF16() ? "round_f16" : "round_bf16";
}

} // namespace fusec::fuse
