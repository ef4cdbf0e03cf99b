// Joins a product's group with that of a window over its results, and with a product after that.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec {

/// Does so wherever one kernel is estimated to be faster. Loops/Halo.h says what it runs.
void joinHalos(fuse::ProgramOp program, llvm::function_ref<bool()> mayJoin);

} // namespace fusec
