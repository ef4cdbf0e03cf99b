// Which names can appear in an emitted file.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace fusec {

/// Whether `name` is ASCII letters, digits and single underscores, and starts with a letter.
bool isPlainIdentifier(llvm::StringRef name);

/// Whether no variable can have this name: a keyword of C or C++, a macro, or a built-in of CUDA.
/// No name that ends in an underscore is one.
bool isReservedWord(llvm::StringRef name);

/// Whether the C library, the toolkit or an emitted launcher declares `name` outside functions.
bool isGlobalName(llvm::StringRef name);

/// Whether a program can have this name, which its launcher exports as it is.
inline bool canNameProgram(llvm::StringRef name) {
  return isPlainIdentifier(name) && !isReservedWord(name) && !isGlobalName(name);
}

} // namespace fusec
