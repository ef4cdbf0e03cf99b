// Has the copy engine fill one stage of the piped loop's ring.
#pragma once

#include "Lowering/TileRing.h"

namespace fusec::lowering {

kernel::TensorMapAttr mapOf(const Sides &box, mlir::Type element, bool isRemainder = false);

class TileFeed {
public:
  /// The bytes are counted on the one of `barriers` that belongs to `stage`.
  TileFeed(const TileRing &ring, mlir::Value barriers, mlir::AffineExpr stage);

  /// Announces all of the stage's bytes, and fetches all but ragged rows.
  void fill();
  /// Fetches one class of ragged rows.
  void fetchClass(int64_t number);

private:
  void fetchTile(const PipeLayout::Operand &tile, const Sides &box, const Memory &memory,
                 mlir::Value tiles, llvm::ArrayRef<mlir::AffineExpr> place, int64_t blocks);
  /// Fetches `box`, which is this `piece` of a tile that `blocks` blocks share. With
  /// `hasUnusedTail`, rows past the end of the tensor need not become zeros.
  void fetch(const Sides &box, const Memory &memory, mlir::Value to, int64_t blocks,
             mlir::AffineExpr piece, bool hasUnusedTail);

  const TileRing &ring;
  Thread &thread;
  Variables &variables;
  const PipeLayout &pipe;
  const mlir::Value barriers;
  const mlir::AffineExpr stage;
};

} // namespace fusec::lowering
