// `fuse.grad` and `fuse.derivative`. GradientOps.td describes them.
#pragma once

#include "Fuse/Fuse.h"

#define GET_OP_CLASSES
#include "Fuse/GradientOps.h.inc"

namespace fusec::fuse {

/// The op that says how `value` is differentiated, if there is one.
DerivativeOp ruleOf(mlir::Value value);

} // namespace fusec::fuse
