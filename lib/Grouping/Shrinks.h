// Tells the factors that normalise a chain's exponentials from those of unknown size.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec {

/// Whether a product with `factor`, or if it `divides` a quotient, never makes a value larger.
/// `isOwn` says which folds run in the chain's loop.
bool shrinks(mlir::Value factor, bool divides, llvm::function_ref<bool(mlir::Value)> isOwn);

} // namespace fusec
