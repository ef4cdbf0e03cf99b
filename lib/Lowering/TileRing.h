// The piped loop's ring of stages in shared memory: a tile of rows and one of columns in each.
#pragma once

#include "Loops/PipeLayout.h"
#include "Lowering/Accumulators.h"

namespace fusec::lowering {

/// The tensors that tiles come from.
struct TileSources {
  Memory rows;
  /// One for each plane that is not made in shared memory.
  llvm::SmallVector<Memory, 2> columns;
};

/// Writes a kernel that copies `operand` into the wider rows of `padded`, and their cross terms
/// into `cross`. Either may be missing.
void packOperand(Thread &thread, const Memory &operand, const std::optional<Memory> &padded,
                 const std::optional<Memory> &cross);

struct TileRing {
  /// The matrix instructions that one row of a tile feeds.
  static constexpr int64_t kSteps = kTileRowBytes / kUnitBytes / 2;

  TileRing(Thread &thread, const MatrixLayout &matrix, const PipeLayout &pipe, TileSources sources);

  /// The operand's plane, or another that exists if the digits have run past the last.
  mlir::AffineExpr planeOf(const PipeLayout::Operand &operand) const;
  /// The tile's first row, counted through all planes.
  mlir::AffineExpr startOf(const PipeLayout::Operand &operand) const {
    return planeOf(operand) * operand.shape[1] + operand.row;
  }
  /// The register digits that tell a thread's parts of the operand's tile apart.
  llvm::SmallVector<unsigned> partsOf(const PipeLayout::Operand &operand) const;
  /// Loads a thread's words of the rows for one instruction, as `words[plane][4]`.
  void loadRows(mlir::Value words, mlir::AffineExpr stage, mlir::AffineExpr step) const;

  Thread &thread;
  Variables &variables;
  const MatrixLayout &matrix;
  const PipeLayout &pipe;
  const TileSources sources;
  const mlir::Type element;
  /// The elements of a row of a tile, and those that the tile of rows gives it.
  const int64_t planes, width, rowPitch;
  /// `[stage][element]`, and `[stage][plane][element]`.
  mlir::Value rowTiles, columnTiles;

private:
  void loadRagged(mlir::Value words, mlir::AffineExpr stage, mlir::AffineExpr step) const;
};

} // namespace fusec::lowering
