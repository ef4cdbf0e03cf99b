// The order in which a program's kernels and ops run.
#pragma once

#include "Grouping/Partition.h"

namespace fusec {

/// Whether all that the part does is to reduce large tensors to small ones, without a product.
bool onlyReduces(const Part &part);

/// Each part after those whose values it reads. One that only reduces also waits, if it can, for
/// the others that read its tensors, since one of them may gather its result on the way.
llvm::SmallVector<Part> putInOrder(llvm::ArrayRef<Part> parts);

/// `ops` and all that needs them.
llvm::SetVector<mlir::Operation *> dependentsOf(llvm::ArrayRef<mlir::Operation *> ops);

/// Moves `dependents` behind all other ops of their block, in their order. Returns the first.
mlir::Operation *moveToEnd(const llvm::SetVector<mlir::Operation *> &dependents);

} // namespace fusec
