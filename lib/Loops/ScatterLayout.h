// How a scatter's work lies on the threads. It follows from the op by rule.
//
// A *slot* is one unit of work: a place, a term, or a run of sorted terms. A team of threads takes
// a slot, with its lanes along the row. Where a row is short, several sharers split the slot's
// terms.
//
// The sorted terms of one place are a *segment*. No team folds much more than `2 * run` items for
// it, however long it is: a kernel before has folded each aligned run that lies within one segment,
// and so on for runs of those runs. The team takes the loose items at both ends of each level.
#pragma once

#include "Fuse/ScatterOps.h"

namespace fusec {

struct ScatterLayout {
  static constexpr int64_t kThreads = 128;

  explicit ScatterLayout(fuse::ScatterOp op);

  /// What the slots of the last kernel are.
  enum class Slots : uint8_t {
    Distinct, ///< Terms, each of which has a place of its own.
    Last,     ///< Sorted terms, of which the last of each segment is stored.
    Firsts,   ///< Sorted terms, of which the first of each segment folds it.
    Places,
  };
  Slots kind;
  mlir::AffineExpr slots;

  /// Whether a row runs along the result's memory. If not, adjacent threads take adjacent slots.
  bool isAdjacent = false;
  /// The elements of a row that one thread holds, and how many such vectors a row has.
  int64_t width = 1;
  mlir::AffineExpr vectors;
  int64_t lanes = 1, sharers = 1;
  /// The terms that a thread has in flight.
  int64_t unroll = 1;
  /// The items of a run, and how many levels of runs there are.
  int64_t run = 1, levels = 0;

  int64_t teams() const { return kThreads / (lanes * sharers); }
};

struct SortLayout {
  /// As include/fusec/device/sorting.cuh has them.
  static constexpr int64_t kThreads = 256, kTile = 2048, kDigitBits = 8, kDigits = 256;

  explicit SortLayout(fuse::SortOp op);

  /// For each radix pass, 1 if the places need it, and else 0. There is none for so few keys that
  /// each can count those before it.
  llvm::SmallVector<mlir::AffineExpr> passes;
};

} // namespace fusec
