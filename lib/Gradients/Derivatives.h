// The table of the derivatives of scalar functions, and of what `fuse.derivative` can name.
#pragma once

#include "Gradients/Builder.h"

namespace fusec::gradients {

/// A tensor or a number in a formula.
struct Term {
  Term(double number = 0) : number(number) {}
  Term(Builder &builder, mlir::Value value) : builder(&builder), value(value) {}

  Builder *builder = nullptr;
  mlir::Value value;
  double number = 0;
};

/// One use of a function: `y = f(a, b, c)`, and the cotangent `g` of `y`.
struct Site {
  Term g, y, a, b, c;
};

struct Derivative {
  llvm::StringLiteral name;
  /// For each operand, `g` times the derivative by it. Null where that is zero.
  Term (*by[3])(const Site &site) = {};
};

/// A product in two parts: that of its `zeros`, which is 0 or 1, and that of its other `factors`.
/// If the `whole` product that these come from is 0, then `factors` can only have overflowed.
Term timesZeros(const Term &factors, const Term &zeros, const Term &whole);

/// Null if there is none of that name.
const Derivative *findDerivative(llvm::StringRef name);

} // namespace fusec::gradients
