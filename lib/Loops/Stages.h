// What the kernels of several stages share: a window over a product, and a stack of products.
#pragma once

#include "Loops/Variables.h"

namespace fusec {

/// Whether `root` is `node`, or is computed from it.
bool dependsOn(const Node &root, const Node &node);

/// The one operand of `fold` that is computed from `node`; a null one unless there is just one.
Ref operandFrom(const Node &fold, const Node &node);
Ref otherThan(Ref operand, const Node &product);

/// The one axis that `product` keeps of its operand other than `rows`, if tensor cores can multiply
/// the two as matrices.
std::optional<unsigned> columnOf(const Node &product, Ref rows);

/// Whether one of the graph's products has this mark.
bool hasMark(const LoopGraph &graph, llvm::StringRef mark);

/// Whether the graph is whole, stores one shape, and has its products' operands all in one form. It
/// must check no index either: a stage computes elements past the ends, and the assembler overlaps
/// no wgmma in a kernel with an assertion.
bool suitsStages(const LoopGraph &graph);

/// The digits of a schedule, each of which weighs as much as its axis's earlier ones cover.
class DigitList {
public:
  explicit DigitList(const LoopGraph &graph) : covered(graph.axes.size(), 1) {}

  /// One that can be added later than those above it.
  fuse::Digit next(fuse::Level level, unsigned axis, int64_t size) {
    return {level, axis, size, std::exchange(covered[axis], covered[axis] * size)};
  }
  void add(fuse::Digit digit) {
    if (digit.size != 1)
      digits.push_back(digit);
  }
  void add(fuse::Level level, unsigned axis, int64_t size) { add(next(level, axis, size)); }
  /// Covers what is left of the axis, if anything is.
  void addRest(const LoopGraph &graph, fuse::Level level, unsigned axis);
  llvm::SmallVector<fuse::Digit, 16> byLevel() const;

  llvm::SmallVector<int64_t> covered;

private:
  llvm::SmallVector<fuse::Digit, 16> digits;
};

} // namespace fusec
