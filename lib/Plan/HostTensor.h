// A tensor in host memory, as the interpreter, the emulator and the commands exchange them.
#pragma once

#include "Plan/LaunchPlan.h"

#include <cstddef>

namespace fusec {

/// Dense and row-major, in the memory order of its `Port`.
struct HostTensor {
  ElementType element = ElementType::F32;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;
};

/// One call of a program.
struct HostCall {
  /// In the signature's order. A by-value scalar has rank 0. A call updates the `mut` ones.
  std::vector<HostTensor> params;
  /// Filled in by the call.
  std::vector<HostTensor> results;
  std::vector<int64_t> dims;
  uint64_t seed = 0;
};

} // namespace fusec
