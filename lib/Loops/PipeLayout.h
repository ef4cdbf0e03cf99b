// How the piped main loop sees its operands: as tiles of adjacent rows, read by the copy engine.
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

  static llvm::Expected<PipeLayout> of(const Variables &variables, const MatrixLayout &matrix);
};

/// Whether the copy engine can read both operands of the product where they lie: in dense tensors
/// of one type, whose last axis is the summed one, with rows a multiple of 16 bytes apart.
bool hasPlainOperands(const LoopGraph &graph);

} // namespace fusec
