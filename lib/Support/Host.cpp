#include "Support/Host.h"

#include "Support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Threading.h"

#include <atomic>
#include <future>
#include <link.h>
#include <mutex>
#include <sys/resource.h>
#include <system_error>
#include <unistd.h>

using namespace llvm;

namespace fusec {

void forEachInParallel(size_t count, function_ref<void(size_t)> job) {
  std::atomic<size_t> next = 0;
  auto work = [&] {
    for (size_t index = next++; index < count; index = next++)
      job(index);
  };
  size_t workers = std::min<size_t>(count, hardware_concurrency().compute_thread_count());
  // A future hands its thread's `bad_alloc` to the caller, and waits when it is destroyed.
  std::vector<std::future<void>> helpers;
  try {
    while (helpers.size() + 1 < workers)
      helpers.push_back(std::async(std::launch::async, work));
  } catch (const std::system_error &) {
    // The threads that did start share the work.
  }
  work();
  for (std::future<void> &helper : helpers)
    helper.get();
}

Error tryEachInParallel(size_t count, function_ref<Error(size_t)> job) {
  std::mutex mutex;
  size_t lowest = count;
  Error result = Error::success();
  forEachInParallel(count, [&](size_t index) {
    Error error = job(index);
    std::lock_guard lock(mutex);
    if (error && index < lowest) {
      lowest = index;
      consumeError(std::move(result));
      result = std::move(error);
    } else {
      consumeError(std::move(error));
    }
  });
  return result;
}

double memoryLimit() {
  double limit = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (auto resource : {RLIMIT_AS, RLIMIT_DATA})
    if (rlimit own; getrlimit(resource, &own) == 0 && own.rlim_cur != RLIM_INFINITY)
      limit = std::min<double>(limit, own.rlim_cur);
  for (StringRef path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    std::optional<std::string> text = expectedToOptional(readFile(path, 64));
    if (uint64_t bytes = 0; text && to_integer(StringRef(*text).trim(), bytes, 10))
      limit = std::min<double>(limit, bytes);
  }
  return limit;
}

/// Returns 1, which ends the search, at the module that holds this function.
static int readOwnBuildId(dl_phdr_info *module, size_t, void *result) {
  ArrayRef segments(module->dlpi_phdr, module->dlpi_phnum);
  uintptr_t own = reinterpret_cast<uintptr_t>(&readOwnBuildId) - module->dlpi_addr;
  if (none_of(segments, [&](const auto &segment) {
        return segment.p_type == PT_LOAD && own - segment.p_vaddr < segment.p_memsz;
      }))
    return 0;
  for (const auto &segment : segments) {
    StringRef notes(reinterpret_cast<const char *>(module->dlpi_addr + segment.p_vaddr),
                    segment.p_type == PT_NOTE ? segment.p_memsz : 0);
    while (notes.size() >= sizeof(ElfW(Nhdr))) {
      const auto &note = *reinterpret_cast<const ElfW(Nhdr) *>(notes.data());
      StringRef rest = notes.substr(sizeof note + alignTo(note.n_namesz, 4));
      if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with("GNU"))
        *static_cast<StringRef *>(result) = rest.take_front(note.n_descsz);
      notes = rest.substr(alignTo(note.n_descsz, 4));
    }
  }
  return 1;
}

StringRef buildIdentity() {
  StringRef identity;
  dl_iterate_phdr(readOwnBuildId, &identity);
  return identity;
}

std::string formatBytes(double bytes) {
  if (bytes < 1000)
    return formatv("{0:f0} B", bytes);
  const char *unit = "kMGTPE";
  for (bytes /= 1000; bytes >= 1000 && unit[1]; bytes /= 1000)
    ++unit;
  return formatv("{0:f1} {1}B", bytes, *unit);
}

} // namespace fusec
