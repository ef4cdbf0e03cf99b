// The piped loop on a GPU without the copy engine and `wgmma`.
//
// A block makes one tile of results. All its threads copy stages ahead with `cp.async`, and each
// warp takes both operands into registers for `mma.sync`.
#pragma once

#include "Lowering/TileRing.h"

namespace fusec::lowering {

/// The product over all summed digits but those on the grid.
Held multiplyByWarps(const TileRing &ring);

} // namespace fusec::lowering
