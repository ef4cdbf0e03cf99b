// What `--explain` prints.
#pragma once

#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace fusec {

/// The rewrites and, for each kernel, what it fused, its tiles, the bytes it moves and why its
/// results are stored.
std::string explain(mlir::ModuleOp tiled);

} // namespace fusec
