// The printer as a pass, so that `fusec-opt` can run it on IR text.
#pragma once

#include "mlir/Pass/Pass.h"

namespace fusec {

/// `kernel-print-cuda` writes each `kernel.program` to standard output.
void registerEmitPasses();

} // namespace fusec
