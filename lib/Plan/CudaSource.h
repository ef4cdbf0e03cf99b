// An emitted CUDA file, in the parts that its consumers need separately.
#pragma once

#include <string>

namespace fusec {

struct CudaSource {
  /// The first comment and the `#include` lines. NVRTC skips what it cannot see.
  std::string preamble;
  /// The instruction wrappers in use. The emulator has host versions in their place.
  std::string instructions;
  /// The rest of the device library's pieces in use, and the kernels.
  std::string kernels;
  /// The two `extern "C"` functions and their helpers, which use only the CUDA runtime.
  std::string launcher;

  std::string text() const { return preamble + instructions + kernels + launcher; }
};

} // namespace fusec
