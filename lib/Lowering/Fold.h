// Reductions: each removes its digits, one level at a time.
#pragma once

#include "Lowering/Evaluator.h"

namespace fusec::lowering {

/// The state of `node` over every digit of its folded axes but those on the grid or, for the
/// graph's summary, those of the current tile. Every thread of the block gets the result.
Held fold(Evaluator &evaluator, const Node &node);

} // namespace fusec::lowering
