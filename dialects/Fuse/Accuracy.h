// Marks on a `fuse.contract` whose errors a rewrite has taken the averaging from.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace fusec::fuse {

/// It is as accurate as tensor cores can make it: three terms, in short runs.
constexpr llvm::StringLiteral kFinest = "finest";

} // namespace fusec::fuse
