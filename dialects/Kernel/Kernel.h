// The kernel dialect: one GPU thread's program. KernelOps.td describes each op.
#pragma once

#include "Fuse/Fuse.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include "Kernel/KernelDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "Kernel/KernelAttrs.h.inc"

#define GET_OP_CLASSES
#include "Kernel/KernelOps.h.inc"

namespace fusec::kernel {

/// Marks an `scf.for` that is to be fully unrolled.
constexpr llvm::StringLiteral kUnrollAttrName = "kernel.unroll";

} // namespace fusec::kernel
