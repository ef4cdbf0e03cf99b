// When a kernel can store a result over one of its inputs.
#pragma once

#include "Loops/Variables.h"

namespace fusec {

/// Whether the graph loads each element of `input` only for the element of `store` at that place.
bool readsOnlyWhereItStores(const LoopGraph &graph, mlir::Value input, const Store &store);

/// Whether a reduction reads `input`.
bool reduces(const LoopGraph &graph, mlir::Value input);

/// Whether a reduction runs inside a loop over one of its own axes, where it would read again what
/// the earlier trips have replaced.
bool repeatsReduction(const Variables &variables);

} // namespace fusec
