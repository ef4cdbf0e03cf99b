#include "Frontend/Object.h"

#include "llvm/ADT/StringSwitch.h"

#include <numbers>

namespace fusec::frontend {

Object::Object(Size size) {
  size = fuse::simplify(size);
  if (std::optional<int64_t> known = fuse::asConstant(size))
    content = *known;
  else
    content = size;
}

Object Object::dottedShape(ArrayRef<Size> shape) {
  std::vector<Object> sizes(shape.begin(), shape.end());
  sizes.front().dots = true;
  return Object(std::move(sizes));
}

bool Object::operator==(const Object &other) const {
  if (isInteger() && other.isInteger())
    return integer() == other.integer();
  if (isNumber() && other.isNumber())
    return number() == other.number();
  if (content.index() != other.content.index())
    return false;
  if (isList())
    return items() == other.items();
  if (is<Size>())
    return get<Size>() == other.get<Size>();
  if (is<StringRef>())
    return get<StringRef>() == other.get<StringRef>();
  if (is<DType>())
    return get<DType>() == other.get<DType>();
  return isNone() || (is<Tensor>() && tensor().value == other.tensor().value);
}

DType promote(ArrayRef<Object> operands) {
  for (bool needsAxes : {true, false}) {
    DType joined = DType::Weak;
    for (const Object &operand : operands) {
      if (!operand.is<Tensor>() || (needsAxes && operand.tensor().rank() == 0))
        continue;
      if (DType dtype = operand.tensor().dtype; dtype != DType::Weak && dtype != joined)
        joined = joined == DType::Weak ? dtype : DType::F32;
    }
    if (joined != DType::Weak)
      return joined;
  }
  return DType::Weak;
}

std::optional<Object> builtinNamed(StringRef name, bool dotted) {
  using Limits = std::numeric_limits<double>;
  auto ifDotted = [&](const Object &value) { return dotted ? std::optional(value) : std::nullopt; };
  return llvm::StringSwitch<std::optional<Object>>(name)
      .Cases({"true", "True"}, Object(true))
      .Cases({"false", "False"}, Object(false))
      .Case("None", Object::none())
      .Case("pi", Object(std::numbers::pi))
      .Case("inf", Object(Limits::infinity()))
      .Case("nan", Object(Limits::quiet_NaN()))
      .Cases({"f32", "float32"}, Object(DType::F32))
      .Cases({"f16", "float16"}, Object(DType::F16))
      .Cases({"bf16", "bfloat16"}, Object(DType::BF16))
      .Case("float", ifDotted(DType::F32))
      .Case("half", ifDotted(DType::F16))
      .Case("e", ifDotted(std::numbers::e))
      .Cases({"contiguous_format", "preserve_format"}, ifDotted(name))
      .Cases({"channels_last", "channels_last_3d"}, ifDotted("channels_last"))
      .Default(std::nullopt);
}

} // namespace fusec::frontend
