// Why a set of ops should not be one kernel.
#pragma once

#include "Loops/LoopGraph.h"

namespace fusec {

/// Storing `value` removes the trouble.
struct Objection {
  mlir::Value value;
  std::string reason;
};

/// The objection nearest to the graph's stores, if there is any. Those to a value for which
/// `isStored` holds are passed over: they cannot be met, and must not hide those that can. With
/// `allowsRepeats`, there is none to repeating work that `roughCycles` counts.
std::optional<Objection> findObjection(const LoopGraph &graph,
                                       llvm::function_ref<bool(mlir::Value)> isStored,
                                       llvm::function_ref<bool()> mayEconomise,
                                       bool allowsRepeats = false);

} // namespace fusec
