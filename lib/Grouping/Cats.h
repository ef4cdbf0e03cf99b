// Has the kernels that make the parts of a `cat` store them in place, so that nothing copies them.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec {

/// For a program of groups. `mayJoin` is asked before anything changes.
void storeCatsInPlace(fuse::ProgramOp program, llvm::function_ref<bool()> mayJoin);

} // namespace fusec
