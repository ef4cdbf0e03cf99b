#include "Jit/TensorView.h"

#include "Plan/Elements.h"
#include "Support/Failure.h"

#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/Format.h"

#include <bit>

using namespace llvm;

namespace fusec {

constexpr DLDataType kFloat64 = {kDLFloat, 64, 1};

static bool isSame(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

static std::string describe(DLDataType type) {
  constexpr StringLiteral kNames[] = {"int", "uint", "f", "handle", "bf", "complex", "bool"};
  if (type.code >= std::size(kNames))
    return formatv("{0} bits of DLPack code {1}", int{type.bits}, int{type.code});
  std::string name =
      type.code == kDLBool ? "bool" : formatv("{0}{1}", kNames[type.code], int{type.bits}).str();
  return type.lanes == 1 ? name : name + "x" + std::to_string(type.lanes);
}

DLDataType toDLPack(ElementType element) {
  // In the order of `ElementKind`.
  constexpr uint8_t kCodes[] = {kDLFloat, kDLBfloat, kDLInt, kDLUInt, kDLBool};
  return {kCodes[to_underlying(infoOf(element).kind)], static_cast<uint8_t>(8 * bytesOf(element)),
          1};
}

static std::optional<ElementType> integerTypeOf(DLDataType type) {
  for (size_t row = 0; row < std::size(kElementTypes); ++row)
    if (auto element = static_cast<ElementType>(row);
        isInteger(element) && isSame(type, toDLPack(element)))
      return element;
  return std::nullopt;
}

static bool isNumber(DLDataType type) {
  return isSame(type, toDLPack(ElementType::F32)) || isSame(type, kFloat64) || integerTypeOf(type);
}

Error checkKind(StringRef name, ElementType element, bool byValue, const DLTensor &tensor,
                const Placement &placement) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape))
    return fail(Fault::Input, "'{0}' has {1} axes and no shape", name, tensor.ndim);
  if (byValue ? !isNumber(tensor.dtype) : !isSame(tensor.dtype, toDLPack(element)))
    return fail(Fault::Input, "'{0}' has the element type {1}; expected {2}", name,
                describe(tensor.dtype),
                byValue ? "f32 or f64, or an integer type" : spell(element));
  return (byValue ? Placement() : placement).checkReach(name, tensor.device);
}

Slot::Slot(const Port &port, const CallSizes &sizes, bool written)
    : port(&port), written(written), bytes(sizes.bytes(port)), shape(sizes.callerShape(port)),
      strides(sizes.callerStrides(port)), rowMajor(rowMajorStrides(shape)) {}

/// CuPy divides a stride's bytes by the element's as unsigned numbers, so a negative stride arrives
/// modulo 2^64 bytes.
static int64_t signedStride(int64_t stride, int64_t elementBytes) {
  const std::optional<uint64_t> bytes = checkedMulUnsigned<uint64_t>(stride, elementBytes);
  return bytes && *bytes > INT64_MAX ? static_cast<int64_t>(*bytes) / elementBytes : stride;
}

Expected<TensorView> TensorView::create(const Slot &slot, const DLTensor &tensor,
                                        const Placement &placement) {
  const Port &port = *slot.port;
  if (Error error = checkKind(port.name, port.element, port.byValue, tensor, placement))
    return error;
  if (shapeOf(tensor) != ArrayRef(slot.shape))
    return fail(Fault::Input, "'{0}' has shape {1}; the plan is for {2}", port.name,
                formatShape(shapeOf(tensor)), formatShape(slot.shape));
  TensorView view{&slot, reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset,
                  tensor.strides ? Extents(tensor.strides, tensor.strides + tensor.ndim)
                                 : slot.rowMajor};
  view.type = tensor.dtype;
  view.missing = !tensor.data && slot.bytes > 0;
  if (slot.bytes == 0 || port.byValue)
    return view;

  int64_t element = bytesOf(port.element), low = 0, high = element;
  view.direct = view.address % element == 0;
  if (view.strides == slot.strides) {
    view.begin = view.address;
    view.end = view.address + slot.bytes;
    return view;
  }
  for (auto [size, stride, wanted] : zip_equal(slot.shape, view.strides, slot.strides)) {
    stride = signedStride(stride, element);
    view.direct &= size == 1 || stride == wanted;
    int64_t &bound = stride < 0 ? low : high;
    // No address space is as large as this, and nothing below overflows within it.
    std::optional<int64_t> reach = checkedMulAdd((size - 1) * element, stride, bound);
    if (!reach || !isInt<58>(*reach))
      return fail(Fault::Input, "'{0}' has the strides {1}, which leave the address space",
                  port.name, formatShape(view.strides));
    bound = *reach;
  }
  view.begin = view.address + low;
  view.end = view.address + high;
  return view;
}

