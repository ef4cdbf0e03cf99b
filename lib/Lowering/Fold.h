// Reductions: each removes its digits, one level at a time.
#pragma once

#include "Lowering/Evaluator.h"

namespace fusec::lowering {

/// The state of `node` over every digit of its folded axes but those on the grid. Every thread of
/// the block gets the result.
Held fold(Evaluator &evaluator, const Node &node);

/// The states of the graph's summaries over one tile. `walk` writes that tile's loops, and calls
/// its argument where they have the terms at hand.
llvm::SmallVector<Held> foldSummaries(Evaluator &evaluator,
                                      llvm::function_ref<void(llvm::function_ref<void()>)> walk);

} // namespace fusec::lowering
