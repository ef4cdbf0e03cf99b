// How the staged main loop lays its column operand out in shared memory.
//
// The unit is a slot of 16 bytes: the four words of one column at one depth. Slots form an array
// over the footprint of everything that a block reads of the operand in one stage. A descriptor
// may start at any slot, so each tap of a convolution is the same patch at another offset.
//
// Split floats have a patch for each part, whose slots hold a whole step of the depth.
#pragma once

#include "Loops/Footprint.h"
#include "Loops/MatrixLayout.h"

namespace fusec {

struct StageLayout {
  struct Direction {
    unsigned variable;
    /// In slots.
    int64_t stride;
  };

  /// Fastest first.
  llvm::SmallVector<Direction> directions;
  /// The axes in terms of the directions, the word digits, and digits outside the stage.
  Placement placement;
  /// The slot that a matrix instruction starts at.
  mlir::AffineExpr start;
  /// Slots to the second half of the depth, to the next 8 columns, and in all.
  int64_t depthStride, groupStride, slots;
  /// Of split floats: the digit whose steps share instructions two by two, if there is one. If it
  /// runs backwards through the patch, so do the pairs.
  llvm::SmallVector<unsigned, 1> paired;
  bool pairsBackwards = false;
  /// Summed axes whose holes become zeros in both operands.
  IndexSet zeroed;
  /// Conditions under which a batch of instructions runs, and one instruction within it. They are
  /// the same for a whole warpgroup.
  llvm::SmallVector<Bound> liveBatch, live;
  /// The serial digits that the patch varies with; it can be filled outside all other loops. None
  /// if the product runs in two nests of such loops, where each would replace what the other
  /// staged.
  std::optional<IndexSet> refillLoops;

  static llvm::Expected<StageLayout> of(Variables &variables, const MatrixLayout &matrix);

  /// A value of `paired` as its place in the order of the pairs, or the other way.
  mlir::AffineExpr inPairs(const Variables &variables, mlir::AffineExpr step) const {
    return pairsBackwards ? variables.fixedTotal(paired) - 1 - step : step;
  }

  /// All that an operand's words depend on: its indices, and the holes that make zeros.
  llvm::SmallVector<mlir::AffineExpr> indicesOf(const Variables &variables, const Node &operand,
                                                const Placement &at) const;
};

} // namespace fusec
