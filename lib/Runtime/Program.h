// All that the compiler makes of one kernel of a spec.
#pragma once

#include "Plan/CudaSource.h"
#include "Plan/LaunchPlan.h"

namespace fusec {

struct Program {
  CudaSource source;
  LaunchPlan plan;
  /// For each of the plan's kernels, the device code of that one alone. Units compile in
  /// parallel, and one that several programs share compiles once.
  std::vector<std::string> units;
  std::string explanation;
};

} // namespace fusec
