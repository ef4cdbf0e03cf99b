// What a host program may choose about a kernel.
#pragma once

#include "Driver/Compilation.h"
#include "Runtime/Device.h"

namespace fusec {

struct JitOptions {
  /// Takes the names and values that fusec.h lists. After an error nothing has changed.
  llvm::Error set(llvm::StringRef name, llvm::StringRef value);

  CompileOptions compile;
  bool archGiven = false;
  Device device = Device::Any;
  /// Which GPU, if only one is allowed.
  std::optional<int> ordinal;
  std::string fileName = "<spec>";
  /// A line for each damaged line of the tuning file.
  std::string tuningWarnings;
};

} // namespace fusec
