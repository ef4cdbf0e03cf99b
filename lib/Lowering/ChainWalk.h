// A chain's walk along its stream, whichever instructions copy and multiply its tiles.
#pragma once

#include "Loops/ChainLayout.h"
#include "Lowering/Ends.h"

namespace fusec::lowering {

class ChainWalk {
public:
  using Tile = ChainLayout::Tile;
  /// For each tile, the tensor of each plane.
  using Sources = llvm::SmallVector<llvm::SmallVector<Memory, 3>>;
  /// Stores the graph's results, from the values that the evaluator has.
  using Finish = llvm::function_ref<void(Evaluator &)>;

  ChainWalk(Thread &thread, const MemoryMap &inputs, const Chain &chain, const ChainLayout &layout,
            Sources sources, MaskTables tables);

  /// The first row of the block, and the first place of the step.
  mlir::AffineExpr firstRow() const { return variables[rowDigit] * layout.rows(); }
  mlir::AffineExpr firstPlace() const { return variables[stepDigit] * layout.shape.step; }
  /// Where the tile starts now, along each of its sides.
  llvm::SmallVector<mlir::AffineExpr> cornerOf(const Tile &tile) const;

  /// The state that `whenStepHasTerms` needs, for one walk.
  mlir::Value startWalk();
  /// Runs `body` unless a mask removes all of the current step.
  void whenStepHasTerms(mlir::Value hasBegun, Thread::Body body);

  Thread &thread;
  Variables &variables;
  const MemoryMap &inputs;
  const Chain &chain;
  const ChainLayout &layout;
  const ChainMasks masks;
  const MaskTables tables;
  const Sources sources;
  const unsigned rowDigit, stepDigit;
  /// For each tile, its shared memory as `[stage][plane][element]`.
  llvm::SmallVector<mlir::Value> rings;
};

} // namespace fusec::lowering
