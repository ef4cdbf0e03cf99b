// Finding functions in a library that was loaded at run time.
#pragma once

#include <dlfcn.h>

/// A function's name after macro expansion. CUDA's headers map a name to the version of the
/// function that they declare, such as `cuMemAlloc_v2`; the plain symbol has an older ABI.
#define FUSEC_SYMBOL_NAME(function) FUSEC_QUOTE(function)
#define FUSEC_QUOTE(text) #text

namespace fusec {

template <typename Function>
bool findSymbol(void *library, const char *name, Function *&function) {
  function = reinterpret_cast<Function *>(dlsym(library, name));
  return function != nullptr;
}

} // namespace fusec
