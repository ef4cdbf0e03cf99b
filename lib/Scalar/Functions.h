// The table of scalar functions that `fuse.map` applies.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>

namespace fusec {

/// How a function responds to one operand while the others stay fixed. A trend holds for every
/// number, infinities included, and the function keeps a NaN: so `log` and `lt` have none.
enum class Trend : uint8_t {
  Unknown,
  Rising,  ///< Never decreases.
  Falling, ///< Never increases.
  Scaled,  ///< Rises if the other operand is positive, and falls if it is negative.
  Sloped,  ///< Rises if the other operand is positive, and has no trend otherwise.
  Valley,  ///< Falls and then rises, and may be NaN at -infinity.
};

/// How a function depends on its operands, as far as sums can move through it.
enum class Linearity : uint8_t {
  None,
  Joint,    ///< Linear in all operands together: `add`, `sub`, `neg`.
  Separate, ///< Linear in each operand while the others stay fixed: `mul`.
  First,    ///< Linear in the first operand while the others stay fixed: `div`.
};

/// How the type of a function's result follows from that of its operands.
enum class Gives : uint8_t {
  Same,  ///< It computes in the type of its result.
  Truth, ///< It computes in the type of its operands, and gives 0 or 1.
  Other, ///< It computes in the type of its operand, and gives another kind of number.
};

/// A function of real numbers. Integers.h says what those that take integers do with them.
struct ScalarFunction {
  llvm::StringLiteral name;
  unsigned arity;
  /// The definition, which the interpreter runs.
  double (*evaluate)(const double *operands);
  /// The CUDA function in `f32` and `tf32` kernels: a toolkit function, a piece of the device
  /// library, or one of `+ - * /`.
  llvm::StringLiteral device;
  /// The same for `ieee` kernels, if it differs.
  llvm::StringLiteral deviceExact = "";
  /// The same for `tf32` kernels that hold a product, if a coarser form is cheaper.
  llvm::StringLiteral deviceCoarse = "";
  /// Whether that form's error is lost in a rounding to 16 bits, so that it needs no product.
  bool coarseSuits16Bits = false;
  /// Roughly how many instructions `device` takes.
  unsigned cost = 1;
  Linearity linearity = Linearity::None;
  /// In the first two operands.
  Trend trend[2] = {Trend::Unknown, Trend::Unknown};
  /// Whether it has jumps, so that one more rounding of an operand can change it by a whole step.
  bool jumps = false;
  Gives gives = Gives::Same;

  /// Whether it is a sum or a difference.
  constexpr bool addsTwo() const { return linearity == Linearity::Joint && arity == 2; }
};

llvm::ArrayRef<ScalarFunction> scalarFunctions();

/// Null if there is none of that name.
const ScalarFunction *findScalarFunction(llvm::StringRef name);

} // namespace fusec
