// What `NAME_prepare` does once, so that the launcher need not: the kernels that depend only on
// `const` parameters. Whoever runs the plan's kernels in their order gets the same results.
#pragma once

#include "Plan/LaunchPlan.h"

namespace fusec {

Size bytesOf(const Port &port);

struct Preparation {
  /// A tensor in the prepared buffer: a kernel's result, or the copy of a parameter.
  struct Place {
    Argument::Source source;
    size_t index;
    /// The offset is from the buffer's start, once that is rounded up to `kWorkspaceAlignment`.
    Size offset, bytes;
  };

  explicit Preparation(const LaunchPlan &plan);

  bool isFixed(const Size &size) const;
  const Place *placeOf(Argument::Source source, size_t index) const;

  /// Whether any parameter is `const`. If not, the rest is empty or false.
  bool exists = false;
  /// For each open dimension, whether such a parameter has it; for each kernel, whether it
  /// prepares.
  std::vector<bool> dims, kernels;
  std::vector<Place> places;
  /// What the caller must provide, slack for alignment included.
  Size bytes;
};

} // namespace fusec
