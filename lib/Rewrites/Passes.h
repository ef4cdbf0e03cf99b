// The pass that simplifies a `fuse.program` before it is grouped.
#pragma once

#include "mlir/Pass/Pass.h"

#include <memory>

namespace fusec {

/// `fuse-simplify`. Without `algebraic`, and in `ieee` programs, it leaves the arithmetic as it is.
std::unique_ptr<mlir::Pass> createSimplifyPass(bool algebraic = true);

void registerRewritesPasses();

} // namespace fusec
