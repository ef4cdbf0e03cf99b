// Finds elementwise values that are cheaper to store than for several kernels to compute, since
// each of those would read more tensors for it than one.
#pragma once

#include "Grouping/Partition.h"

namespace fusec {

/// The parts are in order. No two of the values are in one part.
llvm::SmallVector<mlir::Value> findSharedReads(llvm::ArrayRef<Part> parts);

} // namespace fusec
