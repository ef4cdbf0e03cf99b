// Reading a spec's open names off the tensors of a call.
#pragma once

#include "Driver/Compilation.h"
#include "Runtime/Shapes.h"

namespace fusec {

struct NamedSize {
  /// `...` for the product of the leading dimensions.
  std::string name;
  int64_t size = 0;
  /// It is expected to change from call to call: `...`, a name with a `dim` line, or the one on
  /// the first axis of the first tensor.
  bool batch = false;
};

/// As a `NamedSize` has it.
llvm::StringRef nameOf(const OpenDim &dim);

/// Adds the names in the caller's shape of one parameter, unless `sizes` has them already.
llvm::Error readNames(const Declaration &declaration, size_t param, llvm::ArrayRef<int64_t> shape,
                      std::vector<NamedSize> &sizes);

/// Sizes that know the signature's dimensions by name, but for `...`, whose axes `bind` learns.
CallSizes knownSizes(const Signature &signature, llvm::ArrayRef<NamedSize> sizes);

/// Makes each size a constant if `fix` says so, and otherwise the name's usual size.
CompileOptions withSizes(CompileOptions options, llvm::ArrayRef<NamedSize> sizes,
                         llvm::function_ref<bool(const NamedSize &)> fix);

} // namespace fusec
