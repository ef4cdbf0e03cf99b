// The distinct elements that a set of loop variables reaches.
//
// `x[col + tap]` with 8 columns and 3 taps names 24 elements, but reaches only 10. Variables that
// move every index the same way fold into one direction, here `col + tap`, and an array over the
// directions holds each element once. This gives a thread's sliding window in registers, the
// vectors of a load or store, and a convolution's halo patch in shared memory.
#pragma once

#include "Loops/Variables.h"

namespace fusec {

struct Footprint {
  struct Direction {
    /// A variable that runs along the direction.
    unsigned variable;
    /// Where along it the original variables are, from 0.
    mlir::AffineExpr subscript;
  };

  /// In the order of the variables that they started from.
  llvm::SmallVector<Direction> directions;
  /// Rewrites the indices so that, of the original variables, only the directions' are left.
  Substitution substitution;
  /// Whether some element was named more than once.
  bool overlaps = false;

  /// The footprint of `indices` as the variables `inside` run. Directions start from those in
  /// that order, and take in later ones. Those in `apart` each keep a direction of their own.
  Footprint(Variables &variables, llvm::ArrayRef<mlir::AffineExpr> indices,
            llvm::ArrayRef<unsigned> inside, const IndexSet &apart = {});

  /// The same where the substitution goes into `placement`, from which the indices are made anew.
  /// Nothing folds if they would still tell the folded variables apart: `col % 2 + 2 * tap` is
  /// linear in the lowest digit of `col` only while that is 0 or 1.
  static Footprint
  ofPlaced(Variables &variables, const Placement &placement,
           llvm::function_ref<llvm::SmallVector<mlir::AffineExpr>(const Placement &)> indicesAt,
           llvm::ArrayRef<unsigned> inside, const IndexSet &apart = {});

  /// `inside` with the shortest steps through `indices` first, the order that folds the most.
  static llvm::SmallVector<unsigned> byStep(llvm::ArrayRef<mlir::AffineExpr> indices,
                                            llvm::ArrayRef<unsigned> inside);
};

} // namespace fusec
