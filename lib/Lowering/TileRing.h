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

/// Writes a kernel that fills `planes` from `operand`, whose rows have this `length`: one with its
/// values, or two with their parts. The planes' rows may be longer.
void packOperand(Thread &thread, const Memory &operand, mlir::AffineExpr length,
                 llvm::ArrayRef<Memory> planes);

struct TileRing {
  TileRing(Thread &thread, const MatrixLayout &matrix, const PipeLayout &pipe, TileSources sources);

  /// The tile's first row, counted through all planes. If the digits have run past the last plane,
  /// it lies in another that exists.
  mlir::AffineExpr startOf(const PipeLayout::Matrix &plain) const;
  /// Whether the rows reach `wgmma` through registers.
  bool loadsRows() const {
    return splits || pipe.feed.isRagged() || (pipe.rows.major == Major::Across && element.isF32());
  }
  mlir::Type wordType() const { return wordTypeOf(variables.graph, !element.isF32()); }
  /// Where one part of the columns lies for an instruction: its plane, and its quarter of a line.
  std::pair<int64_t, mlir::AffineExpr> columnsAt(mlir::AffineExpr step, int64_t part) const;
  /// The register digits that tell a thread's parts of the operand's tile apart.
  llvm::SmallVector<unsigned> partsOf(const PipeLayout::Operand &operand) const;
  /// Registers for a thread's words of all of a stage's rows.
  mlir::Value declareRows() const;
  /// Fills them for one step, with the parts of floats that are split, and else as they lie.
  void loadRows(mlir::Value rows, mlir::AffineExpr stage, mlir::AffineExpr step) const;
  /// The four words of one instruction among them.
  mlir::Value rowsAt(mlir::Value rows, mlir::AffineExpr step, int64_t part) const;

  Thread &thread;
  Variables &variables;
  const MatrixLayout &matrix;
  const PipeLayout &pipe;
  const TileSources sources;
  const mlir::Type element;
  const bool splits;
  /// How many planes the columns have, and how many instructions a stage takes for each term.
  const int64_t planes, steps;
  /// The elements of a row of a tile, and those that the tile of rows gives it.
  const int64_t width, rowPitch;
  /// `[stage][element]`, and `[stage][plane][element]`.
  mlir::Value rowTiles, columnTiles;

private:
  void loadRaw(mlir::Value raw, mlir::AffineExpr stage, mlir::AffineExpr quarter) const;
  void splitRows(mlir::Value words, mlir::AffineExpr stage, mlir::AffineExpr step) const;
  void loadAcross(mlir::Value words, mlir::AffineExpr stage, mlir::AffineExpr step) const;
  void loadRagged(mlir::Value words, mlir::AffineExpr stage, mlir::AffineExpr step) const;
};

} // namespace fusec::lowering
