// What a group's ops say about the tensors that it can take.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec::fuse {

/// Whether it runs products in a row, or a window over a product.
bool isChain(GroupOp group);

/// Whether `op` is a group whose inputs may be given another order in memory. A chain has been
/// found to suit its tensors as they lie, and an index that is data might have no stride in
/// another.
bool readsAnyLayout(mlir::Operation *op);

} // namespace fusec::fuse
