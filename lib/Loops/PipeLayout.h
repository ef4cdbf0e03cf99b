// How the piped main loop sees its operands: as tiles of adjacent rows.
#pragma once

#include "Loops/MatrixLayout.h"

namespace fusec {

struct PipeLayout {
  struct Operand {
    const Node *load;
    /// The tensor as planes, rows and depth.
    llvm::SmallVector<mlir::AffineExpr, 3> shape;
    /// Where a stage's tile starts in it.
    mlir::AffineExpr plane, row, depth;
    /// The rows of a tile, and the one at which a matrix instruction starts.
    int64_t rows;
    mlir::AffineExpr first;
  };

  Operand rows, columns;
  /// Whether the rows of both tensors are no multiple of a unit apart. The columns are then read
  /// from a padded copy, whose shape theirs is. The rows are copied by threads, in whole units.
  bool ragged;

  static llvm::Expected<PipeLayout> of(const Variables &variables, const MatrixLayout &matrix);
};

/// Whether `operand` of the product is a dense tensor whose last axis is the only summed one.
bool isPlainMatrix(const LoopGraph &graph, const Node &operand);

/// Whether both operands are, and have one type.
bool hasPlainOperands(const LoopGraph &graph);

/// Whether the rows of those operands are no multiple of a unit apart.
bool hasRaggedRows(const LoopGraph &graph);

} // namespace fusec
