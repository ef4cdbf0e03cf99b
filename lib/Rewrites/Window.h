// A view that has not been built yet, and the rules for stacking two of them.
#pragma once

#include "Fuse/Fuse.h"
#include "Fuse/IndexExpr.h"

namespace fusec::rewrites {

using Exprs = llvm::SmallVector<mlir::AffineExpr>;
using Axes = llvm::SmallVector<unsigned>;

inline llvm::ArrayRef<mlir::AffineExpr> shapeOf(mlir::Value value) {
  return fuse::typeOf(value).getShape();
}

/// `d0` to `d<count - 1>`.
Exprs variables(unsigned count, mlir::MLIRContext *context);

bool usesAny(mlir::AffineExpr expr, llvm::ArrayRef<unsigned> set);

/// Whether `variable` occurs in a quotient or a remainder.
bool isDivided(mlir::AffineExpr expr, unsigned variable);

/// What `value` is a view of, through the views below it.
mlir::Value storageOf(mlir::Value value);

/// The tensor of shape `extents` whose element i is `source[index(i)]`, or `fill` outside it.
struct Window {
  mlir::Value source;
  Exprs extents, index;
  std::optional<double> fill;

  /// All of `source`, as it is.
  static Window whole(mlir::Value source);
  static Window of(fuse::ViewOp view);

  mlir::MLIRContext *context() const { return source.getContext(); }
  bool uses(unsigned variable) const;
  bool isWhole() const;

  /// The source's axes on which the index may leave it.
  Axes guardedAxes() const;
  /// With canonical indices, and without a fill that never shows.
  Window simplified() const;
  /// With size 1 for each variable that the index does not use.
  Window narrowed() const;
  /// The same window onto an operand that broadcasts to the source.
  Window onto(mlir::Value operand) const;

  /// The window onto this one with the given shape, index and fill, as one window onto the source.
  /// Nothing if one view cannot say that.
  std::optional<Window> reindexed(const Exprs &outerExtents, const Exprs &outerIndex,
                                  std::optional<double> outerFill) const;
  /// If the source is a view, the same elements read straight from that view's source.
  std::optional<Window> throughView() const;

  /// Whether, however the other variables are set, some setting of `axes` lies inside the source.
  bool alwaysMeetsSource(llvm::ArrayRef<unsigned> axes) const;
};

} // namespace fusec::rewrites
