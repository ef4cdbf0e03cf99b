// Cuts a spec into tokens.
#pragma once

#include "Frontend/Diagnostics.h"

namespace fusec::frontend {

struct Token {
  /// `Invalid` has been reported already.
  enum Kind : uint8_t { Name, Integer, Float, String, Sign, Invalid, End };

  Kind kind;
  /// As written: a string keeps its quotes.
  llvm::StringRef text;
  /// Whether a line ends between the previous token and this one.
  bool startsLine = false;
  /// How many bytes of its line come before it.
  unsigned column = 0;

  SMLoc loc() const { return SMLoc::getFromPointer(text.data()); }
  bool is(llvm::StringRef spelling) const { return text == spelling; }
};

/// The last token is `End`.
std::vector<Token> tokenize(llvm::StringRef text, Diagnostics &diagnostics);

/// The spec without comments and with uniform spacing, so that what the generated code quotes does
/// not depend on how the file was saved.
std::string canonicalText(llvm::ArrayRef<Token> tokens);

} // namespace fusec::frontend
