// Reading a user's files, and replacing them without ever leaving half of one.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"

#include <string>
#include <vector>

namespace fusec {

/// Reads no more than `limit` bytes, so that an endless stream ends. `-` is standard input.
llvm::Expected<std::string> readFile(llvm::StringRef path, size_t limit);

/// A command's outputs. None replaces its file until all are written. This installs signal
/// handlers that remove unfinished files, so it is for programs and not for the library.
class OutputFiles {
public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles &) = delete;
  ~OutputFiles();

  /// `-` is standard output. That, a pipe or a device is written at once.
  llvm::Error add(llvm::StringRef path, llvm::function_ref<void(llvm::raw_ostream &)> write);
  llvm::Error add(llvm::StringRef path, llvm::StringRef text);

  llvm::Error commit();

private:
  struct Pending {
    llvm::sys::fs::TempFile file;
    std::string path;
  };
  std::vector<Pending> pending;
};

} // namespace fusec
