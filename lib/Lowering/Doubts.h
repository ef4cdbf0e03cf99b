// Split products that the tensor cores leave in doubt.
//
// Parts are scaled up, so that none underflows. What goes wrong then shows as a sum that is not
// finite: a huge operand or result overflows, and an infinity has NaN among its parts. A thread
// that sees one computes its sums again, one term at a time and in float64.
#pragma once

#include "Loops/Stack.h"
#include "Lowering/Evaluator.h"

namespace fusec::lowering {

/// What a thread holds of a fold. A product's last subscript runs as an instruction's results do.
struct Sums {
  const Node *fold;
  Held held;
  /// The axes in terms of the subscripts' variables, of which `row` tells the two rows apart.
  Placement placement;
  unsigned row;

  static Sums of(const MatrixLayout &matrix, Held held) {
    return {matrix.product, std::move(held), matrix.placement, matrix.h.front()};
  }
};

/// Scales a split product back, and redoes the elements that are not finite. So an element's bits
/// depend only on its own operands, and chains that each compute it agree.
void settleProduct(Thread &thread, const MemoryMap &inputs, const Sums &sums);

/// The terms that a warp holds for one step of a product, as an instruction's results lie.
struct StepTerms {
  const Node *node;
  mlir::Value array;
  /// Where the step starts on the folded axis, and its length.
  mlir::AffineExpr first;
  int64_t length;
};

/// Scales that step's share of the product back, and redoes what is not finite from those terms.
/// The whole warp has to call it.
void settleStep(Thread &thread, const MemoryMap &inputs, const Sums &sums, const StepTerms &terms);

/// Multiplies the sums of a fold by `factors` of their rows. Those that have
/// overflowed are redone, together with the factors, unless their row's `top` is not finite.
void scaleSums(Evaluator &results, const Sums &sums, llvm::ArrayRef<Ref> factors, const Held &top);

/// For the layers of a stack, where a map between two could hide that the first has gone wrong.
class Doubts {
public:
  Doubts(Thread &thread, const MemoryMap &inputs);

  /// Scales a product back, and notes the rows that are not finite.
  void take(const Sums &sums) const;
  /// Redoes the rows of the last layer that any of their lanes has noted.
  void redoRows(const Sums &last, llvm::ArrayRef<Stack::Layer> earlier) const;

private:
  Thread &thread;
  const MemoryMap &inputs;
  mlir::Value rows;
};

} // namespace fusec::lowering
