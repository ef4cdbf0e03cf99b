// The commands, and the steps that they share.
#pragma once

#include "CommandLine.h"

#include <chrono>

namespace fusec {

llvm::Error compileCommand(const Request &request);
llvm::Error runCommand(const Request &request);
llvm::Error benchCommand(const Request &request);
llvm::Error tuneCommand(const Request &request);

llvm::Expected<Spec> readSpec(llvm::StringRef path);

/// Both follow `--pick` and report what they skip of the tuning file.
llvm::Expected<Program> compileAsRequested(Compilation &compilation, const Request &request);
llvm::Expected<std::string> printIRAsRequested(Compilation &compilation, const Request &request);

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
