#include "Runtime/Shapes.h"

#include "Support/Failure.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace llvm;

namespace fusec {

/// The port's size for the caller's axis, with `...` counted as one axis.
static const Size &callerSize(const Port &port, size_t axis) {
  if (!port.channelsLast || axis == 0)
    return port.shape[axis];
  return axis == 1 ? port.shape.back() : port.shape[axis - 1];
}

/// The first dimension in `size` that `dims` does not know.
static std::optional<size_t> findUnknown(const Size &size, ArrayRef<int64_t> dims) {
  if (size.kind == Size::Kind::Dim && dims[size.value] < 0)
    return size.value;
  for (const Size &operand : size.operands)
    if (std::optional<size_t> dim = findUnknown(operand, dims))
      return dim;
  return std::nullopt;
}

/// Whether `size` can be `value`. If that leaves an unknown dimension one choice, `dims` learns it.
static bool solve(const Size &size, int64_t value, MutableArrayRef<int64_t> dims) {
  if (!findUnknown(size, dims))
    return size.evaluate(dims) == value;
  if (size.kind == Size::Kind::Dim) {
    dims[size.value] = value;
    return value >= 0;
  }
  const bool isFirstOpen = findUnknown(size.operands[0], dims).has_value();
  const Size &open = size.operands[isFirstOpen ? 0 : 1],
             &other = size.operands[isFirstOpen ? 1 : 0];
  if ((size.kind != Size::Kind::Add && size.kind != Size::Kind::Mul) || findUnknown(other, dims))
    return true;
  const std::optional<int64_t> known = other.evaluate(dims);
  if (!known || value == INT64_MIN)
    return false;
  if (size.kind == Size::Kind::Add) {
    const std::optional<int64_t> rest = checkedSub(value, *known);
    return rest && solve(open, *rest, dims);
  }
  return *known == 0 ? value == 0 : value % *known == 0 && solve(open, value / *known, dims);
}

Expected<int64_t> evaluateSize(const Size &size, ArrayRef<int64_t> dims) {
  if (std::optional<int64_t> value = size.evaluate(dims))
    return *value;
  return fail(Fault::Input, "the sizes are too large: a count overflows 64 bits");
}

CallSizes::CallSizes(const Signature &signature)
    : signature(&signature), values(signature.dims.size(), -1) {}

void CallSizes::set(size_t dim, int64_t size) {
  values[dim] = size;
  if (signature->dims[dim].leading)
    leading = Extents{size};
}

std::string CallSizes::spell(const Size &size) const {
  using enum Size::Kind;
  if (size.operands.empty())
    return size.kind == Dim ? signature->dims[size.value].name : itostr(size.value);
  const Size &left = size.operands[0], &right = size.operands[1];
  auto operand = [&](const Size &part) {
    return size.kind == Add || part.operands.empty() ? spell(part) : "(" + spell(part) + ")";
  };
  if (size.kind == CeilDiv)
    return "ceil(" + operand(left) + " / " + operand(right) + ")";
  if (size.kind == Add && right.kind == Constant && right.value < 0)
    return spell(left) + " - " + spell(right).substr(1);
  const char *sign = size.kind == Add   ? " + "
                     : size.kind == Mul ? " * "
                     : size.kind == Mod ? " % "
                                        : " // ";
  return operand(left) + sign + operand(right);
}

Error CallSizes::mismatch(const Port &param, ArrayRef<int64_t> shape) const {
  SmallVector<std::string> axes;
  for (size_t axis = 0; axis < param.shape.size(); ++axis) {
    const Size &size = callerSize(param, axis);
    if (param.leading && axis == 0)
      axes.push_back(leading ? "... = " + formatShape(*leading) : "...");
    else if (size.kind == Size::Kind::Constant || findUnknown(size, values))
      axes.push_back(spell(size));
    else
      axes.push_back(formatv("{0} = {1}", spell(size), size.evaluate(values).value_or(INT64_MAX)));
  }
  return fail(Fault::Input, "'{0}' has shape {1}; expected [{2}]", param.name, formatShape(shape),
              join(axes, ", "));
}

Error CallSizes::bind(const Port &param, ArrayRef<int64_t> shape) {
  size_t named = param.shape.size() - param.leading;
  if (param.leading ? shape.size() < named : shape.size() != named)
    return mismatch(param, shape);
  if (any_of(shape, [](int64_t size) { return size < 0; }))
    return fail(Fault::Input, "'{0}' has a negative size: {1}", param.name, formatShape(shape));

  Extents found(shape.take_back(named));
  ArrayRef<int64_t> batch = shape.drop_back(named);
  if (param.leading) {
    std::optional<int64_t> product = checkedProduct(batch);
    if (!product || (leading && batch != ArrayRef(*leading)))
      return mismatch(param, shape);
    found.insert(found.begin(), *product);
  }
  Extents learnt = values;
  bool isChecked = true;
  for (auto [axis, value] : enumerate(found)) {
    if (!solve(callerSize(param, axis), value, learnt))
      return mismatch(param, shape);
    isChecked &= !findUnknown(callerSize(param, axis), learnt);
  }
  values = learnt;
  if (!isChecked)
    unchecked.emplace_back(&param, Extents(shape));
  if (param.leading)
    leading = Extents(batch);
  return Error::success();
}

Error CallSizes::checkTheRest() {
  for (Extents before; !unchecked.empty() && before != values;) {
    before = values;
    for (const auto &[param, shape] : std::exchange(unchecked, {}))
      if (Error error = bind(*param, shape))
        return error;
  }
  for (const auto &[param, shape] : unchecked)
    for (const Size &size : param->shape)
      if (std::optional<size_t> dim = findUnknown(size, values))
        return fail(
            Fault::Input,
            "'{0}' has shape {1}, but the size {2} does not tell what {3} is; give {3} a value",
            param->name, formatShape(shape), spell(size), signature->dims[*dim].name);
  return Error::success();
}

Error CallSizes::finish() {
  if (Error error = checkTheRest())
    return error;
  for (size_t dim = 0; dim < values.size(); ++dim)
    if (!isKnown(dim))
      set(dim, signature->dims[dim].usual);

  auto refuse = [&](const Twine &reason) {
    SmallVector<std::string> sizes;
    for (auto [dim, value] : zip_equal(signature->dims, values))
      sizes.push_back(formatv("{0} = {1}", dim.name, value));
    return fail(Fault::Input, "{0} cannot run{1}{2}: {3}", signature->name,
                sizes.empty() ? "" : " with ", join(sizes, ", "), reason.str());
  };
  for (const Requirement &requirement : signature->requirements) {
    std::optional<int64_t> margin = requirement.size.evaluate(values);
    if (!margin || *margin < 0)
      return refuse(margin ? StringRef(requirement.message) : "a count overflows 64 bits");
  }
  for (const Port &port : concat<const Port>(signature->params, signature->results)) {
    Extents shape;
    for (const Size &size : port.shape)
      shape.push_back(size.evaluate(values).value_or(INT64_MAX));
    if (any_of(shape, [](int64_t size) { return size < 0; }))
      return refuse("'" + Twine(port.name) + "' would have a negative size");
    if (is_contained(shape, INT64_MAX) || !checkedProduct(shape, bytesOf(port.element)))
      return refuse("'" + Twine(port.name) + "' would be too large");
  }
  return Error::success();
}

Extents CallSizes::memoryShape(const Port &port) const {
  Extents shape;
  for (const Size &size : port.shape)
    shape.push_back(*size.evaluate(values));
  return shape;
}

Extents CallSizes::callerShape(const Port &port) const {
  Extents shape;
  for (size_t axis = 0; axis < port.shape.size(); ++axis) {
    if (axis == 0 && port.leading && leading)
      shape = *leading;
    else
      shape.push_back(*callerSize(port, axis).evaluate(values));
  }
  return shape;
}

Extents CallSizes::callerStrides(const Port &port) const {
  Extents shape = callerShape(port);
  if (!port.channelsLast)
    return rowMajorStrides(shape);
  size_t channels = shape.size() - (port.shape.size() - 1);
  std::rotate(shape.begin() + channels, shape.begin() + channels + 1, shape.end());
  Extents strides = rowMajorStrides(shape);
  std::rotate(strides.begin() + channels, strides.end() - 1, strides.end());
  return strides;
}

int64_t CallSizes::bytes(const Port &port) const {
  return *checkedProduct(memoryShape(port), bytesOf(port.element));
}

} // namespace fusec
