// The main loop for products of tensors in memory, on a GPU with the copy engine and `wgmma`.
//
// A block stays on its multiprocessor and takes one tile of results after another. Its producers
// fill a ring of stages; the other warps multiply, and finish the results.
#pragma once

#include "Lowering/TileRing.h"

namespace fusec::lowering {

class PipedLoop {
public:
  explicit PipedLoop(const TileRing &ring);

  /// Writes the kernel. `finish` handles one tile, and calls `multiply` once.
  void run(Thread::Body finish);
  Held multiply();

private:
  void initBarriers();
  void forEachTile(Thread::Body body);
  /// Waits for the next stage's one of `barriers`, and returns that stage.
  mlir::AffineExpr takeStage(mlir::Value barriers);
  /// Runs `body` on each stage of a tile, after taking it.
  void forEachStage(mlir::Value barriers, llvm::function_ref<void(mlir::AffineExpr stage)> body);
  /// How many of them have been counted.
  mlir::AffineExpr stagesTaken();
  mlir::Value hasTaken(int64_t least);
  /// Counts one, and runs `afterRun`, if there is one, after every `run` of them.
  void countStage(int64_t run, Thread::Body afterRun);
  void produce();
  void splitColumns(mlir::AffineExpr stage);
  mlir::Value describe(mlir::Value tiles, const PipeLayout::Operand &operand, llvm::StringRef name);
  /// Starts one term's instruction for a step. The sums' values count only if it `adds`.
  void issue(const Accumulators &sums, mlir::Value words, mlir::AffineExpr stage,
             mlir::AffineExpr step, Term term, bool adds = true);
  void consumeSplit(const Accumulators &total);
  void consume(const Accumulators &sums);
  mlir::Value loadRows(mlir::AffineExpr stage);
  void release(mlir::AffineExpr stage);
  /// Releases the stage before `stage`, if any has been counted.
  void releaseBefore(mlir::AffineExpr stage);
  mlir::AffineExpr nextTurn();

  const TileRing &ring;
  Thread &thread;
  Variables &variables;
  const fuse::Schedule &schedule;
  const MatrixLayout &matrix;
  const PipeLayout &pipe;
  /// A stage's bytes are in; it can be multiplied, which may be the same; each warp is done with
  /// it.
  mlir::Value full, ready, empty;
  /// Counts to twice the number of stages: it gives the stage, and the parity of its barriers.
  mlir::Value turn;
  mlir::Value taken;
  /// The descriptors of the ring. There is none for rows that go through registers.
  mlir::Value rows, columns;
};

} // namespace fusec::lowering
