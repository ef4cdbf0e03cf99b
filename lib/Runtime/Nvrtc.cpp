#include "Runtime/Nvrtc.h"

#include "Runtime/NvrtcFile.h"
#include "Runtime/SharedLibrary.h"
#include "Support/Failure.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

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
  std::vector<const char *> options;
};

/// Each with the first version that takes it, counted as the driver's is.
constexpr std::pair<StringLiteral, int> kOptions[] = {
    {"--std=c++17", 0},
    {"--ptxas-options=-v", 0},
    // The driver's own cache would swallow the assembler's log, and initialise the driver.
    {"--no-cache", 12090},
    // Otherwise the symbols of an unnamed namespace hold the process's ID.
    {"--frandom-seed=1", 13000}};

Error load(const std::string &path, Nvrtc &nvrtc) {
  auto refuse = [&](StringRef cause) {
    return fail(Fault::Unavailable,
                "'{0}' is not NVRTC 12 or later ({1}); set FUSEC_NVRTC to a library that is", path,
                cause);
  };
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return refuse(dlerror());
#define FUSEC_LOAD(function)                                                                       \
  if (!findSymbol(library, FUSEC_SYMBOL_NAME(function), nvrtc.function))                           \
    return refuse("it lacks " #function);
  FUSEC_NVRTC_FUNCTIONS(FUSEC_LOAD)
#undef FUSEC_LOAD
  int count = 0;
  if (nvrtc.nvrtcVersion(&nvrtc.major, &nvrtc.minor) != NVRTC_SUCCESS || nvrtc.major < 12 ||
      nvrtc.nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS)
    return refuse("it is too old");
  nvrtc.archs.resize(count);
  nvrtc.nvrtcGetSupportedArchs(nvrtc.archs.data());
  for (auto [option, version] : kOptions)
    if (1000 * nvrtc.major + 10 * nvrtc.minor >= version)
      nvrtc.options.push_back(option.data());

  // NVRTC asks for its companion by name alone, which fails outside the loader's search path.
  std::string builtins = formatv("{0}/libnvrtc-builtins.so.{1}.{2}", sys::path::parent_path(path),
                                 nvrtc.major, nvrtc.minor);
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  return Error::success();
}

Expected<const Nvrtc &> getNvrtc() {
  Expected<const NvrtcFile &> file = NvrtcFile::find();
  if (!file)
    return file.takeError();
  // Never destroyed: another thread may compile while the process exits.
  static auto *nvrtc = new Nvrtc;
  static const auto *problem = new std::string(toString(load(file->path, *nvrtc)));
  if (!problem->empty())
    return fail(Fault::Unavailable, "{0}", *problem);
  return *nvrtc;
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
  append_range(options, nvrtc->options);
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
  Expected<const NvrtcFile &> file = NvrtcFile::find();
  if (!file)
    return file.takeError();
  return file->identity + " " + join(make_first_range(kOptions), " ");
}

} // namespace fusec
