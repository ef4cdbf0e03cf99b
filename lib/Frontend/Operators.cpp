// The part of the evaluator that applies operators and defs.

#include "Frontend/Evaluator.h"
#include "Frontend/Limits.h"
#include "Frontend/Prelude.h"
#include "Fuse/Fuse.h"

namespace fusec::frontend {
namespace {

/// Whether an operand is a tensor of `rank` that was marked `channels_last`.
bool anyChannelsLast(ArrayRef<Object> operands, int64_t rank) {
  return llvm::any_of(operands, [&](const Object &operand) {
    return llvm::any_of(operand.items(), [&](const Object &item) {
      return item.is<Tensor>() && item.tensor().channelsLast == true &&
             item.tensor().rank() == rank;
    });
  });
}

/// `loc` and, inside a def, the kernel's call that led there.
mlir::Location positionOf(SMLoc loc, Diagnostics &diagnostics, mlir::MLIRContext *context) {
  auto convert = [&](SMLoc place) -> mlir::Location {
    if (!diagnostics.contains(place))
      return mlir::UnknownLoc::get(context);
    const auto [line, byte] = diagnostics.placeOf(place);
    return mlir::FileLineColLoc::get(context, "spec", line + 1, byte + 1);
  };
  if (diagnostics.trail.empty())
    return convert(loc);
  return mlir::CallSiteLoc::get(convert(loc), convert(diagnostics.trail.front().loc));
}

const Function &operatorNamed(StringRef name) { return prelude().defs.find(name)->second; }

/// Whether the call passes true for a parameter `inplace`.
bool worksInPlace(const Function &function, ArrayRef<Argument> arguments) {
  for (auto [position, argument] : llvm::enumerate(arguments)) {
    const bool positional = argument.keyword.empty() && position < function.parameters.size();
    if ((positional ? function.parameters[position].name : argument.keyword) == "inplace")
      return argument.value == true;
  }
  return false;
}

} // namespace

mlir::Value Evaluator::memoryOf(const Tensor &tensor) const {
  mlir::Value value = tensor.value;
  for (fuse::ViewOp view;
       (view = value.getDefiningOp<fuse::ViewOp>()) && !view.getFill() && !clones.contains(value);)
    value = view.getSource();
  return value;
}

void Evaluator::overwrite(const Object &input, const Object &result, SMLoc loc) {
  if (input.is<Tensor>() && result.is<Tensor>() && input != result)
    overwritten[memoryOf(input.tensor())] = loc;
}

Object Evaluator::checkIntact(const Object &value, const Expr &name) {
  if (overwritten.empty())
    return value;
  for (const Object &item : value.items()) {
    const SMLoc loc = item.is<Tensor>() ? overwritten.lookup(memoryOf(item.tensor())) : SMLoc();
    if (!loc.isValid())
      continue;
    diagnostics.error(name.loc,
                      "in PyTorch, '" + name.text +
                          "' may have been overwritten by now; leave out inplace=true or work on "
                          "a clone, and name the value that is meant",
                      {{loc, "this works in place"}});
    return {};
  }
  return value;
}

Object Evaluator::operate(const Expr &expr, StringRef label, ArrayRef<Object> operands,
                          Frame &frame, llvm::function_ref<Object(const Call &)> body) {
  if (llvm::any_of(operands, std::mem_fn(&Object::failed)))
    return {};
  Call call = callAt(expr.loc, frame, expr.kind == Expr::Subscript ? "" : expr.text);
  if (!frame.outer) {
    graph.label = label;
    graph.position = positionOf(expr.loc, diagnostics, graph.context());
  }
  Object result = body(call);
  if (!withinLimits(call.loc))
    return {};
  if (frame.outer && label != "clone")
    return result;

  std::vector<Object> items(result.items().begin(), result.items().end());
  for (Object &item : items) {
    // Taking a tensor from a list makes nothing new.
    if (!item.is<Tensor>() || (expr.kind == Expr::Subscript && operands[0].isList()))
      continue;
    Tensor tensor = item.tensor();
    if (tensor.rank() > static_cast<int64_t>(kMaxRank))
      return call.error({"a tensor would have ", tensor.rank(), " axes; the limit is ", kMaxRank});
    if (label == "clone" || (mayDifferentiate && isNewInPyTorch(label, tensor, operands)))
      tensor = aliasOf(graph, tensor);
    if (label == "clone")
      clones.insert(tensor.value);
    graph.settle(tensor);
    tensor.origin = expr.loc;
    tensor.name = "";
    tensor.slot.reset();
    if (!tensor.channelsLast && anyChannelsLast(operands, tensor.rank()))
      tensor.channelsLast = true;
    item = tensor;
  }
  return result.isList() ? Object(std::move(items)) : items[0];
}

Object Evaluator::evaluateUnary(const Expr &expr, Frame &frame) {
  Object operand = evaluate(*expr.operands[0], frame);
  if (expr.text == "not") {
    std::optional<bool> holds = evaluateCondition(operand, expr.loc, frame);
    return holds ? Object(!*holds) : Object();
  }
  if (expr.text == "+" && operand.isValue())
    return operand;
  StringRef function = expr.text == "~" ? "bitwise_not" : "neg";
  return operate(expr, function, operand, frame,
                 [&](const Call &call) { return applyFunction(call, function, operand); });
}

Object Evaluator::evaluateBinary(const Expr &expr, const Object &left, Frame &frame) {
  if (expr.text == "and" || expr.text == "or") {
    std::optional<bool> holds = evaluateCondition(left, expr.loc, frame);
    if (!holds)
      return {};
    return *holds == (expr.text == "or") ? left : evaluate(*expr.operands[0], frame);
  }
  Object right = evaluate(*expr.operands[0], frame);
  if (expr.text == "@")
    return callOperator(expr, operatorNamed("matmul"), {{left, expr.loc}, {right, expr.loc}},
                        frame);
  return operate(expr, expr.text, {left, right}, frame,
                 [&](const Call &call) { return applyInfix(call, expr.text, left, right); });
}

Object Evaluator::evaluateAttribute(const Expr &expr, const Object &subject, Frame &frame) {
  Call call = callAt(expr.loc, frame);
  if (subject.failed())
    return {};
  if (const ArrayRef<Object> pair = subject.items();
      pair.size() == 2 && pair[0].is<Tensor>() && pair[0].tensor().paired &&
      (expr.text == "values" || expr.text == "indices"))
    return pair[expr.text == "indices"];
  if (!subject.is<Tensor>())
    return call.error(
        {"found ", call.describe(subject), " before '.", expr.text, "', expected a tensor"});
  const Tensor &tensor = subject.tensor();
  if (expr.text == "shape")
    return graph.sizesOf(tensor);
  // The prelude counts `...` as one axis, and checks where that matters.
  if (expr.text == "ndim")
    return graph.isLeading(tensor) && !frame.outer ? call.refuseDots("the rank", tensor)
                                                   : tensor.rank();
  if (expr.text == "dtype")
    return tensor.dtype;
  if (expr.text == "device")
    return "cuda";
  if (expr.text == "T" || expr.text == "mT")
    return callOperator(expr, operatorNamed(expr.text == "T" ? "t" : "_mT"), {{subject, expr.loc}},
                        frame);
  if (prelude().defs.contains(expr.text))
    return call.error({"'", expr.text, "' is an operator; write .", expr.text, "()"});
  return call.error(
      {"a tensor has no attribute '", expr.text, "'; it has shape, ndim, dtype, device, T and mT"});
}

Object Evaluator::evaluateSubscript(const Expr &expr, const Object &subject, Frame &frame) {
  SmallVector<Subscript, 1> subscripts;
  SmallVector<Object, 2> operands = {subject};
  std::optional<Object> assigned;
  for (const Expr *item : expr.operands) {
    if (item->kind == Expr::Keyword) {
      operands.push_back(assigned.emplace(evaluate(*item->operands[0], frame)));
      continue;
    }
    Subscript &subscript = subscripts.emplace_back();
    if (item->kind == Expr::Ellipsis) {
      subscript.kind = Subscript::Ellipsis;
      continue;
    }
    subscript.kind = item->kind == Expr::Slice ? Subscript::Slice : Subscript::Index;
    ArrayRef<const Expr *> parts =
        item->kind == Expr::Slice ? ArrayRef(item->operands) : ArrayRef(item);
    Object *fields[] = {&subscript.start, &subscript.stop, &subscript.step};
    for (auto [part, field] : llvm::zip(parts, fields))
      if (part)
        operands.push_back(*field = evaluate(*part, frame));
  }
  Object result =
      operate(expr, assigned ? "assign" : "slice", operands, frame, [&](const Call &call) {
        if (!frame.outer && subject.hasDots() && !staysAfterDots(subject, subscripts))
          return call.refuseDots("this part", subject);
        if (assigned && subject.is<Tensor>() && !(frame.isKernel && subject.tensor().slot))
          for (const Tensor &parameter : graph.slots)
            if (memoryOf(parameter) == memoryOf(subject.tensor()))
              return call.error(
                  {"in PyTorch, this may write to a mut parameter; assign to that by its "
                   "own name, in the kernel"});
        return applySubscripts(call, subject, subscripts, assigned ? &*assigned : nullptr);
      });
  if (assigned)
    overwrite(subject, result, expr.loc);
  return result;
}

Object Evaluator::evaluateCall(const Expr &expr, const Object &subject, Frame &frame) {
  SmallVector<Argument, 0> arguments;
  if (expr.subject)
    arguments.push_back({subject, expr.loc});
  for (const Expr *operand : expr.operands) {
    bool isKeyword = operand->kind == Expr::Keyword;
    Object value = evaluate(isKeyword ? *operand->operands[0] : *operand, frame);
    arguments.push_back(
        {value, callAt(operand->loc, frame).loc, isKeyword ? operand->text : StringRef()});
  }
  // After an unknown prefix, as in `self.conv(x)`, the rest is no mistake of its own.
  if (expr.method && subject.failed() && expr.subject->kind == Expr::Name)
    return {};
  // The one method of PyTorch whose receiver is not the function's first argument.
  if (expr.method && expr.text == "where" && arguments.size() > 1) {
    if (arguments[1].keyword.empty())
      std::swap(arguments[0], arguments[1]);
    else
      arguments[0].keyword = "input";
  }
  const auto &operators = prelude().defs;
  // `x.unfold` is another operator than `F.unfold`.
  const auto *known =
      operators.find(expr.method && expr.text == "unfold" ? "unfold_copy" : expr.text);
  bool isOperator = known != operators.end() && (frame.outer || !expr.text.starts_with("_"));
  // The spec's defs come first, so that a new operator never changes what a spec means.
  const auto *own = spec.file.defs.find(expr.text);
  if (own != spec.file.defs.end() && !frame.outer && !(expr.dotted && isOperator))
    return callDef(expr, own->second, arguments);
  if (isOperator)
    return callOperator(expr, known->second, arguments, frame);
  Call call = callAt(expr.loc, frame);
  if (spec.file.kernels.contains(expr.text))
    return call.error({"the kernel '", expr.text, "' cannot be called; move its body into a def"});
  // Once is enough for a def that is expanded many times.
  if (diagnostics.hasErrorAt(call.loc))
    return {};
  return call.error(
      {"unknown operator '", expr.text, "'",
       hintForUnknownOperator(expr.text, llvm::to_vector(llvm::make_first_range(spec.file.defs)))});
}

Object Evaluator::callDef(const Expr &expr, const Function &function,
                          ArrayRef<Argument> arguments) {
  Call call{graph, diagnostics, expr.loc, function.name};
  if (llvm::is_contained(activeDefs, &function))
    return call.error({"a def cannot call itself, directly or through others",
                       prelude().defs.contains(function.name)
                           ? ("; for the operator of this name, write F." + function.name).str()
                           : ""});
  activeDefs.push_back(&function);
  Frame inner;
  Object result = invoke(call, function, arguments, inner);
  activeDefs.pop_back();
  return result;
}

Object Evaluator::callOperator(const Expr &expr, const Function &function,
                               ArrayRef<Argument> arguments, Frame &frame) {
  auto operands = llvm::map_to_vector<0>(arguments, std::mem_fn(&Argument::value));
  if (llvm::any_of(operands, std::mem_fn(&Object::failed))) {
    // A wrong keyword is a mistake of its own.
    if (!frame.outer)
      bind(callAt(expr.loc, frame, expr.text), function, arguments);
    return {};
  }
  return operate(expr, function.name.ltrim('_'), operands, frame, [&](const Call &call) {
    auto inner = std::make_unique<Frame>();
    inner->outer = &call;
    Object result = invoke(call, function, arguments, *inner);
    if (!frame.outer && worksInPlace(function, arguments))
      overwrite(operands.front(), result, call.loc);
    return result;
  });
}

Object Evaluator::invoke(const Call &call, const Function &function, ArrayRef<Argument> arguments,
                         Frame &inner) {
  auto bound = bind(call, function, arguments);
  if (!bound)
    return {};
  std::vector<Object> values;
  for (auto [parameter, value] : llvm::zip_equal(function.parameters, *bound))
    values.push_back(value ? *value : evaluate(*parameter.fallback, inner));
  if (diagnostics.isStopped())
    return {};
  if (function.native)
    return applyNative(call, function.name, values);
  for (auto [parameter, value] : llvm::zip_equal(function.parameters, values))
    observe(parameter.loc, inner.variables[parameter.name] = value, inner);
  if (!inner.outer)
    diagnostics.trail.push_back({call.loc, ("in this call of '" + function.name + "'").str()});
  unsigned errors = diagnostics.attempts();
  run(function.body, inner);
  if (!inner.outer)
    diagnostics.trail.pop_back();
  return inner.result.value_or(errors == diagnostics.attempts() ? Object::none() : Object());
}

} // namespace fusec::frontend
