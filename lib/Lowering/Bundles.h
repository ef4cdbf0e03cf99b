// Runs brief kernels that need nothing of each other in one launch, each on blocks of its own.
#pragma once

#include "Kernel/Kernel.h"

namespace fusec {

/// Marks a kernel that takes about as long as its launch, and that knows its place only by
/// `blockIdx.x` and its thread's number.
constexpr llvm::StringLiteral kBrief = "brief";

using Bundle = llvm::SmallVector<kernel::FuncOp, 1>;

/// The kernels of each launch, in an order that gives every kernel the memory that it had.
llvm::SmallVector<Bundle, 0> findBundles(kernel::ProgramOp program);

/// Makes one kernel of each of those.
void bundleKernels(kernel::ProgramOp program, llvm::ArrayRef<Bundle> bundles);

} // namespace fusec
