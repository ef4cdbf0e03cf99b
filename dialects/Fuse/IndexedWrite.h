// Builds a write by index, from the gather that would read the same elements.
#pragma once

#include "Fuse/ScatterOps.h"

#include "mlir/IR/Builders.h"

namespace fusec::fuse {

struct IndexedWrite {
  using Exprs = llvm::SmallVector<mlir::AffineExpr>;

  /// A monoid of `fuse.scatter`.
  llvm::StringRef monoid;
  /// The tensor before the write.
  mlir::Value base;
  /// The part of it that is indexed, as a view that repeats no element has it.
  Exprs partShape, partIndex;
  /// The gather from that part. Each of `index` is 0, or an axis of `shape`.
  Exprs shape, index;
  llvm::SmallVector<int64_t> axes;
  llvm::SmallVector<mlir::Value> picks;
  /// They broadcast to `shape`.
  mlir::Value terms;
  /// Whether the result may take the memory of the base, so that other elements are best left be.
  bool inPlace = false;
  /// Whether the base is zeros by which no gradient will be taken.
  bool isBaseZero = false;

  /// Into all of `base`, where `gather` reads its source.
  static IndexedWrite of(GatherOp gather, llvm::StringRef monoid, mlir::Value base,
                         mlir::Value terms);

  /// A `fuse.scatter`. Where places or terms are very few, each place compares its position with
  /// every pick instead: that takes only maps and a sum, which fuse with their users.
  mlir::Value build(mlir::OpBuilder &builder, mlir::Location location) const;
};

} // namespace fusec::fuse
