// Cubins of single kernels, compiled only if neither memory nor the disk has them.
#pragma once

#include "Runtime/DiskCache.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <mutex>

namespace fusec {

struct KernelBinary {
  std::string cubin, symbol;
  /// What the assembler said.
  std::string log;

  int64_t registers() const;
  /// The bytes that a thread stores because registers ran out.
  int64_t spilledBytes() const;
  /// The bytes of local memory that a thread has, for spills and for arrays.
  int64_t stackBytes() const;
  /// Whether the assembler had to make asynchronous matrix instructions wait for each other.
  bool isSerialised() const;
};

/// Thread-safe. Threads that ask for the same kernel at once share one compilation.
class KernelCompiler {
public:
  explicit KernelCompiler(DiskCache cache) : cache(std::move(cache)) {}

  /// The result lives as long as this does.
  llvm::Expected<const KernelBinary &> compile(llvm::StringRef source, llvm::StringRef function,
                                               llvm::StringRef arch);

private:
  struct Slot {
    std::mutex mutex;
    std::optional<KernelBinary> binary;
  };

  DiskCache cache;
  std::mutex mutex;
  llvm::StringMap<Slot> slots;
};

} // namespace fusec
