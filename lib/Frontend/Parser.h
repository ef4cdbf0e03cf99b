// Builds the syntax tree. docs/language.md has the grammar.
#pragma once

#include "Frontend/Lexer.h"
#include "Frontend/Syntax.h"

namespace fusec::frontend {

/// The prelude may also say what a parameter accepts, and declare a def without a body.
enum class Dialect : uint8_t { Spec, Prelude };

/// Adds the declarations to `file`. After an error it carries on at the next statement.
void parseFile(llvm::ArrayRef<Token> tokens, Dialect dialect, File &file, Diagnostics &diagnostics);

/// One expression, or several with commas between them. Null after an error.
const Expr *parseValue(llvm::ArrayRef<Token> tokens, File &file, Diagnostics &diagnostics);

} // namespace fusec::frontend
