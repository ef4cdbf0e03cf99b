// The parameters whose contents the caller gives up, so that other tensors can take their memory.
#pragma once

#include "Fuse/Fuse.h"

#include "llvm/Support/Error.h"

namespace fusec {

/// Fails unless each of `names` is a tensor that the program only reads.
llvm::Error markScratch(fuse::ProgramOp program, llvm::ArrayRef<std::string> names);

bool isScratch(mlir::Value value);

/// The program's signature as its caller has to see it, where those parameters are `mut`.
fuse::SignatureAttr signatureWithScratch(fuse::ProgramOp program);

} // namespace fusec
