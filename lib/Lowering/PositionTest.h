// Tests a condition on positions for each of a thread's elements.
//
// A spec's positions are 64-bit integers. Where it compares sums of them, each element instead
// compares its own small offset with one `int`.
#pragma once

#include "Lowering/Evaluator.h"

namespace fusec::lowering {

class PositionTest {
public:
  /// Computes what `holds` will need in loops over the register variables `nest`.
  PositionTest(Evaluator &evaluator, const Node &condition, llvm::ArrayRef<unsigned> nest);

  mlir::Value holds() const { return test(condition); }

private:
  void prepare(const Node &node, llvm::ArrayRef<unsigned> nest);
  mlir::Value test(const Node &node) const;

  Evaluator &evaluator;
  Thread &thread;
  const Node &condition;
};

} // namespace fusec::lowering
