// How a block's results lie in shared memory on their way to the threads that store them.
#pragma once

#include "Loops/Variables.h"

namespace fusec {

struct RelayLayout {
  /// A value that crosses, and the stores that are finished from it.
  struct Crossing {
    const Node *node;
    size_t first, count;

    template <class T>
    llvm::ArrayRef<T> among(llvm::ArrayRef<T> forEachStore) const {
      return forEachStore.slice(first, count);
    }
  };
  /// They cross one after another.
  llvm::SmallVector<Crossing, 1> crossings;
  /// The register digits that cross together, and those that take turns; shortest steps first.
  llvm::SmallVector<unsigned> together, chunks;
  /// Variables that stand for `chunks` in `placement`.
  llvm::SmallVector<unsigned> turns;
  /// The directions of the tile, fastest first.
  llvm::SmallVector<unsigned> directions;
  /// The axes in terms of the directions, the turns, and digits outside the block.
  Placement placement;
  /// An element's place in the tile, by the schedule's digits and by the directions.
  mlir::AffineExpr written, read;
  int64_t words = 1;

  explicit RelayLayout(Variables &variables);
};

/// The first value that crosses shared memory under this setting of `relayout`; null if there is
/// none.
const Node *crossingOf(const LoopGraph &graph, int64_t relayout);

/// The conditions under which the store's element exists, in terms of axes.
llvm::SmallVector<Bound> boundsOf(const Variables &variables, const Store &store);

/// The digits of the stores' axes.
IndexSet storeDigits(const Variables &variables);

} // namespace fusec
