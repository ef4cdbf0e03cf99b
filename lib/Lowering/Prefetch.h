// A persistent block finishes a tile with its tensor cores idle. So what it will load for that,
// such as a residual, comes from memory to L2 while they still multiply.
#pragma once

#include "Lowering/Evaluator.h"

namespace fusec::lowering {

/// Starts fetching the current tile of each large tensor that meets the product's results.
void prefetchEpilogue(Thread &thread, const MemoryMap &inputs);

} // namespace fusec::lowering
