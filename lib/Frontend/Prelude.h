// The operators: the embedded prelude/*.fuse, and the primitives that they declare.
#pragma once

#include "Frontend/Primitives.h"
#include "Frontend/Syntax.h"
#include "Fuse/Fuse.h"

namespace fusec::frontend {

/// Parsed on first use.
const File &prelude();

/// Runs a def that the prelude declares without a body.
Object applyNative(const Call &call, StringRef name, Arguments arguments);

/// What to add to the error about an operator that does not exist. `defs` are the spec's own.
std::string hintForUnknownOperator(StringRef name, ArrayRef<StringRef> defs);

} // namespace fusec::frontend
