// All that the compiler makes of one kernel of a spec.
#pragma once

#include "Plan/CudaSource.h"
#include "Plan/LaunchPlan.h"

#include "llvm/ADT/StringRef.h"

namespace fusec {

struct Program {
  CudaSource source;
  LaunchPlan plan;
  /// For each of the plan's kernels, the device code of that one alone. Units compile in
  /// parallel, and one that several programs share compiles once.
  std::vector<std::string> units;
  std::string explanation;
};

/// For the disk cache. Only the build that wrote these bytes may read them.
std::string encodeProgram(Program program);
/// Nothing if the bytes end early or late.
std::optional<Program> decodeProgram(llvm::StringRef bytes);

} // namespace fusec
