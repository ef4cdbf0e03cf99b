// Which values of a program reach memory, while that is being decided, and the kernels that follow.
#pragma once

#include "Grouping/Partition.h"
#include "Loops/LoopGraph.h"

namespace fusec {

struct Stores {
  explicit Stores(fuse::ProgramOp program);

  bool inMemory(mlir::Value value) const {
    return llvm::isa<mlir::BlockArgument>(value) || reasons.contains(value);
  }
  void store(mlir::Value value, const std::string &reason);
  /// The kernel that stores these, and its loops.
  Part gather(llvm::ArrayRef<mlir::Value> stored) const;
  LoopGraph graphOf(llvm::ArrayRef<mlir::Value> stored) const {
    return {stored, [&](mlir::Value value) { return inMemory(value); }};
  }

  /// What depends only on `const` parameters.
  const llvm::DenseSet<mlir::Value> constants;
  /// The stored values, each with why it is stored; a result needs no reason.
  llvm::DenseMap<mlir::Value, std::string> reasons;
  /// Those whose kernels have yet to be looked at, and those that stay stored whatever follows.
  llvm::SmallVector<mlir::Value> unreviewed;
  llvm::DenseSet<mlir::Value> settled;
};

bool isFold(mlir::Operation *op);
bool hasChain(const Part &part);
bool isFixed(const Part &part);

/// The largest share of any bound on a kernel's size that `part` takes.
double fullness(const Part &part);
/// Whether it passes the bound on its tensors.
bool takesTooMany(const Part &part);

} // namespace fusec
