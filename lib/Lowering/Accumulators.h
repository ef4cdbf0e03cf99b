// The registers in which the tensor cores sum a product.
#pragma once

#include "Loops/MatrixLayout.h"
#include "Lowering/Evaluator.h"

namespace fusec::lowering {

class Accumulators {
public:
  Accumulators(Thread &thread, const MatrixLayout &matrix, const llvm::Twine &suffix, bool zeroed);

  /// What one instruction writes, at the current values of the accumulator digits.
  mlir::Value operand() const;
  /// Keeps the compiler from touching them while instructions may be running.
  void pin() const { thread.call("pinRegisters", held.parts); }
  /// Adds `part` with ordinary, rounding arithmetic.
  void add(const Accumulators &part) const;

  /// The elements, by the schedule's digits.
  Held held;

private:
  Thread &thread;
  const MatrixLayout &matrix;
};

/// The type of the words in a plane: the second holds the cross terms.
mlir::Type elementOfPlane(Thread &thread, int64_t plane);

/// The device library's number for words of that type in `mma.sync`.
int64_t warpWordsOf(mlir::Type element);

} // namespace fusec::lowering
