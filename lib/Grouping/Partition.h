// Chooses which values of a program reach memory, and which of them one kernel stores.
#pragma once

#include "Fuse/Fuse.h"

#include "llvm/ADT/SetVector.h"

namespace fusec {

/// A reduction with so few results, of so many terms each, spans blocks.
constexpr double kMaxSpanningResults = 1 << 10, kMinSpanningTerms = 1 << 9;

/// One kernel: it stores `stored`, and computes all else that it needs from `inputs`.
struct Part {
  llvm::SmallVector<mlir::Value> stored;
  llvm::SetVector<mlir::Value> inputs;
  /// In program order. Cheap ops, and some dear ones, are in several parts.
  llvm::SmallVector<mlir::Operation *> ops;
  /// Why a stored value that is no result was not fused into its users.
  std::string declined;
};

/// Each part comes after those whose values it reads. `mayEconomise` is asked before each departure
/// from the plain rules, such as taking back a store that no longer pays.
llvm::SmallVector<Part> partition(fuse::ProgramOp program, llvm::function_ref<bool()> mayEconomise);

} // namespace fusec
