// A chain on a GPU without warpgroups. All threads copy its tiles with `cp.async`, one step ahead,
// and each warp multiplies its 16 rows with `mma.sync`.
#pragma once

#include "Lowering/ChainWalk.h"

namespace fusec::lowering {

/// Walks the stream for the block's rows.
void walkByWarps(ChainWalk &walk, ChainWalk::Finish store);

} // namespace fusec::lowering
