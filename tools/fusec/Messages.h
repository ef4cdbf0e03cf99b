// What the commands tell the user, beside their results.
#pragma once

#include "llvm/Support/Error.h"

#include <chrono>

namespace fusec {

/// These write to standard error, from any thread.
void note(llvm::StringRef message);
void warn(llvm::StringRef message);
/// Returns the exit status that the error calls for.
int report(llvm::Error error);

/// A line on standard error that the next one replaces. Where that is no terminal, it prints at
/// most one line every few seconds.
class ProgressLine {
public:
  ~ProgressLine() { clear(); }

  void show(llvm::StringRef label, int64_t done, int64_t total);
  void clear();

private:
  std::chrono::steady_clock::time_point lastPrinted = std::chrono::steady_clock::now();
  bool visible = false;
};

} // namespace fusec
