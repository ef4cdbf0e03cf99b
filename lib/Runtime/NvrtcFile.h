// Which file is NVRTC. Loading it takes longer than all else in a warm start, so this avoids that.
#pragma once

#include "llvm/Support/Error.h"

#include <string>

namespace fusec {

struct NvrtcFile {
  /// Without symbolic links.
  std::string path;
  /// Changes when the file is replaced.
  std::string identity;

  /// The first success is the answer for as long as the process lives.
  static llvm::Expected<const NvrtcFile &> find();

  /// Names a file to try before the usual places, unless one has been found already.
  static void suggest(llvm::StringRef path);
};

} // namespace fusec
