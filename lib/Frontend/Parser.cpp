// The half of the parser that reads declarations and statements.

#include "Frontend/Parser.h"

#include "Frontend/ExpressionParser.h"
#include "Frontend/Limits.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;

namespace fusec::frontend {
namespace {

class Parser : ExpressionParser {
public:
  Parser(ArrayRef<Token> tokens, Dialect dialect, File &file, Diagnostics &diagnostics)
      : ExpressionParser(tokens, file, diagnostics), dialect(dialect) {}

  void declarations() {
    while (peek().kind != Token::End && !diagnostics.isStopped()) {
      size_t start = statementStart = position;
      if (declaration() && endOfStatement())
        continue;
      position = start;
      do
        take();
      while (peek().kind != Token::End &&
             !(peek().startsLine && peek(1).kind == Token::Name &&
               is_contained({"const", "dim", "def", "kernel"}, peek().text)));
    }
  }

private:
  /// The parsing functions of expressions fail with null.
  static bool failure(std::nullptr_t) { return false; }

  bool declaration() {
    variables.clear();
    if (peek().is("const") || peek().is("dim"))
      return globals(take().is("dim"));
    if (peek().is("def") || peek().is("kernel"))
      return function(take());
    if (atName() && peek(1).is("="))
      return failure(fail(peek().loc(), "outside a kernel, a value is declared with 'const': "
                                        "write const " +
                                            peek().text + " = ..."));
    return failure(expected("'const', 'dim', 'def' or 'kernel'" +
                            suggest(peek().text, {"const", "dim", "def", "kernel"})));
  }

  bool endOfStatement() {
    return accept(";") || atLineEnd() || at("}") || failure(expected("the end of the line"));
  }

  template <typename T>
  void declare(MapVector<StringRef, T> &scope, StringRef name, T entry) {
    SMLoc loc = entry.loc;
    if (auto [found, added] = scope.insert({name, std::move(entry)}); !added)
      diagnostics.error(loc, "'" + name + "' is declared twice",
                        {{found->second.loc, "the first is here"}});
  }

  bool globals(bool isDim) {
    do {
      if (!atName() && !(isDim && peek().is("...")))
        return failure(expected("a name"));
      const Token &name = take();
      Global global{name.loc(), nullptr, isDim};
      if (accept("=")) {
        if (!(global.value = expression()))
          return false;
      } else if (!isDim) {
        return failure(expected("'=' and the value of '" + name.text + "'"));
      }
      declare(file.globals, name.text, global);
      // After a comma the list may go on in the next line, or the comma may be a trailing one.
    } while (accept(",") && (!atLineEnd() || peek(1).is("=")));
    return true;
  }

  bool function(const Token &keyword) {
    bool isKernel = keyword.is("kernel");
    if (!atName())
      return failure(expected("a name"));
    Function function{peek().text, peek().loc()};
    take();
    if (!peek().is("("))
      return failure(expected("'(' and the parameters"));
    if (!bracketed(")", [&] { return parameter(function, isKernel); }))
      return false;
    function.native = dialect == Dialect::Prelude && !at("{");
    if (!function.native && !block(function.body))
      return false;
    function.text =
        StringRef(keyword.text.begin(), tokens[position - 1].text.end() - keyword.text.begin());
    StringRef name = function.name;
    declare(isKernel ? file.kernels : file.defs, name, std::move(function));
    return true;
  }

  bool parameter(Function &function, bool isKernel) {
    const size_t most = isKernel ? kMaxKernelParameters : kMaxDefParameters;
    if (function.parameters.size() == most)
      return failure(fail(peek().loc(), "too many parameters; the limit is " + Twine(most)));
    Parameter &parameter = function.parameters.emplace_back();
    parameter.mut = isKernel && peek(1).kind == Token::Name && accept("mut");
    parameter.constant = isKernel && peek(1).kind == Token::Name && accept("const");
    if (parameter.constant && (parameter.mut || (at("mut") && peek(1).kind == Token::Name)))
      return failure(fail(peek().loc(), "a parameter cannot be both const and mut"));
    if (std::string hint = suggest(peek().text, {"mut", "const"});
        isKernel && peek(1).kind == Token::Name && !hint.empty())
      return failure(expected("a parameter" + hint));
    parameter.gathers = dialect == Dialect::Prelude && accept("*");
    if (!atName())
      return failure(expected("a parameter's name"));
    parameter.loc = peek().loc();
    parameter.name = take().text;
    if (!variables.insert(parameter.name).second)
      diagnostics.error(parameter.loc, "there are two parameters named '" + parameter.name + "'");
    if (isKernel)
      return type(parameter);
    if (dialect == Dialect::Spec && at(":"))
      return failure(
          fail(peek().loc(), "the parameters of a def have no types; only a kernel's do"));
    if (accept(":")) {
      parameter.accepts = take().text;
      parameter.acceptsNone = accept("|") && accept("None");
    }
    return !accept("=") || (parameter.fallback = expression());
  }

