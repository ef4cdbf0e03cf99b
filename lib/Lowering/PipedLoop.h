// The main loop for products of plain matrices.
//
// A block stays on its multiprocessor and takes one tile of results after another. One warp drives
// the copy engine, which fills a ring of stages; the others multiply, and finish the results.
#pragma once

#include "Loops/PipeLayout.h"
#include "Lowering/Accumulators.h"

namespace fusec::lowering {

class PipedLoop {
public:
  /// For split arithmetic, `cross` holds the columns' cross terms.
  PipedLoop(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
            const PipeLayout &pipe, std::optional<Memory> cross);

  /// The threads of a block, the producer's included.
  static int64_t threadsOf(const fuse::Schedule &schedule);
  /// Writes a kernel that fills `cross` from `columns`.
  static void packCrossTerms(Thread &thread, const Memory &columns, const Memory &cross);

  /// Writes the kernel. `finish` handles one tile, and calls `multiply` once.
  void run(Thread::Body finish);
  Held multiply();

private:
  void forEachTile(Thread::Body body);
  void produce();
  void fetch(const PipeLayout::Operand &operand, const Memory &memory, mlir::Value tile,
             int64_t blocks, mlir::Value barrier);
  void consume(const Accumulators &sums, llvm::ArrayRef<unsigned> loops);
  mlir::Value splitRows(mlir::AffineExpr stage);
  /// Reads the place in the ring, and moves it on.
  mlir::AffineExpr takeTurn();
  void release(mlir::AffineExpr stage);

  Thread &thread;
  Variables &variables;
  const fuse::Schedule &schedule;
  const MemoryMap &inputs;
  const MatrixLayout &matrix;
  const PipeLayout &pipe;
  const std::optional<Memory> cross;
  const mlir::Type element;
  const int64_t planes, width;
  mlir::Value rowTiles, columnTiles, full, empty;
  /// Counts to twice the number of stages: it gives the stage, and the parity of its barriers.
  mlir::Value turn;
};

} // namespace fusec::lowering
