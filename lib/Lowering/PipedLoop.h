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
  /// Runs `body` on each stage of a tile, after waiting for its one of `barriers`.
  void forEachStage(llvm::ArrayRef<unsigned> loops, mlir::Value barriers,
                    llvm::function_ref<void(mlir::AffineExpr stage)> body);
  void produce();
  void splitColumns(mlir::AffineExpr stage);
  mlir::Value describe(mlir::Value tiles, const PipeLayout::Operand &operand, llvm::StringRef name);
  /// Starts one term's instructions on a stage. The sums' values do not count if `earlier` is 0.
  void issue(const Accumulators &sums, mlir::Value words, mlir::AffineExpr stage, Term term,
             mlir::AffineExpr earlier);
  void consumeSplit(const Accumulators &total);
  void consume(const Accumulators &sums);
  mlir::Value loadRows(mlir::AffineExpr stage);
  void release(mlir::AffineExpr stage);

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
  /// The descriptors of the ring. There is none for rows that go through registers.
  mlir::Value rows, columns;
};

} // namespace fusec::lowering
