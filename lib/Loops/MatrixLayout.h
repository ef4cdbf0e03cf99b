// Which of a schedule's digits sit on the digits that a matrix instruction fixes.
//
// The instruction multiplies 64 rows by `columns` columns over a depth of 8 words. Thread
// (warp w, lane 4g + t) holds accumulator 4j + 2h + r of row 16w + 8h + g and column 8j + 2t + r,
// and operand word 2e + h of that row at depth 4e + t. A schedule lists its digits in this order:
//
//   register   r (2), h (2), j (columns / 8), then further accumulators and instructions
//   lane       t (4), g (8)
//   warp       w (4), then warpgroups
//   depth      the place in a word (2) if it holds two 16-bit values, the word (4), then e (2);
//              for the piped loop, one digit that spans a stage
//
// Any axis of the right operand can supply any of them, so the choice of digits decides which
// elements a thread holds. No data ever moves to change that.
#pragma once

#include "Loops/Variables.h"
#include "Loops/Words.h"

#include "llvm/Support/Error.h"

namespace fusec {

struct MatrixLayout {
  using Digits = llvm::SmallVector<unsigned>;

  const Node *product;
  Ref rows, columns;
  Digits r, t, j, h, g, w, pair, word, e;
  Digits warpgroups;
  /// The register digits beyond one instruction: on kept axes, and on summed axes.
  Digits accumulators, steps;
  /// The rolled loops over summed axes, outermost first.
  Digits loops;
  /// Whether the sum cannot stay in the tensor core's accumulator through all of those.
  bool flushes = false;
  /// The axes in terms of all these digits.
  Placement placement;

  static llvm::Expected<MatrixLayout> of(const Variables &variables);
  /// Of the results of a chain, whose schedule has the digits of one instruction for them.
  static MatrixLayout ofChain(const Variables &variables);

  Digits rowDigits() const { return llvm::to_vector(llvm::concat<const unsigned>(g, h, w)); }
  Digits columnDigits() const { return llvm::to_vector(llvm::concat<const unsigned>(r, t, j)); }
};

} // namespace fusec
