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

/// The product of all factors but one. `product` and `factor` have 1 for each zero, and `zeros` is
/// the product of the other zeros, or 1. `isTame` says that the other factors are finite, so that a
/// zero among them gives 0 even if `product` has overflowed.
Term withoutFactor(const Term &product, const Term &factor, const Term &zeros, const Term &isTame);

/// The gradient of a running product by one `factor`: the product of the `earlier` ones, times
/// what the `later` ones make of the cotangents. After a zero it is 0.
Term runningProductSlope(const Term &factor, const Term &earlier, const Term &earlierZeros,
                         const Term &later);

/// Null if there is none of that name.
const Derivative *findDerivative(llvm::StringRef name);

} // namespace fusec::gradients
