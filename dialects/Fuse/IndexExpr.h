// Arithmetic on index expressions whose variables have known ranges.
//
// MLIR simplifies affine expressions without knowing that `0 <= d1 < 8`, so it cannot turn
// `(d0 * 8 + d1) floordiv 8` into `d0`. Views compose, and tiles come apart, only with that step.
#pragma once

#include "mlir/IR/AffineExpr.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <optional>

namespace fusec::fuse {

/// The integers from `low` to `high`, both included.
struct Interval {
  /// Stands for "no bound". Arithmetic on intervals saturates here.
  static constexpr int64_t kUnbounded = int64_t{1} << 61;

  int64_t low = 0, high = 0;

  bool fitsInt32() const { return low >= INT32_MIN && high <= INT32_MAX; }
};

/// `constant` plus a weighted sum of atoms. An atom is a variable, a symbol, a quotient, a
/// remainder, or a product of those.
struct LinearForm {
  struct Term {
    mlir::AffineExpr atom;
    int64_t weight;
  };
  llvm::SmallVector<Term> terms;
  int64_t constant = 0;

  /// Multiplies out `expr`. Equal polynomials give equal forms.
  static LinearForm of(mlir::AffineExpr expr);
  mlir::AffineExpr toExpr(mlir::MLIRContext *context) const;
  int64_t weightOf(mlir::AffineExpr atom) const;
};

// In all of these, variable `d<i>` runs from 0 to `extents[i] - 1`, and no symbol is negative.

Interval rangeOf(mlir::AffineExpr expr, llvm::ArrayRef<mlir::AffineExpr> extents);

/// The canonical form of `expr`. Sizes, which have no variables, compare equal after this.
mlir::AffineExpr simplify(mlir::AffineExpr expr, llvm::ArrayRef<mlir::AffineExpr> extents = {});

/// Whether `expr < bound` is certain.
bool isBelow(mlir::AffineExpr expr, mlir::AffineExpr bound,
             llvm::ArrayRef<mlir::AffineExpr> extents);

/// Whether `0 <= expr < bound` is certain.
inline bool isWithin(mlir::AffineExpr expr, mlir::AffineExpr bound,
                     llvm::ArrayRef<mlir::AffineExpr> extents) {
  return rangeOf(expr, extents).low >= 0 && isBelow(expr, bound, extents);
}

/// The value of `expr`, saturated at `Interval::kUnbounded`. A division by zero gives 0.
int64_t evaluate(mlir::AffineExpr expr, llvm::ArrayRef<int64_t> variables,
                 llvm::ArrayRef<int64_t> symbols);

inline std::optional<int64_t> asConstant(mlir::AffineExpr expr) {
  auto constant = llvm::dyn_cast<mlir::AffineConstantExpr>(expr);
  return constant ? std::optional(constant.getValue()) : std::nullopt;
}

/// The variables that `expr` names, in ascending order.
llvm::SmallVector<unsigned> variablesOf(mlir::AffineExpr expr);

/// The row-major position of `index` in `shape`.
mlir::AffineExpr linearize(llvm::ArrayRef<mlir::AffineExpr> index,
                           llvm::ArrayRef<mlir::AffineExpr> shape, mlir::MLIRContext *context);

} // namespace fusec::fuse
