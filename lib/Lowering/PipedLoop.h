// The main loop for products of plain matrices, on a GPU with the copy engine and `wgmma`.
//
// A block stays on its multiprocessor and takes one tile of results after another. Its producers
// fill a ring of stages; the other warps multiply, and finish the results.
#pragma once

#include "Lowering/TileRing.h"

namespace fusec::lowering {

class PipedLoop {
public:
  explicit PipedLoop(const TileRing &ring);

  /// The threads of a block, the producers included.
  static int64_t threadsOf(const fuse::Schedule &schedule, const PipeLayout &pipe);

  /// Writes the kernel. `finish` handles one tile, and calls `multiply` once.
  void run(Thread::Body finish);
  Held multiply();

private:
  /// What the copy engine takes at once: a tile with rows of `width` elements. `offset` and
  /// `pitch` are those of a tensor map.
  struct Box {
    PipeLayout::Operand tile;
    int64_t width, offset = 0, pitch = 0;
  };

  void initBarriers();
  void forEachTile(Thread::Body body);
  /// Runs `body` on each stage of a tile, after waiting for its one of `barriers`.
  void forEachStage(llvm::ArrayRef<unsigned> loops, mlir::Value barriers,
                    llvm::function_ref<void(mlir::AffineExpr stage)> body);
  void produce();
  void fill(mlir::AffineExpr stage);
  Box boxOf(const PipeLayout::Operand &operand) const;
  void fetchClass(int64_t number, mlir::AffineExpr stage);
  void fetch(const Box &box, const Memory &memory, mlir::Value to, int64_t blocks,
             mlir::AffineExpr stage);
  void splitColumns(mlir::AffineExpr stage);
  void consume(const Accumulators &sums, llvm::ArrayRef<unsigned> loops);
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
};

} // namespace fusec::lowering
