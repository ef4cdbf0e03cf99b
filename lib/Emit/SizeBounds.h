// Which open dimensions a launcher must refuse, so that none of its sizes overflows.
#pragma once

#include "Plan/LaunchPlan.h"

namespace fusec::emit {

/// No step of any size of a plan leaves `int64_t` while each of `products`, with a zero counted
/// as a one, is at most `2^bits`.
struct SizeBounds {
  /// Each lists dimensions by their position. Every dimension is in at least one.
  std::vector<std::vector<int64_t>> products;
  int bits = 0;
};

SizeBounds boundSizes(const LaunchPlan &plan);

} // namespace fusec::emit
