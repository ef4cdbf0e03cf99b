// The main loop for products in a row. Loops/Chain.h says what it computes.
#pragma once

#include "Lowering/ChainRing.h"

namespace fusec::lowering {

/// Walks the stream for the current tile of rows.
void walkStream(ChainRing &ring, ChainWalk::Finish store);

/// Writes a kernel that stores each 16-bit part of the floats in `source` in its one of `parts`.
void splitIntoParts(Thread &thread, const Memory &source, llvm::ArrayRef<Memory> parts);

} // namespace fusec::lowering
