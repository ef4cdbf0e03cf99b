// Why a set of ops should not be one kernel.
#pragma once

#include "Loops/LoopGraph.h"

namespace fusec {

/// Storing `value` removes the trouble.
struct Objection {
  mlir::Value value;
  std::string reason;
};

/// The objection nearest to the graph's stores, if there is any.
std::optional<Objection> findObjection(const LoopGraph &graph);

} // namespace fusec
