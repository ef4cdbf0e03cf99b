// What a group's ops say about the tensors that it can take.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec::fuse {

/// Whether it runs a chain or a stack of products, or a window over a product.
bool runsInStages(GroupOp group);

/// Whether `op` is a group whose inputs may be given another order in memory. One in stages has
/// been found to suit its tensors as they lie, and an index that is data might have no stride
/// in another.
bool readsAnyLayout(mlir::Operation *op);

} // namespace fusec::fuse
