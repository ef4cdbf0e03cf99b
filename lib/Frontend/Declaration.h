// A kernel's parameters as the spec writes them, before any size is worked out.
#pragma once

#include "Plan/LaunchPlan.h"

#include <string>
#include <vector>

namespace fusec {

struct DeclaredParam {
  std::string name;
  ElementType element = ElementType::F32;
  bool mut = false, byValue = false, channelsLast = false, leading = false;
  /// The axes after any `...`, in the caller's order. Each is the open name on it, or empty for a
  /// number, a `const`, a name fixed by `-D` or an expression.
  std::vector<std::string> axes;
};

struct Declaration {
  std::string name;
  std::vector<DeclaredParam> params;
  /// The names that have a `dim` line and are still open.
  std::vector<std::string> dimNames;
  /// The open names that the parameters' shapes use, also within expressions and consts.
  std::vector<std::string> openNames;
};

} // namespace fusec
