// A contraction and the sum after it, as one sum of products over one set of variables.
#pragma once

#include "Rewrites/Rewriter.h"

#include <array>

namespace fusec::rewrites {

/// A tensor of up to this many elements is stored without a second thought.
constexpr double kSmallTensor = 4 << 20;

/// The sum of `sides[0] * sides[1]` over every variable that is not kept. A side is 0 outside its
/// source. A variable that only one side uses can be summed there, before anything is multiplied.
class SummedProduct {
public:
  /// Nothing if the window would scramble the contraction's axes.
  static std::optional<SummedProduct> of(const Window &window, llvm::ArrayRef<unsigned> axes);

  /// Where a pool slides along a filter, `x[y + r + t] * w[t]`, changes the variable t to `r + t`.
  /// Then only the filter uses r, and summing it gives one wider filter.
  void widenFilters();

  /// Has the first sum of a side multiply its terms by `factor`.
  void scaleBy(double factor) { share = factor; }

  /// Sums each side over the variables that only it uses. Fails if a sum would be larger than both
  /// half of what it reads and `smallSize` elements.
  bool sumSides(double smallSize, Rewriter &rewriter);

  /// By how many times `keepInfinities` multiplies the products, or 0 if it cannot keep them.
  int64_t halvesForInfinities() const;
  /// After `sumSides`, makes an infinite factor give what it gave with each term. `unsummed` is
  /// this before that call.
  void keepInfinities(const SummedProduct &unsummed, double smallSize, Rewriter &rewriter);

  /// How many products are left, and how many of those and of additions, at the usual sizes.
  double countTerms(const Rewriter &rewriter) const { return rewriter.usualCount(extents); }
  double countWork(const Rewriter &rewriter) const { return work + countTerms(rewriter); }

  /// The result, in the shape of the reduction's. The product gets each of `marks`.
  mlir::Value build(llvm::ArrayRef<llvm::StringLiteral> marks, Rewriter &rewriter) const;

private:
  enum class Role : uint8_t {
    Kept,
    Summed,     ///< By the reduction.
    Contracted, ///< By the contraction.
  };

  /// A source, and its index over all the variables.
  struct Side {
    mlir::Value source;
    Exprs index;
    bool isSummed = false;
    /// Whether each of its sums takes in padding, of which an infinite factor makes NaN anyway.
    bool alwaysPads = false;
    /// How many terms each of its sums has; null if they differ.
    mlir::AffineExpr count;
  };

  /// The last, partial run of a variable that was split: terms exist where `condition >= 0`.
  struct Crop {
    unsigned quotient;
    mlir::AffineExpr condition;
  };

  mlir::MLIRContext *context() const { return sides[0].source.getContext(); }
  mlir::AffineExpr addVariable(mlir::AffineExpr extent, Role role);
  Window windowOf(const Side &side) const { return {side.source, extents, side.index, 0}; }

  void splitPhases();
  void split(unsigned variable, int64_t period);

  // WiderFilter.cpp.
  void widenFilter(Side &data, unsigned axis, Side &filter);
  std::optional<fuse::Interval> liveOffsets(mlir::AffineExpr offset, const Axes &small,
                                            const Side &filter) const;

  Axes privateVariables(const Side &side, unsigned axis) const;
  bool coversAxis(const Side &side, unsigned axis) const;
  bool sumAxes(Side &side, const Axes &axes, double limit, Rewriter &rewriter);

  Exprs extents;
  llvm::SmallVector<Role> roles;
  std::array<Side, 2> sides;
  /// Terms exist where none of these is negative.
  Exprs live;
  llvm::SmallVector<Crop> crops;
  /// Where the reduction's result finds each kept variable, and that result's shape.
  Exprs resultIndex, resultShape;
  double work = 0;
  /// A factor that no sum has taken in yet.
  double share = 1;
  mlir::LocationAttr location;
};

} // namespace fusec::rewrites