  bool type(Parameter &parameter) {
    if (!accept(":"))
      return failure(expected("':' and a type, as in " + parameter.name + ": f32[N, 64]"));
    if (at("mut") && peek(1).kind == Token::Name)
      return failure(fail(peek().loc(), "'mut' goes before the name, as in mut " + parameter.name +
                                            ": f32[N, 64]"));
    if (!atName())
      return failure(expected("an element type, such as f32"));
    parameter.element = qualifiedName();
    if (at("("))
      return failure(fail(peek().loc(), "a shape is written in square brackets, as in f32[N, 64]"));
    if (at("[") && !(parameter.shape = operands(make(Expr::List, peek()), "]", &Parser::subscript)))
      return false;
    parameter.channelsLast = accept("channels_last");
    if (std::string hint = suggest(peek().text, {"channels_last"}); !hint.empty())
      return failure(expected("',' or ')'" + hint));
    if (at("="))
      return failure(fail(peek().loc(), "a kernel's parameter has no default; use a const"));
    return true;
  }

  bool block(std::vector<Statement> &statements) {
    SaveAndRestore deeper(nesting, nesting + 1);
    if (!peek().is("{"))
      return failure(expected(peek().is(":") ? "'{'; a body goes between braces" : "'{'"));
    SMLoc opener = take().loc();
    while (!peek().is("}")) {
      size_t start = statementStart = position;
      if (!checkNesting())
        return false;
      if (peek().kind == Token::End || atFunction())
        return failure(expected("'}'", {{opener, "the '{' is here"}}));
      if (!statement(statements.emplace_back()) || !endOfStatement())
        skipStatement(start);
    }
    take();
    return true;
  }

  bool atFunction() const {
    return (peek().is("kernel") || peek().is("def")) && peek(1).kind == Token::Name;
  }

  /// Brackets may be unbalanced after an error, so indentation says where the statement ends.
  void skipStatement(size_t start) {
    position = start;
    unsigned column = peek().column, braces = 0;
    do {
      braces += peek().is("{");
      braces -= peek().is("}");
      take();
    } while (peek().kind != Token::End &&
             (braces > 0 || !(peek().is("}") || (peek().startsLine && peek().column <= column &&
                                                 peek().kind == Token::Name))));
  }

  /// What to write in place of a statement of Python or C++; empty if none starts here.
  std::string adviceOnForeignStatement() const {
    if (!atName() || peek(1).startsLine)
      return "";
    StringRef first = peek().text;
    if (peek(1).is(":"))
      return ("a variable has no declared type; write " + first + " = ...").str();
    if (peek(1).kind != Token::Name)
      return "";
    if (is_contained({"const", "dim", "let", "var", "auto"}, first))
      return ("in a body, write " + peek(1).text + " = ... without '" + first + "'").str();
    return StringSwitch<const char *>(first)
        .Case("while", "there is no 'while'; write for i in range(K) { ... }, which is unrolled")
        .Case("with", "there is no 'with'; a kernel tracks no gradients, so write the body alone")
        .Case("assert", "there is no 'assert'; the parameters' types state the shapes")
        .Default("");
  }

