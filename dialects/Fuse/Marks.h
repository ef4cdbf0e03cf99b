// What passes note on ops, for later passes to read.
#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace fusec::fuse {

/// A product that is as accurate as tensor cores can make it, by summing in short runs.
constexpr llvm::StringLiteral kFinest = "finest";

/// The number of the chain in whose loop an op runs. Loops/Chain.h says what that is.
constexpr llvm::StringLiteral kChain = "chain";
/// A product of a chain whose results stay in registers.
constexpr llvm::StringLiteral kInner = "inner";
/// Why a product that could be one of those is not.
constexpr llvm::StringLiteral kUnchained = "unchained";

/// A product whose results go through shared memory to a window. Loops/Halo.h says what that is.
constexpr llvm::StringLiteral kHaloed = "haloed";
/// The first product of a stack. Loops/Stack.h says what that is.
constexpr llvm::StringLiteral kStacked = "stacked";

/// Null outside a chain.
inline mlir::Attribute chainOf(mlir::Operation *op) { return op ? op->getAttr(kChain) : nullptr; }

inline bool hasStages(mlir::Operation *op) { return op->hasAttr(kHaloed) || op->hasAttr(kStacked); }

inline bool isInner(mlir::Operation *op) { return op->hasAttr(kInner); }

} // namespace fusec::fuse
