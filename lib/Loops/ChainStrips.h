// A chain's values from memory that vary along its stream, but not with its rows: a bias, or the
// statistics of the queries in the loop for the keys' gradient.
//
// Every warp would load and compute each of them, and wait for memory between its products. So a
// spare warp does that ahead of them, and leaves each step's share in shared memory as a *strip*.
#pragma once

#include "Loops/Chain.h"

namespace fusec {

struct ChainStrips {
  ChainStrips() = default;
  ChainStrips(const LoopGraph &graph, const Chain &chain);

  /// The places of a strip, for steps of this length. Each lane fills as many.
  static int64_t lengthFor(int64_t step) { return llvm::divideCeilSigned(step, 32) * 32; }
  /// Of one place of all strips.
  int64_t bytes() const;

  /// What has a strip.
  llvm::SmallVector<const Node *> values;
  /// Those, and all else that no step then has to load or compute.
  llvm::DenseSet<const Node *> covered;
};

} // namespace fusec