  bool statement(Statement &statement) {
    statement.loc = peek().loc();
    if (peek().is("if"))
      return branch(statement);
    if (peek().is("for") && peek(1).kind == Token::Name && !peek(1).startsLine)
      return loop(statement);
    if (peek().is("return")) {
      take();
      statement.kind = Statement::Return;
      return atLineEnd() || at("}") || results(statement);
    }
    if (std::string advice = adviceOnForeignStatement(); !advice.empty())
      return failure(fail(statement.loc, advice));
    // Nothing valid starts with two such tokens, so the first may be a misspelt keyword.
    if (atName() && !peek(1).startsLine && (peek(1).kind != Token::Sign || peek(1).is("{")) &&
        !is_contained({"if", "and", "or", "is"}, peek(1).text))
      if (std::string hint = suggest(peek().text, {"return", "if", "elif", "else"}); !hint.empty())
        return failure(expected("a statement" + hint));
    if (peek().startsLine && (peek().is("+") || peek().is("-")))
      return failure(expected("a statement"));
    const Expr *left = expressions();
    if (!left)
      return false;
    if (!atLineEnd() &&
        is_contained({"=", "+=", "-=", "*=", "/=", "//=", "%=", "&=", "|=", "^=", "<<=", ">>="},
                     peek().text))
      return assignment(statement, *left);
    statement.kind = Statement::Evaluate;
    statement.value = left;
    return true;
  }

  /// What follows `return`: values, each of which may have `name=` before it.
  bool results(Statement &statement) {
    Expr *list = make(Expr::List, peek());
    bool named = false, several = false;
    do {
      const Expr *item = argument();
      if (!item)
        return false;
      const bool hasName = item->kind == Expr::Keyword;
      named |= hasName;
      several |= at(",");
      statement.targets.push_back({hasName ? item->text : "", item->loc});
      list->operands.push_back(hasName ? item->operands[0] : item);
    } while (accept(",") && !atLineEnd() && !at("}") && !at(";"));
    if (!named)
      statement.targets.clear();
    statement.value = named || several ? list : list->operands[0];
    return true;
  }

  bool assignment(Statement &statement, const Expr &left) {
    statement.kind = Statement::Assign;
    statement.unpacks = left.kind == Expr::List && !left.operands.empty() && at("=");
    const bool isPart = left.kind == Expr::Subscript;
    for (const Expr *target :
         statement.unpacks ? left.operands : std::vector{isPart ? left.subject : &left}) {
      if (target->kind != Expr::Name)
        return failure(
            fail(target->loc, "only a name, or one subscript of a name, can be assigned to"));
      statement.targets.push_back({target->text, target->loc});
    }
    const Token &sign = take();
    if (!(statement.value = expressions()))
      return false;
    if (!sign.is("=")) {
      Expr *combined = make(Expr::Binary, sign, &left);
      combined->text = sign.text.drop_back();
      combined->operands = {statement.value};
      statement.value = combined;
    }
    if (isPart) {
      Expr *assigned = make(Expr::Keyword, sign), *whole = make(Expr::Subscript, sign);
      assigned->operands = {statement.value};
      *whole = left;
      whole->operands.push_back(assigned);
      statement.value = whole;
    }
    for (const Statement::Target &target : statement.targets)
      variables.insert(target.name);
    return true;
  }

  bool loop(Statement &statement) {
    take();
    statement.kind = Statement::For;
    do {
      if (!atName())
        return failure(expected("a name"));
      statement.targets.push_back({peek().text, peek().loc()});
      variables.insert(take().text);
    } while (accept(","));
    statement.unpacks = statement.targets.size() > 1;
    if (!accept("in"))
      return failure(expected("'in'"));
    return (statement.value = expression()) && block(statement.then);
  }

  bool branch(Statement &statement) {
    take();
    statement.kind = Statement::If;
    if (!(statement.value = expression()) || !block(statement.then))
      return false;
    if (peek().is("else")) {
      take();
      if (!peek().is("if"))
        return block(statement.otherwise);
    } else if (!peek().is("elif")) {
      std::string hint = atLineEnd() ? "" : suggest(peek().text, {"elif", "else"});
      return hint.empty() || failure(expected("the end of the line" + hint));
    }
    SaveAndRestore deeper(nesting, nesting + 1);
    Statement &next = statement.otherwise.emplace_back();
    next.loc = peek().loc();
    return checkNesting() && branch(next);
  }

  Dialect dialect;
};

} // namespace

void parseFile(ArrayRef<Token> tokens, Dialect dialect, File &file, Diagnostics &diagnostics) {
  Parser(tokens, dialect, file, diagnostics).declarations();
}

const Expr *parseValue(ArrayRef<Token> tokens, File &file, Diagnostics &diagnostics) {
  ExpressionParser parser(tokens, file, diagnostics);
  const Expr *value = parser.expressions();
  return parser.peek().kind == Token::End && !diagnostics.hasErrors() ? value : nullptr;
}

} // namespace fusec::frontend
