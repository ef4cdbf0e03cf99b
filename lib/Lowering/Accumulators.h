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
  /// Starts the instructions of a term, for all values of the accumulator digits in `nest`.
  using Issue = llvm::function_ref<void(Term term, llvm::ArrayRef<unsigned> nest)>;
  /// Sums one run of the depth. `whileRunning` is a place for other work. Afterwards, the last
  /// `pending` batches may still be running.
  void sumRun(Issue issue, Thread::Body whileRunning = [] {}, int64_t pending = 0) const;
  /// Calls `function` on each instruction's sums, their twins in `other`, and `extra`.
  void with(const Accumulators &other, llvm::StringRef function, mlir::ValueRange extra = {}) const;
  /// Adds `part` with ordinary, rounding arithmetic.
  void add(const Accumulators &part) const;

  /// The elements, by the schedule's digits.
  Held held;

private:
  Thread &thread;
  const MatrixLayout &matrix;
};

/// What the tensor cores take the product's words for. Words that are `paired` hold two values.
mlir::Type wordTypeOf(const LoopGraph &graph, bool paired);

/// The device library's number for words of that type in `mma.sync`.
int64_t warpWordsOf(mlir::Type element);

} // namespace fusec::lowering
