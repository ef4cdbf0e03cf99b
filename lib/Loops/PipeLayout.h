// How the piped main loop sees its operands: as tiles of adjacent rows.
#pragma once

#include "Loops/Budgets.h"
#include "Loops/MatrixLayout.h"

namespace fusec {

/// How tiles come from tensors whose rows are not aligned.
struct RowFeed {
  /// For rows that are multiples of `alignment` bytes long, under this setting of `pack`.
  RowFeed(int64_t alignment, int64_t pack, bool hasCopyEngine);

  /// Whether each operand comes from a copy whose rows are whole lines.
  bool padsColumns, padsRows;
  /// If not 0, the rows are ragged: each is copied from the multiple of this many bytes before it.
  int64_t slack = 0;
  /// Rows that are this many apart start alike. The copy engine takes each such class for a tensor
  /// of its own, and a tile holds one class after another.
  int64_t classes = 1;

  bool isRagged() const { return slack != 0; }
  /// The bytes that one of the rows takes in a tile.
  int64_t pitch() const { return kTileRowBytes + slack; }
};

struct PipeLayout {
  struct Operand {
    const Node *load;
    /// The tensor, or its padded copy, as planes, rows and depth.
    llvm::SmallVector<mlir::AffineExpr, 3> shape;
    /// Where a stage's tile starts in it.
    mlir::AffineExpr plane, row, depth;
    /// The rows of a tile, and the one at which a matrix instruction starts.
    int64_t rows;
    mlir::AffineExpr first;
    /// A thread's row or column, counted from there.
    mlir::AffineExpr inner;
  };

  Operand rows, columns;
  RowFeed feed;

  static llvm::Expected<PipeLayout> of(const Variables &variables, const MatrixLayout &matrix);
};

/// Whether `operand` of the product is a dense tensor whose last axis is the only summed one.
bool isPlainMatrix(const LoopGraph &graph, const Node &operand);

/// Whether both operands are, and have one type.
bool hasPlainOperands(const LoopGraph &graph);

/// The largest power of two, up to a tile's, that divides the bytes of those operands' rows.
int64_t rowAlignmentOf(const LoopGraph &graph);

} // namespace fusec
