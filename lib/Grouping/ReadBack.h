// A result that only reshapes or permutes a value takes that value's place for its other users.
// Otherwise the value would be stored for them, and then copied.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec {

/// `mayChange` is asked before any change.
void readResultsBack(fuse::ProgramOp program, llvm::function_ref<bool()> mayChange);

/// Whether it follows from a `logsumexp` by steps that keep its size. Its terms were never rounded,
/// and may exceed it if it is, so no kernel reads it in 16 bits.
bool isStatistic(mlir::Value value);

} // namespace fusec
