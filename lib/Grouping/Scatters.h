// What grouping does for `fuse.scatter` and `fuse.scan`.
#pragma once

#include "Fuse/ScatterOps.h"
#include "Grouping/Objection.h"

namespace fusec {

/// Gives each scatter and scan views of its own for the operands that its kernels compute. Gives
/// scatters their sorts, and takes away the bases that it is cheaper to do without.
void prepareScatters(fuse::ProgramOp program);

/// Whether some scatter writes over `value`.
bool isBase(mlir::Value value);

/// What the kernels of `fixed` cannot compute for themselves, where `graph` has its fused operands.
std::optional<Objection> findFixedObjection(mlir::Operation *fixed, const LoopGraph &graph,
                                            llvm::function_ref<bool(mlir::Value)> isStored);

/// The value whose memory `value` has, through any number of fixed groups.
mlir::Value firstBaseOf(mlir::Value value);

/// Whether `group` can write over its base. If that is a parameter, `update` is its new value.
bool canOverwriteBase(fuse::FixedGroupOp group, mlir::Value update);

} // namespace fusec
