// A schedule in words, for `--explain` and for the comment above a kernel.
#pragma once

#include "Loops/LoopGraph.h"

namespace fusec {

/// For each axis, a line such as `row 254 in 22 grid x 12 register`, at the usual sizes.
llvm::SmallVector<std::string> describeTiles(const LoopGraph &graph,
                                             const fuse::Schedule &schedule);

} // namespace fusec
