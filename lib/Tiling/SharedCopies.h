// Products that lay the same operand out in the same way share its copy.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec::tiling {

/// Why a group that makes such a copy is not fused.
constexpr llvm::StringLiteral kCopyReason =
    "the product is faster on an operand that is laid out for it";

/// Of each set of equal copies, keeps only the first.
void shareCopies(fuse::ProgramOp program);

} // namespace fusec::tiling
