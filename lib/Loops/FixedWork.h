// What the kernels of a fixed group do, for `--explain`.
#pragma once

#include "Fuse/ScatterOps.h"

namespace fusec {

struct FixedWork {
  llvm::StringRef label;
  std::string text;
  int64_t launches = 1;
  /// At the usual sizes. The fused operands are not counted.
  double bytesRead = 0, bytesWritten = 0;
};

FixedWork describeWork(mlir::Operation *fixed);

} // namespace fusec
