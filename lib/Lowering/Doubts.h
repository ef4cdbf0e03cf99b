// Split products that the tensor cores leave in doubt.
//
// Parts are scaled up, so that none underflows. What goes wrong then shows as a sum that is not
// finite: a huge operand or result overflows, and an infinity has NaN among its parts. A thread
// that sees one computes its sums again from memory, one term at a time and in float64.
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

/// Scales a split product back, and redoes the elements that are not finite.
void settleProduct(Thread &thread, const MemoryMap &inputs, const Sums &sums);

/// For products in a row, where a map between two could hide that the first has gone wrong.
class Doubts {
public:
  Doubts(Thread &thread, const MemoryMap &inputs);

  /// Scales a product back, and notes the rows that are not finite.
  void take(const Sums &sums) const;
  /// Redoes the rows that any of their lanes has noted. `earlier` are the layers of a stack that
  /// lead up to the fold.
  void redoRows(llvm::ArrayRef<Sums> all, llvm::ArrayRef<Stack::Layer> earlier = {}) const;

private:
  Thread &thread;
  const MemoryMap &inputs;
  mlir::Value rows;
};

} // namespace fusec::lowering
