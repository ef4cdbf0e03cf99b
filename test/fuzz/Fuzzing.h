// What the fuzz targets share.
#pragma once

#include "llvm/Support/Error.h"
#include "llvm/Support/ErrorHandling.h"

inline void require(bool holds, const char *property) {
  if (!holds)
    llvm::report_fatal_error(llvm::Twine("it does not hold that ") + property);
}

/// Whether the input was refused, which takes a message.
template <typename Value>
bool refused(llvm::Expected<Value> &outcome) {
  if (outcome)
    return false;
  require(!toString(outcome.takeError()).empty(), "a refusal gives its cause");
  return true;
}
