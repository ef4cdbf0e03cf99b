#include "Runtime/Nvrtc.h"

#include "Runtime/CudaDriver.h"
#include "Runtime/SharedLibrary.h"
#include "Support/Failure.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <mutex>
#include <nvrtc.h>

using namespace llvm;

#define FUSEC_NVRTC_FUNCTIONS(X)                                                                   \
  X(nvrtcAddNameExpression)                                                                        \
  X(nvrtcCompileProgram)                                                                           \
  X(nvrtcCreateProgram)                                                                            \
  X(nvrtcDestroyProgram)                                                                           \
  X(nvrtcGetCUBIN)                                                                                 \
  X(nvrtcGetCUBINSize)                                                                             \
  X(nvrtcGetErrorString)                                                                           \
  X(nvrtcGetLoweredName)                                                                           \
  X(nvrtcGetNumSupportedArchs)                                                                     \
  X(nvrtcGetPTX)                                                                                   \
  X(nvrtcGetPTXSize)                                                                               \
  X(nvrtcGetProgramLog)                                                                            \
  X(nvrtcGetProgramLogSize)                                                                        \
  X(nvrtcGetSupportedArchs)                                                                        \
  X(nvrtcVersion)

namespace fusec {
namespace {

struct Nvrtc {
#define FUSEC_DECLARE(function) decltype(&::function) function = nullptr;
  FUSEC_NVRTC_FUNCTIONS(FUSEC_DECLARE)
#undef FUSEC_DECLARE
  int major = 0, minor = 0;
  std::vector<int> archs;
  std::vector<std::string> options;
  std::string identity;
};

struct Loader {
  std::mutex mutex;
  std::vector<std::string> suggestions;
  std::optional<Nvrtc> loaded;
};

Loader &loader() {
  static auto *instance = new Loader;
  return *instance;
}

std::vector<std::string> listCandidates(std::vector<std::string> paths) {
  if (const char *chosen = std::getenv("FUSEC_NVRTC"); chosen && *chosen)
    return {chosen};
  // The empty folder stands for the dynamic loader's search, which finds a loaded NVRTC first.
  std::vector<std::string> folders = {""};
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"})
    if (const char *root = std::getenv(variable); root && *root)
      for (const char *folder : {"/lib64/", "/lib/"})
        folders.push_back(std::string(root) + folder);
  folders.insert(folders.end(), {FUSEC_CUDA_LIBRARY_DIR "/", "/usr/local/cuda/lib64/"});
  // A driver loads the cubins of its own major version and of older ones.
  int driver = CudaDriver::versionInUse();
  bool oldDriver = driver != 0 && driver < 13000;
  for (int major : {oldDriver ? 12 : 13, oldDriver ? 13 : 12})
    for (const std::string &folder : folders)
      paths.push_back(folder + "libnvrtc.so." + std::to_string(major));
  return paths;
}

std::optional<Nvrtc> open(const std::string &path) {
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return std::nullopt;
  Nvrtc nvrtc;
#define FUSEC_LOAD(function)                                                                       \
  if (!findSymbol(library, FUSEC_SYMBOL_NAME(function), nvrtc.function))                           \
    return std::nullopt;
  FUSEC_NVRTC_FUNCTIONS(FUSEC_LOAD)
#undef FUSEC_LOAD
  int count = 0;
  if (nvrtc.nvrtcVersion(&nvrtc.major, &nvrtc.minor) != NVRTC_SUCCESS || nvrtc.major < 12 ||
      nvrtc.nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS)
    return std::nullopt;
  nvrtc.archs.resize(count);
  nvrtc.nvrtcGetSupportedArchs(nvrtc.archs.data());

  nvrtc.options = {"--std=c++17", "--ptxas-options=-v"};
  // The driver's own cache would swallow the assembler's log, and initialise the driver.
  if (std::pair(nvrtc.major, nvrtc.minor) >= std::pair(12, 9))
    nvrtc.options.emplace_back("--no-cache");
  // Otherwise the symbols of an unnamed namespace hold the process's ID.
  if (nvrtc.major >= 13)
    nvrtc.options.emplace_back("--frandom-seed=1");

  uint64_t fileBytes = 0;
  if (Dl_info info; dladdr(reinterpret_cast<void *>(nvrtc.nvrtcVersion), &info)) {
    // NVRTC asks for its companion by name alone, which fails outside the loader's search path.
    std::string builtins =
        formatv("{0}/libnvrtc-builtins.so.{1}.{2}", sys::path::parent_path(info.dli_fname),
                nvrtc.major, nvrtc.minor);
    dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
    // NVRTC does not report its patch level, but each one differs in size.
    sys::fs::file_size(info.dli_fname, fileBytes);
  }
  nvrtc.identity =
      formatv("{0}.{1} {2} {3}", nvrtc.major, nvrtc.minor, fileBytes, join(nvrtc.options, " "));
  return nvrtc;
}

Expected<const Nvrtc &> getNvrtc() {
  Loader &state = loader();
  std::lock_guard lock(state.mutex);
  if (state.loaded)
    return *state.loaded;
  std::vector<std::string> candidates = listCandidates(state.suggestions);
  for (const std::string &path : candidates)
    if ((state.loaded = open(path)))
      return *state.loaded;
  if (candidates.size() == 1)
    return fail(Fault::Unavailable, "FUSEC_NVRTC names '{0}', which is not NVRTC 12 or later",
                candidates.front());
  return fail(
      Fault::Unavailable,
      "NVRTC (libnvrtc.so.13 or libnvrtc.so.12) was not found; install the CUDA Toolkit or "
      "pip's nvidia-cuda-nvrtc, and set FUSEC_NVRTC to the library if it is not found then");
}

Error checkArch(const Nvrtc &nvrtc, StringRef arch) {
  int number = 0;
  if (StringRef digits = arch; digits.consume_front("sm_") && !digits.consumeInteger(10, number) &&
                               is_contained(nvrtc.archs, number))
    return Error::success();
  return fail(Fault::Unavailable,
              "NVRTC {0}.{1} cannot compile for {2}, only for {3}; install a CUDA Toolkit that can",
              nvrtc.major, nvrtc.minor, arch,
              join(map_range(nvrtc.archs, [](int n) { return "sm_" + std::to_string(n); }), ", "));
}

/// Calls one of NVRTC's pairs of functions that give a size and then that many bytes.
std::string fetch(nvrtcProgram program, nvrtcResult (*getSize)(nvrtcProgram, size_t *),
                  nvrtcResult (*getBytes)(nvrtcProgram, char *)) {
  size_t size = 0;
  if (getSize(program, &size) != NVRTC_SUCCESS)
    return "";
  std::string bytes(size, '\0');
  return getBytes(program, bytes.data()) == NVRTC_SUCCESS ? bytes : "";
}

std::string withoutTerminator(StringRef text) { return text.rtrim('\0').str(); }

} // namespace

Expected<DeviceCode> compileWithNvrtc(StringRef source, ArrayRef<std::string> functions,
                                      StringRef arch, CodeFormat format) {
  Expected<const Nvrtc &> nvrtc = getNvrtc();
  if (!nvrtc)
    return nvrtc.takeError();
  if (Error error = checkArch(*nvrtc, arch))
    return error;

  nvrtcProgram program = nullptr;
  nvrtcResult result =
      nvrtc->nvrtcCreateProgram(&program, source.str().c_str(), "kernel.cu", 0, nullptr, nullptr);
  if (result != NVRTC_SUCCESS)
    return fail(Fault::Device, "NVRTC failed: {0}", nvrtc->nvrtcGetErrorString(result));
  scope_exit destroy([&] { nvrtc->nvrtcDestroyProgram(&program); });
  for (const std::string &function : functions)
    nvrtc->nvrtcAddNameExpression(program, function.c_str());

  std::string target = "--gpu-architecture=" + arch.str();
  SmallVector<const char *> options = {target.c_str()};
  for (const std::string &option : nvrtc->options)
    options.push_back(option.c_str());
  result = nvrtc->nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());

