// Joins groups that follow each other into one kernel, as its stages: a product with a window over
// it and perhaps another product (Loops/Halo.h), or a stack of narrow layers (Loops/Stack.h).
#pragma once

#include "Fuse/Fuse.h"

namespace fusec {

/// Does so wherever one kernel is estimated to be faster.
void joinStages(fuse::ProgramOp program, llvm::function_ref<bool()> mayJoin);

} // namespace fusec