Expected<uint64_t> TensorView::number() const {
  int64_t bits = 0;
  std::memcpy(&bits, reinterpret_cast<const void *>(address), type.bits / 8);
  const std::optional<ElementType> given = integerTypeOf(type);
  const double real = given             ? static_cast<double>(wrapTo(*given, bits))
                      : type.bits == 64 ? std::bit_cast<double>(bits)
                                        : std::bit_cast<float>(static_cast<uint32_t>(bits));
  const Port &port = *slot->port;
  if (!isInteger(port.element))
    return std::bit_cast<uint32_t>(static_cast<float>(real));
  const std::optional<int64_t> whole = given ? wrapTo(*given, bits) : asWholeNumber(real);
  if (!whole || wrapTo(port.element, *whole) != whole)
    return fail(Fault::Input, "'{0}' is {1}; expected an integer from {2} to {3}", port.name,
                format("%.17g", real), lowestOf(port.element), highestOf(port.element));
  return static_cast<uint64_t>(*whole);
}

/// The steps in bytes, and the sizes, of the axes that have several elements; smallest step first.
static SmallVector<std::pair<int64_t, int64_t>, 16> listSteps(const TensorView &view) {
  SmallVector<std::pair<int64_t, int64_t>, 16> steps;
  for (auto [size, stride] : zip_equal(view.slot->shape, view.strides))
    if (size > 1)
      steps.emplace_back(std::abs(stride) * bytesOf(view.slot->port->element), size);
  sort(steps);
  return steps;
}

/// False if each axis steps over all that the smaller ones reach.
static bool mayOverlapItself(const TensorView &view) {
  int64_t reach = bytesOf(view.slot->port->element);
  for (auto [step, size] : listSteps(view)) {
    if (step < reach)
      return true;
    reach += step * (size - 1);
  }
  return false;
}

/// The bytes from `begin` that hold the view, once addresses are taken modulo `period`.
static int64_t widthModulo(const TensorView &view, int64_t period) {
  int64_t width = bytesOf(view.slot->port->element);
  for (auto [step, size] : listSteps(view))
    width += step % period * (size - 1);
  return width;
}

/// Slices of one buffer interleave. They are apart if they are so within the period of some axis.
static bool mayOverlap(const TensorView &a, const TensorView &b) {
  if (std::max(a.begin, b.begin) >= std::min(a.end, b.end))
    return false;
  for (const TensorView *view : {&a, &b}) {
    for (auto [period, size] : listSteps(*view)) {
      if (period == 0)
        continue;
      int64_t gap = mod(static_cast<int64_t>(b.begin - a.begin), period);
      if (widthModulo(a, period) <= gap && gap + widthModulo(b, period) <= period)
        return false;
    }
  }
  return true;
}

Error checkMemory(ArrayRef<TensorView> views) {
  for (const TensorView &view : views)
    if (view.missing)
      return fail(Fault::Input, "'{0}' has no data", view.slot->port->name);
  for (const TensorView &view : views)
    if (view.slot->port->byValue)
      if (Error error = view.number().takeError())
        return error;
  for (const TensorView &view : reverse(views)) {
    if (!view.slot->written)
      continue;
    StringRef name = view.slot->port->name;
    if (!view.direct && mayOverlapItself(view))
      return fail(Fault::Input, "'{0}' is written, but with the strides {1} its elements overlap",
                  name, formatShape(view.strides));
    for (const TensorView &other : views)
      if (&other != &view && mayOverlap(view, other))
        return fail(Fault::Input, "'{0}' is written, but overlaps '{1}'; give it its own memory",
                    name, other.slot->port->name);
  }
  return Error::success();
}

} // namespace fusec
