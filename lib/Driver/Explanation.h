// What `--explain` prints.
#pragma once

#include "Lowering/Bundles.h"
#include "Tiling/Explain.h"

namespace fusec {

/// The heading, every launch of `lowered` in order, and the totals. `account` is of the tiled
/// program that it was lowered from, and `bundles` say which of its kernels will share a launch.
std::string printExplanation(const Account &account, kernel::ProgramOp lowered,
                             llvm::ArrayRef<Bundle> bundles);

} // namespace fusec
