// The syntax tree of a spec. Its strings point into the spec's text.
#pragma once

#include "Frontend/Diagnostics.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

#include <deque>

namespace fusec::frontend {

struct Expr {
  enum Kind : uint8_t {
    Integer,
    Float,
    String,      ///< `text`, without its quotes.
    Name,        ///< `text`.
    List,        ///< `[operands]` or `(operands)`.
    Unary,       ///< `text operands[0]`.
    Binary,      ///< `subject text operands[0]`.
    Conditional, ///< `operands[0] if operands[1] else operands[2]`.
    Call,        ///< `text(operands)`, `subject |> text(operands)` or `subject.text(operands)`.
    Keyword,     ///< The argument `text=operands[0]`.
    Attribute,   ///< `subject.text`.
    Subscript,   ///< `subject[operands]`. A last operand that is a Keyword is assigned to it.
    Slice,       ///< The subscript `operands[0]:operands[1]:operands[2]`; each may be null.
    Ellipsis,    ///< `...`, in a subscript or a shape.
  };

  Kind kind;
  SMLoc loc;
  llvm::StringRef text;
  /// What a chain has computed so far. Chains can be long, so nothing recurses along this.
  const Expr *subject = nullptr;
  std::vector<const Expr *> operands;
  int64_t integer = 0;
  double real = 0;
  /// Written after a dot, as in `F.relu`, and so never one of the spec's own names.
  bool dotted = false;
  /// Of a call: written `subject.text(operands)`.
  bool method = false;
};

struct Statement {
  enum Kind : uint8_t { Assign, Return, If, For, Evaluate };
  struct Target {
    llvm::StringRef name;
    SMLoc loc;
  };

  Kind kind;
  SMLoc loc;
  /// The value or the condition. Null for a bare `return`.
  const Expr *value = nullptr;
  /// Of a `return` that names any result: the name of each, or an empty one.
  std::vector<Target> targets;
  /// The targets take the items of a list, even if there is only one of them.
  bool unpacks = false;
  std::vector<Statement> then, otherwise;
};

struct Parameter {
  llvm::StringRef name;
  SMLoc loc;
  /// Of a kernel: the element type, and the shape unless it is passed by value.
  const Expr *element = nullptr, *shape = nullptr;
  bool mut = false, constant = false, channelsLast = false;
  /// Of a def.
  const Expr *fallback = nullptr;
  /// Of an operator: what it accepts, as Binding.cpp lists them; empty for anything.
  llvm::StringRef accepts;
  bool acceptsNone = false;
  /// Of an operator: `*name` gathers the remaining arguments into a list.
  bool gathers = false;
};

struct Function {
  llvm::StringRef name;
  SMLoc loc;
  std::vector<Parameter> parameters;
  std::vector<Statement> body;
  /// Declared in the prelude without a body: a primitive, or a row of the scalar function table.
  bool native = false;
  /// As written, from its keyword to its last token.
  llvm::StringRef text;
};

/// A `const` or a `dim`. A `dim` may have no value.
struct Global {
  SMLoc loc;
  const Expr *value = nullptr;
  bool isDim = false;
};

struct File {
  llvm::MapVector<llvm::StringRef, Global> globals;
  llvm::MapVector<llvm::StringRef, Function> defs, kernels;
  /// Owns every expression.
  std::deque<Expr> expressions;
};

/// Calls `visit` on each name under `root` that could be the spec's own. `root` may be null.
inline void forEachName(const Expr *root, llvm::function_ref<void(const Expr &)> visit) {
  for (llvm::SmallVector<const Expr *> pending{root}; !pending.empty();) {
    const Expr *expr = pending.pop_back_val();
    if (!expr)
      continue;
    if (expr->kind == Expr::Name && !expr->dotted)
      visit(*expr);
    pending.push_back(expr->subject);
    llvm::append_range(pending, expr->operands);
  }
}

/// Calls `visit` on `statements` and all that they hold.
inline void forEachStatement(llvm::ArrayRef<Statement> statements,
                             llvm::function_ref<void(const Statement &)> visit) {
  for (const Statement &statement : statements) {
    visit(statement);
    forEachStatement(statement.then, visit);
    forEachStatement(statement.otherwise, visit);
  }
}

} // namespace fusec::frontend
