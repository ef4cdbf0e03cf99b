// A chain's tiles in shared memory, each in a ring of its own, and the warps that fill them.
#pragma once

#include "Lowering/ChainWalk.h"

namespace fusec::lowering {

class ChainRing : public ChainWalk {
public:
  using Filter = llvm::function_ref<bool(const Tile &)>;
  using ChainWalk::ChainWalk;

  /// Writes the kernel, in which the consumers call `consume` on each tile of rows.
  void run(Thread::Body consume);
  /// Runs `body` on each step that may have terms.
  void forEachStep(Thread::Body body);

  void await(Filter tiles);
  /// Frees the current stage of those tiles, or the one that lies `back` before the next.
  void release(Filter tiles, int64_t back = 0);
  /// Waits for the step's strips, and has `evaluator` read them until they are released.
  void awaitStrips(Evaluator &evaluator);
  void releaseStrips();
  /// Describes the operand of one instruction: at this multiple of 16 in the depth, and with the
  /// rows of this warpgroup if it stays.
  mlir::Value describe(const Node &load, int64_t plane, mlir::AffineExpr depth);
  bool isTransposed(const Node &load) const { return layout.operands.at(&load).isTransposed; }

  /// Warpgroups that take turns on the tensor cores do their other work at different times.
  void takeTurn();
  void giveTurn();

private:
  /// Counts to twice the number of stages: it gives the stage, and the parity of its barriers.
  struct Counter {
    mlir::Value next;
    int64_t stages = 1;
    mlir::AffineExpr stage, round;
  };

  void initBarriers();
  void advance(Counter &counter, llvm::StringRef name);
  const Counter &counterOf(const Tile &tile) const { return tile.stays ? kept : streamed; }
  mlir::Value barrierOf(mlir::Value barriers, const Tile &tile, mlir::AffineExpr stage);
  mlir::Value stripBarrierOf(mlir::Value barriers);
  void forEachTile(Thread::Body body);
  void fetch(Filter tiles);
  void split(Filter tiles);
  void fillStrips();
  void produce();

  /// `[ring][stage]`, and for the turns `[warpgroup]`. A tile is ready once it is split or, if it
  /// need not be, full.
  mlir::Value full, ready, empty, turns, turnsTaken;
  /// Each as `[stage][place]`.
  llvm::SmallVector<mlir::Value> strips;
  Counter kept, streamed;
};

} // namespace fusec::lowering
