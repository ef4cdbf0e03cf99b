// Prints one `__global__` function.
#pragma once

#include "Emit/CodeWriter.h"
#include "Emit/PlanNames.h"
#include "Kernel/Kernel.h"

#include "llvm/ADT/StringSet.h"

namespace fusec::emit {

/// What must be declared before the kernels that have been printed.
struct Needs {
  /// Types and functions, of the device library or of the toolkit.
  llvm::StringSet<> names;
  llvm::SmallVector<kernel::WgmmaOp> wgmmas;
};

void printKernel(kernel::FuncOp func, const KernelLaunch &launch, const PlanNames::Kernel &names,
                 CodeWriter &out, Needs &needs);

} // namespace fusec::emit
