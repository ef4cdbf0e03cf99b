// Matches a call's arguments with a function's parameters, as Python does.
#pragma once

#include "Frontend/Call.h"
#include "Frontend/Syntax.h"
#include "Fuse/Fuse.h"

namespace fusec::frontend {

struct Argument {
  Object value;
  SMLoc loc;
  /// Empty for a positional argument.
  StringRef keyword;
};

/// A value for each parameter, or nothing where its default applies. Fails, with an error, unless
/// the arguments fit and each is of the kind that its parameter accepts.
std::optional<SmallVector<std::optional<Object>>> bind(const Call &call, const Function &function,
                                                       ArrayRef<Argument> arguments);

} // namespace fusec::frontend
