// Takes back each store that later ones have made a loss.
#pragma once

#include "Grouping/Stores.h"

namespace fusec {

/// `all`, which is in order, without the parts that their readers compute faster for themselves.
llvm::SmallVector<Part> takeBack(Stores &stores, llvm::SmallVector<Part> all);

} // namespace fusec
