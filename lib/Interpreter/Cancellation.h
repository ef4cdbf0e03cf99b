// How large the values were that cancelled on the way to a result.
#pragma once

#include "Interpreter/Interpreter.h"

namespace fusec {

/// For each output, the norm that it would have if nothing had cancelled. `call` has to fit the
/// program's signature.
std::vector<double> measureUncancelledNorms(fuse::ProgramOp program, const HostCall &call);

} // namespace fusec
