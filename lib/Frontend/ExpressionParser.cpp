#include "Frontend/ExpressionParser.h"

#include "Frontend/Limits.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;

namespace fusec::frontend {
namespace {

/// Python's precedences, loosest first.
enum Precedence : uint8_t {
  None,
  Or,
  And,
  Not,
  Compare,
  BitOr,
  BitXor,
  BitAnd,
  Shift,
  Sum,
  Product,
  Sign,
  Power
};

Precedence precedenceOf(const Token &token) {
  return StringSwitch<Precedence>(token.text)
      .Case("or", Or)
      .Case("and", And)
      .Cases({"<", "<=", ">", ">=", "==", "!=", "is"}, Compare)
      .Case("|", BitOr)
      .Case("^", BitXor)
      .Case("&", BitAnd)
      .Cases({"<<", ">>"}, Shift)
      .Cases({"+", "-"}, Sum)
      .Cases({"*", "/", "//", "%", "@"}, Product)
      .Case("**", Power)
      .Default(None);
}

/// What someone who wrote `token` where it cannot stand probably wanted.
StringRef hintFor(const Token &token) {
  if (token.startsLine && (precedenceOf(token) != None || token.is(".")) && !token.is("//") &&
      !token.is("/"))
    return "; to continue a line, put the expression in brackets";
  return StringSwitch<StringRef>(token.text)
      .Case("&&", "; write '&' for tensors, or 'and' for constants")
      .Case("||", "; write '|' for tensors, or 'or' for constants")
      .Case("!", "; write '~' for tensors, or 'not' for constants")
      .Case("//", "; a comment starts with '#'")
      .Case("/", token.startsLine ? "; a comment starts with '#'" : "")
      .Case(">", "; the pipe is written '|>'")
      .Case("->", "; results have no declared type, and the pipe is written '|>'")
      .Case("*", "; a list of sizes is passed as it is, without '*'")
      .Case("for", "; 'for' only starts a statement")
      .Cases({"import", "from"}, "; operators need no import")
      .Case("class",
            "; write a module's forward method as a kernel, with its weights as parameters")
      .Default("");
}

/// A module's function keeps its prefix where it differs from `torch`'s of that name.
StringRef operatorIn(StringRef module, StringRef name) {
  if (module == "linalg" && (name == "norm" || name == "cross"))
    return name == "norm" ? "linalg_norm" : "linalg_cross";
  if (module == "linalg" && name == "diagonal")
    return "linalg_diagonal";
  return module == "math" && name == "remainder" ? "math.remainder" : name;
}

} // namespace

const Token &ExpressionParser::take() {
  const Token &token = peek();
  position += token.kind != Token::End;
  return token;
}

bool ExpressionParser::accept(StringRef spelling) {
  if (!at(spelling))
    return false;
  take();
  return true;
}

bool ExpressionParser::atName() const {
  return peek().kind == Token::Name &&
         !is_contained({"return", "if", "elif", "else", "and", "or", "not", "is"}, peek().text);
}

std::nullptr_t ExpressionParser::fail(SMLoc loc, const Twine &message) {
  diagnostics.error(loc, message);
  return nullptr;
}

std::nullptr_t ExpressionParser::expected(const Twine &what, ArrayRef<Diagnostics::Note> notes) {
  const Token &token = peek();
  if (token.kind == Token::End)
    diagnostics.error(token.loc(), "found the end of the file, expected " + what, notes);
  else if (isCutShort())
    diagnostics.error(SMLoc::getFromPointer(tokens[position - 1].text.end()),
                      "found the end of the line, expected " + what, notes);
  else
    diagnostics.error(token.loc(), "found '" + token.text + "', expected " + what + hintFor(token),
                      notes);
  return nullptr;
}

bool ExpressionParser::checkNesting() {
  if (nesting > kMaxNesting)
    diagnostics.fatal(peek().loc(),
                      "this is nested too deeply; the limit is " + Twine(kMaxNesting));
  return !diagnostics.isStopped();
}

Expr *ExpressionParser::make(Expr::Kind kind, const Token &token, const Expr *subject) {
  file.expressions.push_back({kind, token.loc(), token.text, subject});
  return &file.expressions.back();
}

bool ExpressionParser::bracketed(StringRef closer, function_ref<bool()> item) {
  const Token &opener = take();
  SaveAndRestore inside(brackets, brackets + 1);
  while (!accept(closer)) {
    if (!item())
      return false;
    if (!accept(",") && !at(closer)) {
      expected("',' or '" + closer + "'",
               {{opener.loc(), ("the '" + opener.text + "' is here").str()}});
      return false;
    }
  }
  return true;
}

Expr *ExpressionParser::operands(Expr *parent, StringRef closer,
                                 const Expr *(ExpressionParser::*item)()) {
  bool parsed = bracketed(closer, [&] {
    parent->operands.push_back((this->*item)());
    return parent->operands.back() != nullptr;
  });
  return parsed ? parent : nullptr;
}

const Expr *ExpressionParser::expressions() {
  const Token &start = peek();
  const Expr *first = expression();
  if (!first || !at(","))
    return first;
  Expr *list = make(Expr::List, start);
  list->operands.push_back(first);
  while (accept(",") && !atLineEnd() && !at("}") && !at(";") && !at("=")) {
    list->operands.push_back(expression());
    if (!list->operands.back())
      return nullptr;
  }
  return list;
}

const Expr *ExpressionParser::expression() {
  SaveAndRestore deeper(nesting, nesting + 1);
  const Expr *chain = checkNesting() ? conditional() : nullptr;
  while (chain && peek().is("|>")) {
    take();
    if (!atName())
      return expected("an operator's name after '|>'");
    Expr *call = qualifiedName();
    call->kind = Expr::Call;
    call->subject = chain;
    chain = at("(") ? operands(call, ")", &ExpressionParser::argument) : call;
    if (chain && !atLineEnd() && (precedenceOf(peek()) != None || at("if") || at(".") || at("[")))
      return fail(peek().loc(), "found '" + peek().text +
                                    "', but the right side of '|>' is only a name or a call; write "
                                    "(x |> " +
                                    call->text + ") " + peek().text +
                                    " ..., or pipe into add, sub, mul or div");
  }
  return chain;
}

const Expr *ExpressionParser::conditional() {
  const Expr *value = binary(Or);
  if (!value || !at("if"))
    return value;
  Expr *choice = make(Expr::Conditional, take());
  const Expr *condition = binary(Or);
  if (!condition)
    return nullptr;
  if (!accept("else"))
    return expected("'else'");
  SaveAndRestore deeper(nesting, nesting + 1);
  choice->operands = {value, condition, checkNesting() ? conditional() : nullptr};
  return choice->operands.back() ? choice : nullptr;
}

const Expr *ExpressionParser::binary(int lowest) {
  const Expr *chain = prefix(lowest);
  bool compared = false;
  while (chain && !atLineEnd() && precedenceOf(peek()) >= lowest) {
    Precedence precedence = precedenceOf(peek());
    if (precedence == Compare && std::exchange(compared, true))
      return fail(peek().loc(), "comparisons do not chain; write (a < b) & (b < c)");
    Expr *link = make(Expr::Binary, take(), chain);
    if (link->text == "is" && accept("not"))
      link->text = "is not";
    // `**` groups from the right, and takes a sign after it.
    SaveAndRestore deeper(nesting, nesting + (precedence == Power));
    link->operands = {checkNesting() ? binary(precedence == Power ? Sign : precedence + 1)
                                     : nullptr};
    chain = link->operands[0] ? link : nullptr;
  }
  return chain;
}

const Expr *ExpressionParser::prefix(int lowest) {
  if (isCutShort())
    return expected("a value; to continue a line, put the expression in brackets");
  bool isNot = peek().is("not") && lowest <= Not;
  if (!isNot && !is_contained({"-", "+", "~"}, peek().text))
    return postfix();
  SaveAndRestore deeper(nesting, nesting + 1);
  Expr *unary = make(Expr::Unary, take());
  unary->operands = {checkNesting() ? binary(isNot ? Not : Sign) : nullptr};
  return unary->operands[0] ? unary : nullptr;
}

const Expr *ExpressionParser::postfix() {
  const Expr *chain = primary();
  while (chain) {
    if (at("[")) {
      chain = operands(make(Expr::Subscript, peek(), chain), "]", &ExpressionParser::subscript);
    } else if (accept(".")) {
      if (!atName() || atLineEnd())
        return expected("a name after '.'");
      Expr *member = make(Expr::Attribute, take(), chain);
      member->dotted = true;
      if (at("(")) {
        member->kind = Expr::Call;
        member->method = true;
        member = operands(member, ")", &ExpressionParser::argument);
      }
      chain = member;
    } else if (at("(")) {
      return fail(peek().loc(), "only an operator or a def can be called; in place of a module "
                                "such as nn.ReLU()(x), write relu(x)");
    } else {
      break;
    }
  }
  return chain;
}

Expr *ExpressionParser::qualifiedName() {
  StringRef module;
  while (
      is_contained({"torch", "nn", "functional", "F", "special", "linalg", "math"}, peek().text) &&
      peek(1).is(".") && peek(2).kind == Token::Name && !variables.contains(peek().text)) {
    module = peek().text;
    position += 2;
  }
  Expr *name = make(Expr::Name, take());
  name->dotted = !module.empty();
  name->text = operatorIn(module, name->text);
  return name;
}

const Expr *ExpressionParser::primary() {
  // A variable can have that name too.
  if (peek().is("lambda") && peek(1).kind == Token::Name && (peek(2).is(":") || peek(2).is(",")) &&
      !peek(1).startsLine && precedenceOf(peek(1)) == None)
    return fail(peek().loc(), "there is no 'lambda'; write a def outside the kernel");
  if (atName()) {
    Expr *name = qualifiedName();
    if (!at("("))
      return name;
    name->kind = Expr::Call;
    return operands(name, ")", &ExpressionParser::argument);
  }
  if (peek().kind == Token::Integer || peek().kind == Token::Float)
    return number();
  if (peek().kind == Token::String) {
    Expr *string = make(Expr::String, take());
    string->text = string->text.drop_front().drop_back();
    return string;
  }
  if (!peek().is("[") && !peek().is("("))
    return expected("a value");
  bool round = peek().is("(");
  const Expr *list =
      operands(make(Expr::List, peek()), round ? ")" : "]", &ExpressionParser::expression);
  bool groups = list && round && list->operands.size() == 1 && !tokens[position - 2].is(",");
  return groups ? list->operands[0] : list;
}

const Expr *ExpressionParser::number() {
  const Token &token = take();
  std::string digits = token.text.str();
  erase(digits, '_');
  Expr *literal = make(token.kind == Token::Float ? Expr::Float : Expr::Integer, token);
  // Radix 0 reads the prefixes 0x and 0b, but would take 010 for 8.
  const unsigned radix = token.text.find_first_of("xb") == 1 ? 0 : 10;
  if (token.kind == Token::Float ? StringRef(digits).getAsDouble(literal->real)
                                 : StringRef(digits).getAsInteger(radix, literal->integer))
    return fail(token.loc(), "the number " + token.text + " does not fit in 64 bits");
  return literal;
}

const Expr *ExpressionParser::argument() {
  if (!atName() || !peek(1).is("="))
    return expression();
  Expr *keyword = make(Expr::Keyword, take());
  take();
  keyword->operands = {expression()};
  return keyword->operands[0] ? keyword : nullptr;
}

const Expr *ExpressionParser::subscript() {
  if (at("..."))
    return make(Expr::Ellipsis, take());
  Expr *slice = make(Expr::Slice, peek());
  slice->operands.resize(3);
  for (size_t part = 0; part < 3; ++part) {
    bool omitted = at(":") || (part > 0 && (at(",") || at("]")));
    if (!omitted && !(slice->operands[part] = expression()))
      return nullptr;
    if (part == 2 || !accept(":"))
      return part == 0 ? slice->operands[0] : slice;
  }
  return slice;
}

} // namespace fusec::frontend
