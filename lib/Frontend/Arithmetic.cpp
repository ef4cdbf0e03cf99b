// Scalar functions and infix operators, on numbers, open sizes, lists and tensors.

#include "Frontend/Jumps.h"
#include "Frontend/Limits.h"
#include "Frontend/Primitives.h"
#include "Fuse/Fuse.h"
#include "Scalar/Integers.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"

namespace fusec::frontend {
namespace {

bool givesTruth(StringRef function) { return findScalarFunction(function)->gives == Gives::Truth; }

bool isShift(StringRef function) { return function.ends_with("_shift"); }

bool divides(StringRef function) {
  return llvm::is_contained({"floor_divide", "trunc_divide", "remainder", "fmod"}, function);
}

bool isBool(const Object &value) { return promote(value) == DType::Bool; }

/// Whether a result that wraps around in 64 bits is Python's too.
bool fitsInt64(StringRef function, Arguments operands, double real) {
  const int64_t a = operands.front().integer(), b = operands.back().integer();
  if (function == "add")
    return llvm::checkedAdd(a, b).has_value();
  if (function == "sub")
    return llvm::checkedSub(a, b).has_value();
  if (function == "mul")
    return llvm::checkedMul(a, b).has_value();
  if (function == "bitwise_left_shift")
    return a == 0 || (b < 64 && llvm::isIntN(64 - b, a));
  return !findIntegerFunction(function)->overflows || (real >= -0x1p63 && real < 0x1p63);
}

Object foldNumbers(const Call &call, StringRef function, Arguments operands) {
  auto numbers = llvm::map_to_vector(operands, [](const Object &item) { return item.number(); });
  const double real = findScalarFunction(function)->evaluate(numbers.data());
  const IntegerFunction *exact = findIntegerFunction(function);
  if (!exact || !llvm::all_of(operands, std::mem_fn(&Object::isInteger)) ||
      (function == "pow" && numbers[1] < 0))
    return givesTruth(function) ? Object(real != 0) : real;
  if (divides(function) && numbers[1] == 0)
    return call.error({"division by zero"});
  if (isShift(function) && numbers[1] < 0)
    return call.error({"found the count ", operands[1], ", expected at least 0"});
  if (!fitsInt64(function, operands, real))
    return call.error({"the integer result is too large; for a real number, write 2.0 for 2"});
  const int64_t result =
      exact->evaluate(llvm::map_to_vector(operands, std::mem_fn(&Object::integer)).data());
  return givesTruth(function) ? Object(result != 0) : result;
}

/// Nothing if the result is no size.
std::optional<Object> foldSizes(const Call &call, StringRef function, Arguments operands) {
  Size a = call.graph.sizeOf(operands.front()), b = call.graph.sizeOf(operands.back());
  if (function == "add")
    return Object(a + b);
  if (function == "sub")
    return Object(a - b);
  if (function == "mul")
    return Object(a * b);
  if (function == "neg")
    return Object(-a);
  if (function == "pow" && b == 2)
    return Object(a * a);
  if (function == "floor_divide" || function == "remainder") {
    if (!call.require(b - 1, {"an open size can be divided only by a positive one, not by ", b}))
      return Object();
    return Object(function == "remainder" ? a % b : a.floorDiv(b));
  }
  // A comparison that comes out the same for every size is known.
  if (givesTruth(function) && operands.size() == 2 && !function.starts_with("logical_")) {
    fuse::Interval range = fuse::rangeOf(fuse::simplify(a - b), {});
    auto compare = [&](int64_t difference) {
      return foldNumbers(call, function, {std::clamp(difference, range.low, range.high), 0});
    };
    if (compare(-1) == compare(0) && compare(0) == compare(1))
      return compare(0);
  }
  return std::nullopt;
}

/// For a function that gives no truth value.
DType resultType(StringRef function, Arguments operands) {
  DType dtype = promote(function == "where" ? operands.drop_front() : operands);
  const IntegerFunction *exact = findIntegerFunction(function);
  if (isIntegral(dtype) &&
      (!exact || (function == "pow" && operands[1].isNumber() && operands[1].number() < 0)))
    dtype = dtype == DType::WeakInt ? DType::Weak : DType::F32;
  // Truth values count as 0 and 1 wherever the result may be neither.
  if (dtype == DType::Bool && function != "mul" &&
      (exact->overflows || divides(function) || isShift(function)))
    dtype = DType::I64;
  const bool hasAxes = llvm::any_of(
      operands, [](const Object &item) { return item.is<Tensor>() && item.tensor().rank() > 0; });
  if (!hasAxes)
    return dtype;
  return dtype == DType::Weak ? DType::F32 : dtype == DType::WeakInt ? DType::I64 : dtype;
}

/// A function of real numbers that PyTorch also has for integers. Nothing for any other.
std::optional<Object> applyToIntegers(const Call &call, StringRef function, const Object &x) {
  if (llvm::is_contained({"floor", "ceil", "trunc", "round"}, function))
    return x;
  if (function == "relu")
    return applyFunction(call, "maximum", {x, false});
  if (function == "relu6")
    return applyFunction(call, "minimum", {applyFunction(call, "maximum", {x, false}), 6});
  return std::nullopt;
}

/// `&`, `|`, `^` and `~` are logical on truth values, which masks of real numbers also hold.
Object applyToBits(const Call &call, StringRef function, Arguments operands) {
  const bool areMasks = llvm::all_of(operands, [](const Object &item) {
    return isBool(item) || (item.is<Tensor>() && !isIntegral(item.tensor().dtype));
  });
  if (areMasks && !isShift(function))
    return applyFunction(
        call, findScalarFunction(("logical" + function.drop_front(strlen("bitwise"))).str())->name,
        operands);
  const Object *real =
      llvm::find_if(operands, [](const Object &item) { return !isIntegral(promote(item)); });
  return call.error({"found ", call.describe(*real), ", expected integers or truth values",
                     function == "bitwise_xor" ? "; a power is written '**'" : ""});
}

/// As in PyTorch, the common exponents need no logarithm.
Tensor power(Graph &graph, const Object &base, double exponent, DType dtype) {
  constexpr std::pair<double, llvm::StringLiteral> kFunctions[] = {
      {2, "square"}, {0.5, "sqrt"}, {-0.5, "rsqrt"}, {-1, "reciprocal"}};
  for (auto [common, function] : kFunctions)
    if (exponent == common)
      return graph.map(function, base, dtype);
  if (exponent == 3)
    return graph.map("mul", {power(graph, base, 2, dtype), base}, dtype);
  if (exponent == 4 || exponent == -2)
    return power(graph, power(graph, base, 2, dtype), exponent / 2, dtype);
  return graph.map("pow", {base, exponent}, dtype);
}

Object joinLists(const Call &call, ArrayRef<Object> first, ArrayRef<Object> second, int64_t times) {
  times = first.empty() ? 0 : std::clamp<int64_t>(times, 0, kMaxListLength + 1);
  if (first.size() * times + second.size() > kMaxListLength)
    return call.error({"the list is too long; the limit is ", kMaxListLength});
  std::vector<Object> items;
  for (int64_t i = 0; i < times; ++i)
    llvm::append_range(items, first);
  llvm::append_range(items, second);
  return Object(std::move(items));
}

} // namespace

Object applyFunction(const Call &call, StringRef function, Arguments operands) {
  for (const Object &operand : operands)
    if (!operand.isValue())
      return call.error({"found ", call.describe(operand), ", expected a tensor or a number"});
  if (function.starts_with("bitwise_") &&
      (!isIntegral(promote(operands)) || (llvm::all_of(operands, isBool) && !isShift(function))))
    return applyToBits(call, function, operands);
  if (llvm::all_of(operands, std::mem_fn(&Object::isNumber)))
    return foldNumbers(call, function, operands);
  if (llvm::all_of(operands, std::mem_fn(&Object::isSize))) {
    for (const Object &operand : operands)
      call.graph.budget.checkSize(call.graph.sizeOf(operand));
    if (call.graph.budget.isExceeded())
      return {};
    if (std::optional<Object> size = foldSizes(call, function, operands))
      return *size;
  }
  if (function == "add" && llvm::all_of(operands, isBool))
    return call.error(
        {"both operands are bool, whose sum is their 'or' in PyTorch; write a | b for "
         "that, or a.float() + b to count"});
  if (isIntegral(promote(operands)))
    if (std::optional<Object> result = applyToIntegers(call, function, operands.front()))
      return *result;
  SmallVector<Object, 3> aligned;
  for (Object operand : operands) {
    for (const Object &earlier : aligned) {
      if (!earlier.is<Tensor>() || !operand.is<Tensor>())
        continue;
      operand = call.conform(operand.tensor(), earlier.tensor());
      if (!call.broadcasts(earlier.tensor(), operand.tensor()))
        return {};
    }
    aligned.push_back(operand);
  }
  const DType dtype = givesTruth(function) ? DType::Bool : resultType(function, operands);
  if (dtype == DType::I32 && !call.canPromote(operands.drop_front(function == "where")))
    return {};
  if (function == "pow" && operands[1].isNumber())
    return power(call.graph, operands[0], operands[1].number(), dtype);
  return call.graph.map(function,
                        convertForJump(call.graph, *findScalarFunction(function), aligned), dtype);
}

Object applyInfix(const Call &call, StringRef sign, const Object &left, const Object &right) {
  bool arithmetic = left.isValue() && right.isValue();
  if (sign == "is" || (sign == "==" && !arithmetic))
    return left == right;
  if (sign == "is not" || (sign == "!=" && !arithmetic))
    return left != right;
  if (sign == "+" && left.isList() && right.isList())
    return joinLists(call, left.items(), right.items(), 1);
  if (sign == "*" && left.isList() && right.isInteger())
    return joinLists(call, left.items(), {}, right.integer());
  if (sign == "*" && left.isInteger() && right.isList())
    return joinLists(call, right.items(), {}, left.integer());
  StringRef function = llvm::StringSwitch<StringRef>(sign)
                           .Case("+", "add")
                           .Case("-", "sub")
                           .Case("*", "mul")
                           .Case("/", "div")
                           .Case("//", "floor_divide")
                           .Case("%", "remainder")
                           .Case("**", "pow")
                           .Case("<", "lt")
                           .Case("<=", "le")
                           .Case(">", "gt")
                           .Case(">=", "ge")
                           .Case("==", "eq")
                           .Case("!=", "ne")
                           .Case("&", "bitwise_and")
                           .Case("|", "bitwise_or")
                           .Case("^", "bitwise_xor")
                           .Case("<<", "bitwise_left_shift")
                           .Case(">>", "bitwise_right_shift");
  if (call.graph.label == sign)
    call.graph.label = function;
  return applyFunction(call, function, {left, right});
}

} // namespace fusec::frontend
