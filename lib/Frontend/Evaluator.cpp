// Names, statements, and the walk over expressions.

#include "Frontend/Evaluator.h"

#include "Frontend/Limits.h"
#include "Frontend/Prelude.h"

#include "llvm/Support/SaveAndRestore.h"

using llvm::Twine;

namespace fusec::frontend {

/// After an error, so that later uses of what `statement` would assign add no errors of their own.
static void failTargets(const Statement &statement, Evaluator::Frame &frame) {
  forEachStatement(statement, [&](const Statement &inner) {
    for (const Statement::Target &target : inner.targets)
      frame.variables[target.name] = Object();
  });
}

Call Evaluator::callAt(SMLoc loc, const Frame &frame, StringRef name) {
  return frame.outer ? *frame.outer : Call{graph, diagnostics, loc, name};
}

bool Evaluator::withinLimits(SMLoc loc) {
  if (graph.budget.isExceeded())
    diagnostics.fatal(loc, graph.budget.excess());
  return !diagnostics.isStopped();
}

void Evaluator::observe(SMLoc loc, const Object &value, const Frame &frame) {
  if (spec.observer && !frame.outer && !value.failed() && diagnostics.contains(loc))
    spec.observer(loc, callAt(loc, frame).spell(value));
}

Object Evaluator::evaluate(const Expr &expr, Frame &frame) {
  llvm::SaveAndRestore deeper(depth, depth + 1);
  SmallVector<const Expr *> chain;
  for (const Expr *link = &expr; link; link = link->subject)
    chain.push_back(link);
  Object value;
  for (const Expr *link : llvm::reverse(chain)) {
    SMLoc loc = callAt(link->loc, frame).loc;
    if (depth > kMaxEvaluationDepth)
      diagnostics.fatal(loc, "defs and consts are nested too deeply; the limit is " +
                                 Twine(kMaxEvaluationDepth) + " levels of expressions");
    if (!withinLimits(loc))
      return {};
    value = evaluateLink(*link, value, frame);
    graph.budget.spendOn(value);
    observe(link->loc, value, frame);
  }
  return value;
}

Object Evaluator::evaluateLink(const Expr &expr, const Object &subject, Frame &frame) {
  switch (expr.kind) {
  case Expr::Integer:
    return expr.integer;
  case Expr::Float:
    return expr.real;
  case Expr::String:
    return expr.text;
  case Expr::Name:
    return evaluateName(expr, frame);
  case Expr::List:
    return evaluateList(expr, frame);
  case Expr::Unary:
    return evaluateUnary(expr, frame);
  case Expr::Binary:
    return evaluateBinary(expr, subject, frame);
  case Expr::Conditional: {
    const Expr &condition = *expr.operands[1];
    std::optional<bool> holds = evaluateCondition(evaluate(condition, frame), condition.loc, frame);
    return holds ? evaluate(*expr.operands[*holds ? 0 : 2], frame) : Object();
  }
  case Expr::Call:
    return evaluateCall(expr, subject, frame);
  case Expr::Attribute:
    return evaluateAttribute(expr, subject, frame);
  case Expr::Subscript:
    return evaluateSubscript(expr, subject, frame);
  case Expr::Ellipsis:
    return callAt(expr.loc, frame).error({"'...' can only be the first axis of a shape"});
  case Expr::Keyword:
  case Expr::Slice:
    break;
  }
  return callAt(expr.loc, frame).error({"found a slice, expected a size"});
}

Object Evaluator::evaluateList(const Expr &expr, Frame &frame) {
  std::vector<Object> items;
  size_t length = 0;
  bool nested = false;
  for (const Expr *operand : expr.operands) {
    items.push_back(evaluate(*operand, frame));
    length += std::max<size_t>(items.back().items().size(), 1);
    nested |= llvm::any_of(items.back().items(), std::mem_fn(&Object::isList));
  }
  if (llvm::any_of(items, std::mem_fn(&Object::failed)))
    return {};
  if (nested)
    return callAt(expr.loc, frame).error({"lists nest at most two deep"});
  if (length > kMaxListLength)
    return callAt(expr.loc, frame).error({"the list is too long; the limit is ", kMaxListLength});
  return Object(std::move(items));
}

Object Evaluator::evaluateName(const Expr &expr, Frame &frame) {
  if (auto found = frame.variables.find(expr.text);
      found != frame.variables.end() && !expr.dotted) {
    Object value = found->second;
    if (value.is<Tensor>() && value.tensor().slot)
      value = graph.slots[*value.tensor().slot];
    return frame.outer ? value : checkIntact(value, expr);
  }
  bool inSpec = !frame.outer && !expr.dotted;
  if (inSpec && (spec.defines.contains(expr.text) || spec.file.globals.contains(expr.text)))
    return evaluateGlobal(expr.text, expr.loc, frame.opensNames);
  if (std::optional<Object> builtin = builtinNamed(expr.text, expr.dotted))
    return *builtin;
  if (inSpec && (frame.opensNames || graph.findDim(expr.text)))
    return openDim(expr.text, expr.loc);
  return unknownName(expr, frame);
}

Object Evaluator::unknownName(const Expr &expr, Frame &frame) {
  if (diagnostics.hasErrorAt(expr.loc))
    return {};
  StringRef name = expr.text;
  SmallVector<StringRef> known = {"true", "false", "None", "pi",  "inf",
                                  "nan",  "f32",   "f16",  "bf16"};
  llvm::append_range(known, llvm::make_first_range(frame.variables));
  llvm::append_range(known, llvm::make_first_range(spec.file.globals));
  for (const Graph::OpenDim &dim : graph.dims)
    known.push_back(dim.name);
  std::string hint = suggest(name, known);
  if (name == "self")
    hint = "; a module's weights are the kernel's parameters, and its settings are consts";
  else if (name == "np" || name == "numpy" || name == "jnp" || name == "tf")
    hint = "; operators have PyTorch's names, and need no prefix";
  else if (llvm::is_contained(
               {"half", "float", "double", "float64", "f64", "long", "int16", "i16", "u32", "u64"},
               name))
    hint = "; the element types are f32, f16, bf16, bool, u8, i8, i32 and i64";
  else if (prelude().defs.contains(name) || spec.file.defs.contains(name))
    hint = ("; to apply the operator, write " + name + "(x) or x |> " + name).str();
  return callAt(expr.loc, frame).error({"unknown name '", name, "'", hint});
}

Object Evaluator::evaluateGlobal(StringRef name, SMLoc loc, bool opensNames) {
  if (auto [found, added] = globals.try_emplace(name); !added) {
    if (!found->second)
      diagnostics.error(loc, "the value of '" + name + "' depends on itself");
    return found->second.value_or(Object());
  }
  Frame frame;
  Object value;
  if (const Expr *defined = spec.defines.lookup(name)) {
    diagnostics.trail.push_back({loc, ("in the value that -D gives '" + name + "'").str()});
    value = evaluate(*defined, frame);
    diagnostics.trail.pop_back();
  } else if (Global global = spec.file.globals.lookup(name); global.isDim) {
    value = openDim(name, loc);
  } else {
    frame.opensNames = opensNames;
    value = evaluate(*global.value, frame);
  }
  globals[name] = value;
  return value;
}

Object Evaluator::openDim(StringRef name, SMLoc loc) {
  if (std::optional<Size> known = graph.findDim(name))
    return *known;
  int64_t usual = 0;
  // `...` cannot be fixed, so -D gives its usual size.
  const Expr *given = spec.defines.lookup(name);
  if (given || (given = spec.file.globals.lookup(name).value)) {
    Frame frame;
    Object value = evaluate(*given, frame);
    if (value.is<int64_t>() && value.integer() >= 1 && value.integer() <= kMaxElements)
      usual = value.integer();
    else if (Call call = callAt(given->loc, frame); !value.failed())
      call.error({"found ", call.describe(value), " as the usual size of '", name,
                  "', expected an integer of 1 to 2^48"});
  }
  Size size = graph.addDim(name, usual);
  return withinLimits(loc) ? size : Object();
}

std::optional<bool> Evaluator::evaluateCondition(const Object &value, SMLoc loc, Frame &frame) {
  if (value.isNumber() || value.isNone())
    return !value.isNone() && value.number() != 0;
  Call call = callAt(loc, frame);
  if (!value.failed())
    call.error(
        {"found ", call.describe(value), ", expected a condition that is known when compiling",
         value.isValue() ? "; for tensors and open sizes, use where, '&', '|' and '~'" : ""});
  return std::nullopt;
}

void Evaluator::assign(const Statement &statement, const Object &value, Frame &frame) {
  ArrayRef<Statement::Target> targets = statement.targets;
  SmallVector<Object> values(targets.size());
  if (!statement.unpacks)
    values[0] = value;
  else if (value.hasDots() && !frame.outer)
    callAt(statement.loc, frame).refuseDots("the length", value);
  else if (value.isList() && value.items().size() == targets.size())
    llvm::copy(value.items(), values.begin());
  else if (Call call = callAt(statement.loc, frame); !value.failed())
    call.error({"found ", call.describe(value), ", expected ", targets.size(),
                targets.size() == 1 ? " value in a list" : " values"});

  for (auto [target, item] : llvm::zip_equal(targets, values)) {
    observe(target.loc, item, frame);
    Object &variable = frame.variables[target.name];
    bool updates = frame.isKernel && variable.is<Tensor>() && variable.tensor().slot;
    if (item.is<Tensor>()) {
      Tensor tensor = item.tensor();
      // The variable keeps this value, whatever later happens to a `mut` parameter it came from.
      tensor.slot.reset();
      if (!frame.outer && !updates)
        tensor.name = target.name;
      if (!frame.outer || target.name.size() > 1)
        graph.rename(tensor, target.name, !frame.outer);
      item = tensor;
    }
    if (!updates) {
      variable = item;
    } else if (!item.failed()) {
      graph.label = target.name;
      store(callAt(target.loc, frame), *variable.tensor().slot, item);
    }
  }
}

void Evaluator::branch(const Statement &statement, const Object &condition, Frame &frame) {
  if (std::optional<bool> holds = evaluateCondition(condition, statement.value->loc, frame))
    return run(*holds ? statement.then : statement.otherwise, frame);
  failTargets(statement, frame);
  if (frame.outer)
    frame.result = Object();
}

void Evaluator::repeat(const Statement &statement, const Object &list, Frame &frame) {
  const Call call = callAt(statement.value->loc, frame);
  if (list.isList() && (frame.outer || !list.hasDots())) {
    for (const Object &item : list.items()) {
      graph.budget.spend(1);
      if (frame.result || !withinLimits(call.loc))
        return;
      assign(statement, item, frame);
      run(statement.then, frame);
    }
    return;
  }
  if (list.isList())
    call.refuseDots("the length", list);
  else if (!list.failed())
    call.error({"found ", call.describe(list), ", expected a list or a range(...)"});
  failTargets(statement, frame);
}

void Evaluator::run(ArrayRef<Statement> statements, Frame &frame) {
  llvm::SaveAndRestore deeper(depth, depth + 1);
  for (const Statement &statement : statements) {
    if (frame.result || diagnostics.isStopped())
      return;
    auto contents = [&] { return llvm::map_to_vector(graph.slots, std::mem_fn(&Tensor::value)); };
    bool discards = statement.kind == Statement::Evaluate && !frame.outer;
    auto before = discards ? contents() : SmallVector<mlir::Value>();
    Object value = statement.value ? evaluate(*statement.value, frame) : Object::none();
    // The user's code goes on after an error, to find more. An operator stops at its first.
    if (statement.kind == Statement::Return || (value.failed() && frame.outer)) {
      frame.result = value;
      frame.returnLoc = statement.loc;
      frame.resultNames = statement.targets;
      if (!statement.targets.empty() && !frame.isKernel && !frame.outer)
        diagnostics.error(statement.loc, "only a kernel's results can have names");
    } else if (statement.kind == Statement::Assign) {
      assign(statement, value, frame);
    } else if (statement.kind == Statement::If) {
      branch(statement, value, frame);
    } else if (statement.kind == Statement::For) {
      repeat(statement, value, frame);
    } else if (discards && !value.failed() && !value.isNone() && before == contents()) {
      diagnostics.error(statement.loc,
                        "this value is not used; give it a name, or write 'return' before it");
    }
  }
}

} // namespace fusec::frontend
