#include "Runtime/KernelCompiler.h"

#include "Runtime/Nvrtc.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace fusec {

/// The number right before `unit` in the log, or 0.
static int64_t numberBefore(StringRef log, StringRef unit) {
  int64_t number = 0;
  if (size_t end = log.find(unit); end != StringRef::npos)
    to_integer(log.take_front(end).rsplit(' ').second, number, 10);
  return number;
}

int64_t KernelBinary::registers() const {
  int64_t number = 0;
  StringRef(log).split("Used ").second.consumeInteger(10, number);
  return number;
}

int64_t KernelBinary::spilledBytes() const { return numberBefore(log, " bytes spill stores"); }
int64_t KernelBinary::stackBytes() const { return numberBefore(log, " bytes stack frame"); }
bool KernelBinary::isSerialised() const { return StringRef(log).contains("are serialized"); }

Expected<const KernelBinary &> KernelCompiler::compile(StringRef source, StringRef function,
                                                       StringRef arch) {
  Expected<std::string> compiler = nvrtcIdentity();
  if (!compiler)
    return compiler.takeError();
  std::string key = DiskCache::makeKey({"cubin", *compiler, arch, function, source});
  std::unique_lock tableLock(mutex);
  Slot &slot = slots[key];
  tableLock.unlock();

  std::lock_guard slotLock(slot.mutex);
  if (slot.binary)
    return *slot.binary;
  std::optional<DiskCache::Entry> entry = cache.load(key);
  if (!entry || entry->size() != 3) {
    Expected<DeviceCode> code = compileWithNvrtc(source, function.str(), arch, CodeFormat::Cubin);
    if (!code)
      return code.takeError();
    entry = {code->image, code->symbols.front(), code->log};
    cache.store(key, *entry);
  }
  return slot.binary.emplace(KernelBinary{(*entry)[0], (*entry)[1], (*entry)[2]});
}

} // namespace fusec
