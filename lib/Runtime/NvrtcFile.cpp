#include "Runtime/NvrtcFile.h"

#include "Runtime/CudaDriver.h"
#include "Support/Failure.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <dlfcn.h>
#include <mutex>

using namespace llvm;

namespace fusec {
namespace {

struct Search {
  std::mutex mutex;
  std::vector<std::string> suggestions;
  std::optional<NvrtcFile> found;
};

/// Never destroyed: another thread may compile while the process exits.
Search &search() {
  static auto *instance = new Search;
  return *instance;
}

StringRef variable(const char *name) { return std::getenv(name); }

std::optional<NvrtcFile> inspect(const Twine &path) {
  SmallString<256> real;
  sys::fs::file_status status;
  if (sys::fs::real_path(path, real) || sys::fs::status(real, status) ||
      !sys::fs::is_regular_file(status))
    return std::nullopt;
  return NvrtcFile{real.str().str(), formatv("{0} {1} {2}", real, status.getSize(),
                                             sys::toTimeT(status.getLastModificationTime()))};
}

std::optional<NvrtcFile> askLoader(const std::string &name, int flags) {
  void *library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
  Dl_info info;
  if (!library || !dladdr(dlsym(library, "nvrtcVersion"), &info))
    return std::nullopt;
  return inspect(info.dli_fname);
}

std::optional<NvrtcFile> findMajorVersion(int major) {
  std::string name = "libnvrtc.so." + std::to_string(major);
  if (std::optional<NvrtcFile> loaded = askLoader(name, RTLD_NOLOAD))
    return loaded;
  std::vector<std::string> folders;
  for (StringRef folder : split(variable("LD_LIBRARY_PATH"), ':'))
    folders.push_back(folder.str());
  for (StringRef root : {variable("CUDA_HOME"), variable("CUDA_PATH")})
    if (!root.empty())
      append_values(folders, (root + "/lib64").str(), (root + "/lib").str());
  append_values(folders, FUSEC_CUDA_LIBRARY_DIR, "/usr/local/cuda/lib64");
  for (const std::string &folder : folders)
    if (std::optional<NvrtcFile> file = inspect(folder + "/" + name))
      return file;
  return askLoader(name, 0);
}

Expected<NvrtcFile> findFirst(ArrayRef<std::string> suggestions) {
  if (StringRef chosen = variable("FUSEC_NVRTC"); !chosen.empty()) {
    if (std::optional<NvrtcFile> file = inspect(chosen))
      return *file;
    return fail(Fault::Unavailable, "FUSEC_NVRTC names '{0}', which is not a file", chosen);
  }
  for (const std::string &path : suggestions)
    if (std::optional<NvrtcFile> file = inspect(path))
      return *file;
  // A driver loads the cubins of its own major version and of older ones.
  int driver = CudaDriver::versionInUse();
  bool oldDriver = driver != 0 && driver < 13000;
  for (int major : {oldDriver ? 12 : 13, oldDriver ? 13 : 12})
    if (std::optional<NvrtcFile> file = findMajorVersion(major))
      return *file;
  return fail(
      Fault::Unavailable,
      "NVRTC (libnvrtc.so.13 or libnvrtc.so.12) was not found; install the CUDA Toolkit or "
      "pip's nvidia-cuda-nvrtc, and set FUSEC_NVRTC to the library if it is not found then");
}

} // namespace

Expected<const NvrtcFile &> NvrtcFile::find() {
  std::lock_guard lock(search().mutex);
  if (!search().found)
    if (Error error = findFirst(search().suggestions).moveInto(search().found))
      return error;
  return *search().found;
}

void NvrtcFile::suggest(StringRef path) {
  std::lock_guard lock(search().mutex);
  search().suggestions.push_back(path.str());
}

} // namespace fusec
