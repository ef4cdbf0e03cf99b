// Reading a spec as editors, shells and web pages leave it.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>

namespace fusec::frontend {

/// Valid UTF-8 with `\n` line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252. Typographic
/// spaces, dashes, quotes and ellipses become their ASCII forms.
std::string decodeSource(llvm::StringRef bytes);

} // namespace fusec::frontend
