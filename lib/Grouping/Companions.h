// Only one reduction of a kernel can span blocks. So a sum that goes along with a `logsumexp`, as
// that of a loss's target or of its smoothing does, becomes part of its state, and both take one
// pass. So do the maximum and the minimum of one tensor.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec {

/// `mayJoin` is asked before each change.
void joinCompanions(fuse::ProgramOp program, llvm::function_ref<bool()> mayJoin);

} // namespace fusec
