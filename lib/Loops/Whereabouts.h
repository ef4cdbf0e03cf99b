// Lines tensors up that have the same elements in other shapes or orders.
#pragma once

#include "Fuse/Fuse.h"

#include <optional>

namespace fusec {

/// At which index each tensor is wanted, in a loop nest that takes every element of it once.
class Whereabouts {
public:
  using Index = llvm::SmallVector<mlir::AffineExpr>;

  /// The nest's variables have these extents.
  explicit Whereabouts(llvm::ArrayRef<mlir::AffineExpr> extents) : extents(extents) {}

  void note(mlir::Value value, const Index &index) { known.try_emplace(value, index); }
  /// The index at which `value` needs, through maps, reshapes and permutations, a noted element.
  std::optional<Index> find(mlir::Value value);

private:
  std::optional<Index> derive(mlir::Value value);
  /// Guesses the point of `shape` at which `indices` have these `values`, digit by digit.
  std::optional<Index> solve(llvm::ArrayRef<mlir::AffineExpr> shape,
                             llvm::ArrayRef<mlir::AffineExpr> indices,
                             llvm::ArrayRef<mlir::AffineExpr> values) const;
  std::optional<Index> invert(fuse::ViewOp view, const Index &source) const;

  Index extents;
  llvm::DenseMap<mlir::Value, std::optional<Index>> known;
};

} // namespace fusec
