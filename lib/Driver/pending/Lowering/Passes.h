// The pass that writes each thread's program.
#pragma once

#include "mlir/Pass/Pass.h"

#include <memory>

namespace fusec {

/// `fuse-lower`: turns a `fuse.program` of scheduled groups into a `kernel.program`.
std::unique_ptr<mlir::Pass> createLowerPass();

void registerLoweringPasses();

} // namespace fusec
