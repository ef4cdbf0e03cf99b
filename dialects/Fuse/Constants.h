// The `const` parameters of a program, and what depends on them alone.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec::fuse {

/// An attribute of a program, lowered or not: the positions of its `const` parameters.
constexpr llvm::StringLiteral kConstants = "constants";

llvm::ArrayRef<int64_t> constantPositions(mlir::Operation *program);

/// Those parameters, and the values that need no other and no seed. Empty if there are none.
llvm::DenseSet<mlir::Value> findConstants(ProgramOp program);

/// The same for the values within `group`.
llvm::DenseSet<mlir::Value> findConstants(GroupOp group);

} // namespace fusec::fuse
