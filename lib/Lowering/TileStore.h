// Has the copy engine store the piped loop's results.
#pragma once

#include "Loops/BoxStore.h"
#include "Lowering/Evaluator.h"

namespace fusec::lowering {

class TileStore {
public:
  /// Takes its shared memory, which has to start at a multiple of 1,024 bytes.
  TileStore(Thread &thread, const MatrixLayout &matrix, const BoxStore &layout, mlir::Type element);

  /// Stores the current tile.
  void run(Evaluator &evaluator, llvm::ArrayRef<Memory> outputs) const;

private:
  /// Gives the digits that count groups of 8 columns their values for this group of the tile.
  using Binder = llvm::function_ref<void(mlir::AffineExpr)>;

  int64_t boxesAtOnce() const;
  void runInTurns(Evaluator &whole, llvm::ArrayRef<Memory> outputs, int64_t count) const;
  void storeBoxes(Evaluator &evaluator, llvm::ArrayRef<Memory> outputs,
                  llvm::ArrayRef<unsigned> registers, mlir::AffineExpr first, int64_t count,
                  Binder bind) const;
  /// `number` counts all the boxes of the tile.
  void storeBox(Evaluator &evaluator, Ref source, const Memory &output, mlir::AffineExpr box,
                mlir::AffineExpr number, Binder bind) const;

  Thread &thread;
  Variables &variables;
  const MatrixLayout &matrix;
  const BoxStore &layout;
  /// `[warp][buffer][element]`.
  const mlir::Value buffers;
};

} // namespace fusec::lowering
