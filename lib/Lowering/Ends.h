// Finds the least and the greatest value that a node of a chain has over a tile.
#pragma once

#include "Loops/ChainMasks.h"
#include "Lowering/MaskTables.h"

namespace fusec::lowering {

class Ends {
public:
  /// The tile has `rows` rows from `row` on, and `places` places of the stream from `place` on.
  Ends(Evaluator &evaluator, const Chain &chain, const ChainMasks &masks, const MaskTables &tables,
       mlir::AffineExpr row, int64_t rows, mlir::AffineExpr place, int64_t places);

  /// Whether some element of the tile may be in that case.
  mlir::Value mayHold(ChainMasks::Case one);

private:
  using Pair = std::array<mlir::Value, 2>;

  Pair of(const Node &node);
  Pair compute(const Node &node);
  Pair ofPositions(const Node &iota);
  mlir::Value apply(llvm::StringRef function, mlir::ValueRange operands);

  Evaluator &evaluator;
  Thread &thread;
  const Chain &chain;
  const ChainMasks &masks;
  const MaskTables &tables;
  /// For the rows and the stream, the first and the last of the tile.
  std::array<mlir::AffineExpr, 2> row, place;
  llvm::DenseMap<const Node *, Pair> known;
  /// Whether an integer that was read so far is too large for the ends to hold; null if none can
  /// be.
  mlir::Value isWild;
};

} // namespace fusec::lowering
