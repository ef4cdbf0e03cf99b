// Integer polynomials as a person would write them: `8 * j + 2 * t + r - 1`.
#pragma once

#include "Emit/Expr.h"
#include "Plan/Size.h"

#include "mlir/IR/AffineExpr.h"

namespace fusec::emit {

/// `expr`, with its `dims` dimensions numbered first and then its symbols.
Size toSize(mlir::AffineExpr expr, unsigned dims = 0);

/// Whether `size` holds a negative constant.
bool subtracts(const Size &size);

/// For a kernel, in 32 bits or, if `wide`, in 64. No dividend is negative, and no divisor zero.
Expr printIndex(const Size &index, llvm::ArrayRef<Expr> inputs, bool wide);

/// For the launcher, on `int64_t` sizes that are not negative. A division that C++ could get wrong
/// calls `floorDiv` or `floorMod`.
Expr printSize(const Size &size, llvm::ArrayRef<std::string> dims);

/// `size < 0` for the launcher, with each term on the side where it is positive: `H < 3`, `N > 9`.
Expr printIsNegative(const Size &size, llvm::ArrayRef<std::string> dims);

} // namespace fusec::emit
