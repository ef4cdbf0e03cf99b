// When a kernel can store a result over one of its inputs.
#pragma once

#include "Loops/Variables.h"

namespace fusec {

/// Whether the graph loads each element of `input` only for the element of `store` at that place.
bool readsOnlyWhereItStores(const LoopGraph &graph, mlir::Value input, const Store &store);

/// Whether a reduction reads `input`.
bool reduces(const LoopGraph &graph, mlir::Value input);
/// Whether its product does.
bool multiplies(const LoopGraph &graph, mlir::Value input);

/// Whether the schedule stores each element at the place that the graph gives it, and only after
/// its last read of what the graph loads for that element.
bool canOverwrite(const Variables &variables);

} // namespace fusec
