// Takes sums over the same axes of one tensor in one pass over it.
#pragma once

#include "Grouping/Partition.h"

namespace fusec {

/// Sums of one shape that read the same large tensor, or that are long and in one kernel.
using Siblings = llvm::SmallVector<fuse::ReduceOp>;

llvm::SmallVector<Siblings> findSiblings(llvm::ArrayRef<Part> parts);

/// Makes those that do not need each other the components of one reduction.
void joinSiblings(const Siblings &family);

} // namespace fusec
