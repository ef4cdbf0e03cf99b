#include "Runtime/Shapes.h"

#include "Support/Failure.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace fusec {

/// The port's size for the caller's axis, with `...` counted as one axis.
static const Size &callerSize(const Port &port, size_t axis) {
  if (!port.channelsLast || axis == 0)
    return port.shape[axis];
  return axis == 1 ? port.shape.back() : port.shape[axis - 1];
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

Error CallSizes::mismatch(const Port &param, ArrayRef<int64_t> shape) const {
  SmallVector<std::string> axes;
  for (size_t axis = 0; axis < param.shape.size(); ++axis) {
    const Size &size = callerSize(param, axis);
    if (param.leading && axis == 0)
      axes.push_back(leading ? "... = " + formatShape(*leading) : "...");
    else if (size.kind == Size::Kind::Constant)
      axes.push_back(std::to_string(size.value));
    else if (size.kind != Size::Kind::Dim)
      axes.push_back("?");
    else if (isKnown(size.value))
      axes.push_back(formatv("{0} = {1}", signature->dims[size.value].name, values[size.value]));
    else
      axes.push_back(signature->dims[size.value].name);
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
  for (auto [axis, value] : enumerate(found))
    if (const Size &size = callerSize(param, axis);
        size.kind == Size::Kind::Dim && learnt[size.value] < 0)
      learnt[size.value] = value;
  for (auto [axis, value] : enumerate(found))
    if (callerSize(param, axis).evaluate(learnt) != value)
      return mismatch(param, shape);
  values = learnt;
  if (param.leading)
    leading = Extents(batch);
  return Error::success();
}

Error CallSizes::finish() {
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
