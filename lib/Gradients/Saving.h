// Chooses what a forward pass leaves for its backward pass.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec::gradients {

struct Saved {
  mlir::Value value;
  /// Why it is not computed again, for `--explain`.
  std::string reason;
};

/// Whether it is short and makes much of little, as a first convolution does.
bool isCheap(fuse::ContractOp product);

/// The values, with the fewest bytes, from which `needed` follows cheaply, given the parameters.
/// With `onlyLost`, everything is cheap, and only what a `mut` parameter held is not given.
/// The reductions in `kept` are dear in any case.
llvm::SmallVector<Saved> chooseSaved(fuse::ProgramOp program, llvm::ArrayRef<mlir::Value> needed,
                                     bool onlyLost, const llvm::DenseSet<mlir::Operation *> &kept);

} // namespace fusec::gradients
