#include "Emulator/GuardedBuffer.h"

#include "Support/Failure.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Process.h"

#include <sys/mman.h>

#include <cstring>

namespace fusec::emulator {

constexpr size_t kZoneBytes = size_t{4} << 20;
constexpr std::byte kPoison{0xff};

llvm::Expected<GuardedBuffer> GuardedBuffer::allocate(std::string name, size_t size,
                                                      Placement placement) {
  const auto refuse = [&] {
    return fail(Fault::Device, "the emulator cannot allocate {0} bytes for {1}: {2}", size, name,
                llvm::errnoAsErrorCode().message());
  };
  const size_t alignment = placement.alignment;
  const size_t pageBytes =
      llvm::alignTo(size + 2 * alignment, llvm::sys::Process::getPageSizeEstimate());
  const size_t total = pageBytes + 2 * kZoneBytes;
  void *address = mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED)
    return refuse();

  GuardedBuffer buffer;
  buffer.mapping = {static_cast<std::byte *>(address), Unmap{total}};
  buffer.pages = {buffer.mapping.get() + kZoneBytes, pageBytes};
  if (mmap(buffer.pages.data(), pageBytes, PROT_READ | PROT_WRITE,
           (placement.inherited ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS | MAP_FIXED, -1,
           0) == MAP_FAILED)
    return refuse();
  std::memset(buffer.pages.data(), static_cast<int>(kPoison), pageBytes);

  size_t offset = placement.front ? 0 : llvm::alignDown(pageBytes - size, alignment);
  if (placement.barelyAligned && offset % (2 * alignment) == 0)
    offset = placement.front ? alignment : offset - alignment;
  buffer.name = std::move(name);
  buffer.start = buffer.pages.data() + offset;
  buffer.length = size;
  return buffer;
}

void GuardedBuffer::Unmap::operator()(std::byte *address) const { munmap(address, bytes); }

void GuardedBuffer::poison() { std::memset(start, static_cast<int>(kPoison), length); }

void GuardedBuffer::makeReadOnly() {
  readOnly = mprotect(pages.data(), pages.size(), PROT_READ) == 0;
}

bool GuardedBuffer::isNear(const void *address) const {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(mapping.get()) <
         mapping.get_deleter().bytes;
}

bool GuardedBuffer::holds(const void *address, size_t bytes) const {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
  return offset <= length && bytes <= length - offset;
}

std::string GuardedBuffer::describe(const void *address) const {
  return llvm::formatv("byte {0} of {1}, which {2}has {3} bytes",
                       static_cast<const std::byte *>(address) - start, name,
                       readOnly ? "is read-only and " : "", length);
}

const std::byte *GuardedBuffer::findStrayWrite() const {
  const size_t offset = start - pages.data();
  for (const llvm::ArrayRef<std::byte> margin :
       {pages.take_front(offset), pages.drop_front(offset + length)}) {
    // This runs after every block, and comparing the margin with itself is the quickest test.
    if (margin.empty() || (margin[0] == kPoison &&
                           std::memcmp(margin.data(), margin.data() + 1, margin.size() - 1) == 0))
      continue;
    return llvm::find_if(margin, [](std::byte byte) { return byte != kPoison; });
  }
  return nullptr;
}

} // namespace fusec::emulator