  DeviceCode code;
  code.log =
      withoutTerminator(fetch(program, nvrtc->nvrtcGetProgramLogSize, nvrtc->nvrtcGetProgramLog));
  if (result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)
    return fail(Fault::Unavailable, "NVRTC's installation is incomplete: {0}", code.log);
  if (result != NVRTC_SUCCESS)
    return fail(Fault::Internal, "NVRTC refused the generated code ({0}):\n{1}",
                nvrtc->nvrtcGetErrorString(result), code.log);
  code.image = format == CodeFormat::Cubin
                   ? fetch(program, nvrtc->nvrtcGetCUBINSize, nvrtc->nvrtcGetCUBIN)
                   : withoutTerminator(fetch(program, nvrtc->nvrtcGetPTXSize, nvrtc->nvrtcGetPTX));
  if (code.image.empty())
    return fail(Fault::Internal, "NVRTC gave no code for {0}", arch);
  for (const std::string &function : functions) {
    const char *symbol = nullptr;
    if (nvrtc->nvrtcGetLoweredName(program, function.c_str(), &symbol) != NVRTC_SUCCESS)
      return fail(Fault::Internal, "the generated code has no function {0}", function);
    code.symbols.emplace_back(symbol);
  }
  return code;
}

Expected<std::string> nvrtcIdentity() {
  Expected<const Nvrtc &> nvrtc = getNvrtc();
  if (!nvrtc)
    return nvrtc.takeError();
  return nvrtc->identity;
}

void suggestNvrtc(StringRef path) {
  std::lock_guard lock(loader().mutex);
  loader().suggestions.push_back(path.str());
}

} // namespace fusec
