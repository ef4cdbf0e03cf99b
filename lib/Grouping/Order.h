// The order in which a program's kernels run.
#pragma once

#include "Grouping/Partition.h"

namespace fusec {

/// Whether all that the part does is to reduce large tensors to small ones, without a product.
bool onlyReduces(const Part &part);

/// Each part after those whose values it reads. One that only reduces also waits, if it can, for
/// the others that read its tensors, since one of them may gather its result on the way.
llvm::SmallVector<Part> putInOrder(llvm::ArrayRef<Part> parts);

} // namespace fusec
