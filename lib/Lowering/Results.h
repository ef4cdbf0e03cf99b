// The top of a kernel: the loops over its results, and their stores.
#pragma once

#include "Lowering/Evaluator.h"

namespace fusec::lowering {

/// Computes the graph's stores for the current block, and writes each to its one of `outputs`.
void storeResults(Evaluator &evaluator, llvm::ArrayRef<Memory> outputs);

/// The same for only what the registers hold now, inside the loops over the stores' other digits.
void storeTile(Evaluator &evaluator, llvm::ArrayRef<Memory> outputs);

/// Stores the graph's riders.
void storeRiders(Evaluator &evaluator, llvm::ArrayRef<Memory> outputs);

/// Stores only the current tile's partial state of the graph's summary.
void storeSummary(Evaluator &evaluator, llvm::ArrayRef<Memory> outputs);

} // namespace fusec::lowering
