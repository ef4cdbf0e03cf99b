// The host's cores and memory.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <string>

namespace fusec {

/// Calls `job` with each index below `count`, on all cores. Unlike `llvm::parallelFor`, it leaves
/// no threads behind in a program that embeds the library, or in one that forks.
void forEachInParallel(size_t count, llvm::function_ref<void(size_t)> job);

/// The same for jobs that can fail. All run, and the error is that of the lowest index.
llvm::Error tryEachInParallel(size_t count, llvm::function_ref<llvm::Error(size_t)> job);

/// The most bytes that this process can hold, given the machine, its container and its limits.
double memoryLimit();

/// The linker's digest of the program or library that holds this code; empty if it has none.
llvm::StringRef buildIdentity();

/// Such as "1.5 GB".
std::string formatBytes(double bytes);

} // namespace fusec
