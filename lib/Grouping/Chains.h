// What grouping does for products in a row. Loops/Chain.h describes their kernels.
#pragma once

#include "Grouping/Objection.h"

namespace fusec {

/// Finds the products whose results only folds take, and gives those folds marked copies of all
/// that lies between, wherever that is faster than storing it. `mayChain` is asked before it does.
/// Without `rewrites`, no factor leaves a sum.
void formChains(fuse::ProgramOp program, bool rewrites, llvm::function_ref<bool()> mayChain);

/// Calls `store` on each value that the loop of a chain has to find in memory, with the reason.
void findChainInputs(fuse::ProgramOp program,
                     llvm::function_ref<void(mlir::Value, llvm::StringRef)> store);

/// Whether the copy engine fetches `value` for a chain, which needs it in its own type.
bool feedsChain(mlir::Value value);

/// What to store so that `graph`, which has the folds of a chain, becomes one kernel.
std::optional<Objection> findChainObjection(const LoopGraph &graph,
                                            llvm::function_ref<bool(mlir::Value)> isStored);

} // namespace fusec
