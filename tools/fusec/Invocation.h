// What `run`, `bench` and `tune` start from.
#pragma once

#include "Inputs.h"

#include "Runtime/DeviceMemory.h"

namespace fusec {

/// A spec that has been through the front end, with the sizes and inputs of one call.
struct Invocation {
  /// `gpu` gives the default architecture, and may be null.
  static llvm::Expected<Invocation> create(const Request &request, llvm::StringRef path,
                                           const Gpu *gpu);

  /// Allocates the tensors, and fills the parameters.
  llvm::Expected<DeviceTensors> place(const Gpu &gpu) const;

  /// A few megabytes that stand for the whole parameter: the GPU repeats them.
  HostTensor makePattern(size_t param) const;

  /// Such as "a.fuse: scale, f32, N = 128".
  std::string title() const;

  Spec spec;
  Inputs inputs;
  Compilation compilation;
  CallSizes sizes;
  std::vector<InputHint> hints;
  uint64_t seed;
};

} // namespace fusec
