// `store(x)` and `recompute(x)`, with which a spec overrules the grouping. Both are identity maps.
#pragma once

#include "Fuse/Fuse.h"

#include <string>

namespace fusec {

constexpr llvm::StringLiteral kStoreReason = "the spec asks for it with store()";

/// Whether a kernel of `ops` would use the value of a `store` that it has itself `stored`.
bool bypassesStore(llvm::ArrayRef<mlir::Value> stored, llvm::ArrayRef<mlir::Operation *> ops);

/// Marks what each `recompute` covers: its value and the steps before it that are no smaller, back
/// to the nearest product or `store`. Storing any of those would cost what the spec wants to save.
void markRecomputed(fuse::ProgramOp program);
bool isRecomputed(mlir::Value value);

/// For a program in groups: a message for each covered value that goes through memory after all.
llvm::SmallVector<std::string> findUnmetHints(fuse::ProgramOp program);

} // namespace fusec
