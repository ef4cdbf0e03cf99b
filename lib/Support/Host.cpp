#include "Support/Host.h"

#include "Support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Threading.h"

#include <atomic>
#include <mutex>
#include <sys/resource.h>
#include <system_error>
#include <thread>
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
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < workers)
      helpers.emplace_back(work);
  } catch (const std::system_error &) {
    // The threads that did start share the work.
  }
  work();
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

std::string formatBytes(double bytes) {
  if (bytes < 1000)
    return formatv("{0:f0} B", bytes);
  const char *unit = "kMGTPE";
  for (bytes /= 1000; bytes >= 1000 && unit[1]; bytes /= 1000)
    ++unit;
  return formatv("{0:f1} {1}B", bytes, *unit);
}

} // namespace fusec
