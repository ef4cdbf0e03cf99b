// From the bytes of a spec to the fuse dialect.
#pragma once

#include "Frontend/Declaration.h"
#include "Fuse/Fuse.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <utility>
#include <vector>

namespace fusec {

struct FrontendOptions {
  /// Which kernel of the spec; may be empty if there is only one.
  std::string kernel;
  /// The name and value of each `-D`. Of two with one name, the later wins.
  std::vector<std::pair<std::string, std::string>> defines;
  fuse::Precision precision = fuse::Precision::F32;
  std::string arch = "sm_90";
  /// The usual sizes of open names that have no `dim` line; `...` names the leading product.
  std::vector<std::pair<std::string, int64_t>> usualSizes;
};

/// A module that holds one `fuse.program`. On failure the error's message is every diagnostic,
/// rendered, with no final newline. `fileName` appears only in diagnostics.
llvm::Expected<mlir::OwningOpRef<mlir::ModuleOp>> translate(llvm::StringRef bytes,
                                                            llvm::StringRef fileName,
                                                            const FrontendOptions &options,
                                                            mlir::MLIRContext &context);

/// The kernel's parameters as written. This evaluates only their element types, so that a caller
/// can read sizes off its tensors before it translates.
llvm::Expected<Declaration> declare(llvm::StringRef bytes, llvm::StringRef fileName,
                                    const FrontendOptions &options);

} // namespace fusec
