// Memory that shows when a kernel strays from it.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <memory>

namespace fusec::emulator {

/// Lies against one of two zones that fault. It starts as NaN in every element type, as does the
/// rest of its pages.
class GuardedBuffer {
public:
  struct Placement {
    size_t alignment = 16;
    /// The start is no multiple of twice the alignment.
    bool barelyAligned = false;
    /// Against the zone before it, not the one after.
    bool front = false;
    /// Child processes write to the same pages, not to copies.
    bool inherited = false;
  };

  static llvm::Expected<GuardedBuffer> allocate(std::string name, size_t size, Placement placement);

  std::byte *data() const { return start; }
  size_t size() const { return length; }
  llvm::ArrayRef<std::byte> bytes() const { return {start, length}; }

  void poison();
  void makeReadOnly();

  /// Whether the address is in the buffer, its pages or its zones.
  bool isNear(const void *address) const;
  bool holds(const void *address, size_t bytes) const;
  /// Such as "byte 64 of x, which has 64 bytes".
  std::string describe(const void *address) const;
  /// A byte outside the buffer that was written without a fault, or null.
  const std::byte *findStrayWrite() const;

private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte *address) const;
  };

  std::string name;
  std::unique_ptr<std::byte, Unmap> mapping;
  llvm::MutableArrayRef<std::byte> pages;
  std::byte *start = nullptr;
  size_t length = 0;
  bool readOnly = false;
};

} // namespace fusec::emulator
