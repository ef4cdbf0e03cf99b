// Multiplies a tile with its halo into shared memory, for the window that takes it.
//
// The instruction is mma.sync on every architecture: the product is shallow, and each warp takes
// its own groups of pixels. A thread gets four adjacent channels of two adjacent pixels from it.
#pragma once

#include "Loops/KernelPlan.h"
#include "Lowering/Evaluator.h"

namespace fusec::lowering {

class HaloTile {
public:
  HaloTile(Thread &thread, const MemoryMap &inputs, const HaloPlan &plan);

  /// What the window takes, for the evaluator that computes the window.
  Evaluator::Supply supply() {
    return {halo.crossing.node, [this](Evaluator &user) { return take(user); }};
  }

private:
  Held take(Evaluator &user);
  /// Runs `body` for each of the warp's groups of pixels.
  void forEachGroup(bool unrolled, Thread::Body body);
  /// The axes of the first product at the current pixel, at `channel` of the tile and at `depth`.
  Placement place(mlir::AffineExpr channel, mlir::AffineExpr depth) const;
  mlir::AffineExpr depthAt(unsigned step) const;
  /// Stores the words of one instruction's `operand` in `words`, by plane and by `digits`, which
  /// count through an instruction's words, fastest first.
  void makeWords(Evaluator &evaluator, Ref operand, llvm::ArrayRef<unsigned> digits,
                 mlir::Value words);
  void keepRows();
  mlir::Value loadColumns();
  void multiply(mlir::Value sums, mlir::Value columns);
  void fill();
  /// Fills the tile, and meanwhile fetches the step's weights, one or a few by each thread.
  void fillWithWeights();
  /// Reads what a thread needs of `node`, whose place in `source` is `indices` within `lengths`,
  /// and then its channel.
  Held read(Evaluator &user, const Node &node, mlir::Value source, int64_t first,
            llvm::SmallVector<mlir::AffineExpr> indices, llvm::ArrayRef<int64_t> lengths);

  Thread &thread;
  Variables &variables;
  const MemoryMap &inputs;
  const Halo &halo;
  const HaloLayout &layout;
  const WordForm form;
  const int64_t planes;
  /// The axes at the block's first pixel, and at the step's first channel.
  Placement origin;
  /// The thread's place in an instruction: in a row, and among the rows.
  unsigned inRow, row;
  /// The current group of pixels, and the sides of the thread's pair in it, fastest first.
  unsigned group;
  llvm::SmallVector<unsigned> coordinates;
  /// Register variables: the pixel of that pair, the half of an instruction's depth, the group of
  /// channels, and the instruction of that group. `member` is the place in a 16-bit word, if any.
  unsigned pixel, half, channels, part;
  llvm::SmallVector<unsigned, 1> member;
  mlir::Value tile, rows, weights;
};

} // namespace fusec::lowering
