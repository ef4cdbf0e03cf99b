// The main loop for any product on tensor cores.
//
// The threads compute the column operand, prologue included, into a patch of shared memory, and
// the row operand into their own registers. Nothing is asked of either operand's layout.
#pragma once

#include "Lowering/Accumulators.h"
#include "Lowering/PatchFill.h"

namespace fusec::lowering {

class StagedLoop {
public:
  /// With `packed`, the rows come from there. `supply` is for their prologue.
  StagedLoop(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
             const StageLayout &stage, std::optional<Memory> packed, Evaluator::Supply supply);

  /// The product over all summed digits but those on the grid.
  Held run();

private:
  PatchFill fillOf(mlir::AffineExpr buffer, const Substitution &moved, bool ahead) const;
  /// Fills the patch between two barriers.
  void restage();
  void publish();
  /// Multiplies what one buffer holds. `afterLoads` and `whileRunning` are places for other work.
  void multiply(const Accumulators &total, mlir::AffineExpr buffer, Thread::Body afterLoads,
                Thread::Body whileRunning);
  /// Starts a term's instructions for one step or, of split floats, for that pair of steps.
  void issue(const Accumulators &sums, mlir::AffineExpr buffer, Term term, mlir::AffineExpr pair,
             bool isLone, bool isFirst);
  void batch(const Accumulators &sums, mlir::AffineExpr buffer, Thread::Body whileRunning);
  void runAhead(const Accumulators &total);

  Thread &thread;
  Variables &variables;
  const MemoryMap &inputs;
  const MatrixLayout &matrix;
  const StageLayout &stage;
  const std::optional<Memory> packed;
  const WordForm form;
  const bool readsShared, flushes;
  /// Whether the first instruction of a sum can be told to start it, in place of zeroing.
  const bool starts;
  /// The rolled loops over summed axes, outermost first: those that restage, and those that do not.
  llvm::SmallVector<unsigned> serial, passes;
  /// The unrolled ones, fastest first, but for the one that is paired.
  llvm::SmallVector<unsigned> steps;
  Fragments fragments;
  mlir::Value patch;
  /// The later two are for a lone step: the halves of their depth are parts of the same floats.
  mlir::Value descriptor, twiceDescriptor, endsDescriptor;
};

} // namespace fusec::lowering
