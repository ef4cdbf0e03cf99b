// Brings the staged loop's column operand into one buffer of its patch of shared memory.
#pragma once

#include "Lowering/Fragments.h"
#include "Lowering/Sweep.h"

namespace fusec::lowering {

class PatchFill {
public:
  /// Fills `buffer` of `patch`, with the digits in `moved` at other values. To run `ahead` of other
  /// work, a thread fetches all its slots at once.
  PatchFill(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
            const StageLayout &stage, mlir::Value patch, mlir::AffineExpr buffer,
            const Substitution &moved, bool ahead);

  /// The loops in which `fetch` and then `write` have to run. There are none if it runs ahead.
  llvm::ArrayRef<unsigned> turns() const { return sweep.rolled; }
  void fetch();
  void write();

private:
  Placement place(const Substitution &moved);
  /// Whether each slot lies whole in memory, so that it need not pass through registers.
  bool canCopy() const;
  mlir::Value slotIn(mlir::AffineExpr plane) const;
  void writeWords();
  void writeParts();

  Thread &thread;
  Variables &variables;
  const MatrixLayout &matrix;
  const StageLayout &stage;
  const Node &operand;
  const mlir::Value patch;
  const mlir::AffineExpr buffer;
  const WordForm form;
  const Sweep sweep;
  /// The register variables that count through a slot's words, through a word, and through both.
  llvm::SmallVector<unsigned> words, pair, depth;
  /// The same for the two sets of four floats that a slot's parts come from.
  llvm::SmallVector<unsigned> halves;
  mlir::AffineExpr slot;
  Evaluator evaluator;
  const Access access;
  const bool copies;
};

} // namespace fusec::lowering
