// A reduction, and the chain of maps before it that it might move through.
#pragma once

#include "Rewrites/Rewriter.h"

namespace fusec::rewrites {

/// A point of the chain: the reduction's terms, if it were taken there.
struct Level {
  Window window;
  /// Only the chain uses the window's source, and each value between that and the reduction.
  bool exclusive = true;
  /// The maps above take coefficients from another reduction of this tensor, as a norm's do.
  bool normalised = false;
  /// Which operand of `map()` the next level reads.
  unsigned operand = 0;

  fuse::MapOp map() const { return window.source.getDefiningOp<fuse::MapOp>(); }
  /// Whether the map's other operands stay the same as `variable` runs.
  bool coefficientsIgnore(unsigned variable) const;
};

/// A reduction of one tensor by a monoid of one component.
struct Fold {
  using OperandChooser = llvm::function_ref<bool(const Level &)>;

  /// Follows views, and each map for whose `operand` the chooser holds.
  Fold(fuse::ReduceOp op, OperandChooser canPass);

  /// The folded axes, without those of size 1.
  Axes axes;
  /// The first holds the reduction's own terms. Each but the last reads a map.
  llvm::SmallVector<Level> levels;
  fuse::ReduceOp op;

  /// The first level that is normalised, or 0.
  size_t firstNormalised() const;
  /// For `--explain`: "mean", or "a reduction" if it has no name.
  std::string name() const;
};

/// How many terms a fold of `axes` has.
mlir::AffineExpr countOf(const Window &window, llvm::ArrayRef<unsigned> axes);

/// The fold of `axes` of a window onto the result of the same monoid, as one reduction. Null if
/// the source is no such result, or if the work would grow.
mlir::Value mergeFolds(llvm::StringRef monoid, const Window &window, llvm::ArrayRef<unsigned> axes,
                       Rewriter &rewriter);

/// The sum over `axes` of a window onto a contraction, with the sum taken of its operands. Null if
/// the source is no contraction, or if that does not pay.
mlir::Value sumOperandsFirst(const Window &window, llvm::ArrayRef<unsigned> axes,
                             Rewriter &rewriter);

} // namespace fusec::rewrites
