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

/// Writes a kernel that makes the planes of `operand`: `whole`, whose rows may be wider, and `low`.
/// Beside `low`, `whole` gets the high parts.
void packOperand(Thread &thread, const Memory &operand, const Memory &whole,
                 const std::optional<Memory> &low);

struct TileRing {
  /// The matrix instructions that one row of a tile feeds.
  static constexpr int64_t kSteps = kTileRowBytes / kUnitBytes / 2;

  TileRing(Thread &thread, const MatrixLayout &matrix, const PipeLayout &pipe, TileSources sources);

  /// The tile's first row, counted through all planes. If the digits have run past the last plane,
  /// it lies in another that exists.
  mlir::AffineExpr startOf(const PipeLayout::Matrix &plain) const;
  /// Whether the rows reach `wgmma` through registers.
  bool loadsRows() const {
    return planes > 1 || pipe.feed.isRagged() ||
           (pipe.rows.major == Major::Across && element.isF32());
  }
  /// What the tensor cores take the words for.
  mlir::Type wordType() const { return element.isF32() ? thread.builder.getTF32Type() : element; }
  /// The register digits that tell a thread's parts of the operand's tile apart.
  llvm::SmallVector<unsigned> partsOf(const PipeLayout::Operand &operand) const;
  /// Loads a thread's four words of the rows for one instruction, as they lie in the tile.
  void loadRaw(mlir::Value raw, mlir::AffineExpr stage, mlir::AffineExpr step) const;
  /// The same, rounded or split, as `words[plane][4]`.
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
  void loadAcross(mlir::Value words, mlir::AffineExpr stage, mlir::AffineExpr step) const;
  void loadRagged(mlir::Value words, mlir::AffineExpr stage, mlir::AffineExpr step) const;
};

} // namespace fusec::lowering
