// The primitives that rearrange elements.

#include "Frontend/Limits.h"
#include "Frontend/Primitives.h"
#include "Fuse/Fuse.h"
#include "Fuse/GradientOps.h"

namespace fusec::frontend {
namespace {

/// The size that `-1` stands for, beside sizes whose product is `rest`.
std::optional<Size> inferSize(const Call &call, const Tensor &input, const Object &sizes,
                              Size rest) {
  Size count = call.graph.product(input.shape());
  std::initializer_list<Object> message = {
      "cannot arrange the ", count, " elements of ", input, " as ", sizes};
  if (rest == 0) {
    call.error({"beside a size of 0, the -1 in ", sizes, " could be anything"});
    return std::nullopt;
  }
  // Cancelling whole factors first keeps the quotient exact, and defined for empty tensors.
  Shape above(input.shape()), below;
  for (Size size : call.graph.shapeOf(sizes)) {
    if (auto *same = llvm::find(above, size); same != above.end())
      above.erase(same);
    else if (size != -1)
      below.push_back(size);
  }
  count = call.graph.product(above);
  rest = call.graph.product(below);
  if (!call.require(-(count % rest), message))
    return std::nullopt;
  Size size = fuse::simplify(count.floorDiv(rest));
  if (fuse::simplify(size * rest) != count && !call.require(rest - 1, message))
    return std::nullopt;
  return size;
}

Object reshape(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  Shape shape = call.graph.shapeOf(arguments[1]);
  Size unknown = call.graph.size(-1);
  if (llvm::count(shape, unknown) > 1)
    return call.error({"found ", arguments[1], ", expected at most one -1"});
  Size *inferred = llvm::find(shape, unknown);
  if (inferred != shape.end())
    *inferred = call.graph.size(1);
  if (!call.isShape(shape))
    return {};
  Size given = call.graph.product(shape), count = call.graph.product(input.shape());
  if (inferred != shape.end()) {
    std::optional<Size> size = inferSize(call, input, arguments[1], given);
    if (!size)
      return {};
    *inferred = *size;
  } else if (!call.requireEqual(given, count,
                                {"cannot arrange the ", count, " elements of ", input, " as ",
                                 arguments[1], ", which has ", given})) {
    return {};
  }
  return call.withDotsOf(arguments[1], call.graph.reshape(input, shape));
}

Object flatten(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  // Flattening from the start takes in all of `...`, however many axes that is.
  std::optional<int64_t> first = arguments[1] == 0 ? 0 : call.axis(input, arguments[1].integer());
  std::optional<int64_t> last = arguments[2] == -1 ? std::max<int64_t>(input.rank() - 1, 0)
                                                   : call.axis(input, arguments[2].integer());
  if (!first || !last)
    return {};
  if (*first > *last)
    return call.error({"start_dim ", arguments[1], " comes after end_dim ", arguments[2]});
  ArrayRef<Size> old = input.shape();
  Shape shape(old.take_front(*first));
  shape.push_back(call.graph.product(old.take_front(*last + 1).drop_front(*first)));
  if (!old.empty())
    llvm::append_range(shape, old.drop_front(*last + 1));
  Tensor result = call.graph.reshape(input, shape);
  result.dotted &= *first > 0;
  return result;
}

Object axis(const Call &call, Arguments arguments) {
  auto found = call.axis(arguments[0].tensor(), arguments[1].integer(), arguments[2].integer());
  return found ? Object(*found) : Object();
}

Object squeeze(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  std::optional<SmallVector<int64_t>> axes = llvm::to_vector(llvm::seq(input.rank()));
  if (!arguments[1].isNone() && !(axes = call.axes(input, arguments[1])))
    return {};
  llvm::erase_if(*axes, [&](int64_t axis) { return input.shape()[axis] != 1; });
  return call.graph.drop(input, *axes);
}

Object permute(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  if (std::ssize(arguments[1].items()) != input.rank())
    return call.error(
        {"found ", arguments[1], ", expected an order of the ", input.rank(), " axes of ", input});
  std::optional<SmallVector<int64_t>> order = call.axes(input, arguments[1]);
  return order ? call.graph.permute(input, *order) : Object();
}

Object transpose(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  std::optional<int64_t> a = call.axis(input, arguments[1].integer()),
                         b = call.axis(input, arguments[2].integer());
  if (!a || !b)
    return {};
  if (a == b)
    return input;
  auto order = llvm::to_vector(llvm::seq(input.rank()));
  std::swap(order[*a], order[*b]);
  return call.graph.permute(input, order);
}

Object flip(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  std::optional<SmallVector<int64_t>> axes = call.axes(input, arguments[1]);
  if (!axes)
    return {};
  Shape at = call.graph.indices(input.rank());
  for (int64_t axis : *axes)
    at[axis] = input.shape()[axis] - 1 - at[axis];
  return call.graph.view(input, input.shape(), at);
}

Object windows(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  const int64_t axis = arguments[1].integer(), step = arguments[3].integer();
  const int64_t dilation = arguments[4].integer();
  const Size length = call.graph.sizeOf(arguments[2]), span = (length - 1) * dilation + 1;
  Shape shape(input.shape()), at = call.graph.indices(input.rank());
  if (!call.require(shape[axis] - span,
                    {"the window spans ", span, ", which must fit in the size ", shape[axis]}))
    return {};
  shape[axis] = fuse::simplify((shape[axis] - span).floorDiv(step) + 1);
  shape.push_back(length);
  at[axis] = at[axis] * step + call.graph.index(input.rank()) * dilation;
  return call.graph.view(input, shape, at);
}

Object roll(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  std::optional<int64_t> axis = call.axis(input, arguments[2].integer());
  if (!axis)
    return {};
  if (input.rank() == 0 || input.shape()[*axis] == 0)
    return input;
  Size extent = input.shape()[*axis];
  std::optional<int64_t> known = fuse::asConstant(extent);
  int64_t shift = known ? arguments[1].integer() % *known : arguments[1].integer();
  Shape at = call.graph.indices(input.rank());
  // Whole turns keep the dividend from being negative.
  at[*axis] =
      (at[*axis] - shift + extent * std::clamp<int64_t>(shift, 0, known ? 1 : kMaxInteger)) %
      extent;
  return call.graph.view(input, input.shape(), at);
}

Object expand(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  Shape shape = call.graph.shapeOf(arguments[1]);
  bool fits = std::ssize(shape) >= input.rank() &&
              (!call.graph.isLeading(input) || std::ssize(shape) == input.rank());
  for (auto [from, to] : llvm::zip(llvm::reverse(input.shape()), llvm::reverse(shape))) {
    if (to == -1)
      to = from;
    fits &= from == to || from == 1;
  }
  if (!fits)
    return call.error({"cannot expand ", input, " to ", arguments[1],
                       ": only axes of size 1 grow, and new axes go in front"});
  if (!call.isShape(shape))
    return {};
  const Tensor result = call.graph.broadcast(input, shape);
  return call.graph.isLeading(input) ? result : call.withDotsOf(arguments[1], result);
}

/// `source` placed at `offset` on an axis of `extent`, and `background` elsewhere.
Tensor overlay(Graph &graph, const Tensor &source, int64_t axis, Size offset, Size extent,
               const Object &background) {
  Shape shape(source.shape()), at = graph.indices(source.rank());
  shape[axis] = fuse::simplify(extent);
  at[axis] = at[axis] - offset;
  Tensor placed = graph.view(source, shape, at, background.isNumber() ? background.number() : 0.0);
  if (background.isNumber())
    return placed;
  return graph.map("where", {graph.mask(at[axis], source.shape()[axis], shape), placed, background},
                   source.dtype);
}

Object cat(const Call &call, Arguments arguments) {
  // As in PyTorch, an empty vector joins anything.
  auto parts = llvm::filter_to_vector(arguments[0].items(), [](const Object &part) {
    return part.tensor().rank() != 1 || part.tensor().shape()[0] != 0;
  });
  if (parts.empty())
    return arguments[0].items().front();
  Tensor first = parts[0].tensor();
  if (first.rank() == 0)
    return call.error({"cannot join ", first, ", which has no axes; use stack"});
  std::optional<int64_t> axis = call.axis(first, arguments[1].integer());
  if (!axis)
    return {};
  Size extent = call.graph.size(0);
  for (Object &part : parts) {
    part = call.conform(part.tensor(), first, *axis);
    ArrayRef<Size> shape = part.tensor().shape();
    if (std::ssize(shape) != first.rank() ||
        shape.take_front(*axis) != first.shape().take_front(*axis) ||
        shape.drop_front(*axis + 1) != first.shape().drop_front(*axis + 1))
      return call.error(
          {"cannot join ", first, " with ", part, ": they may differ only on dim ", arguments[1]});
    extent = fuse::simplify(extent + shape[*axis]);
  }
  if (!call.canPromote(arguments[0].items()))
    return {};
  const DType dtype = promote(arguments[0].items());
  Object joined = 0.0;
  Size offset = call.graph.size(0);
  for (const Object &part : parts) {
    Size size = part.tensor().shape()[*axis];
    if (size != 0 || extent == 0)
      joined = overlay(call.graph, call.graph.convert(part.tensor(), dtype), *axis, offset, extent,
                       joined);
    offset = fuse::simplify(offset + size);
  }
  return joined;
}

/// What moves `inner`, which may lie up to `before` and `after` past the ends of an axis, back into
/// it by `step` for each place that it is outside. Nothing unless all are small numbers.
std::optional<Size> foldedBack(Size inner, Size size, Size before, Size after, int64_t step) {
  constexpr int64_t kWidest = 4;
  const int64_t length = fuse::asConstant(size).value_or(0);
  const int64_t left = fuse::asConstant(before).value_or(-1);
  const int64_t right = fuse::asConstant(after).value_or(-1);
  if (length == 0 || std::min(left, right) < 0 || std::max(left, right) > kWidest)
    return std::nullopt;
  const int64_t extent = length + left + right;
  Size position = inner;
  for (int64_t place = 0; place < left; ++place)
    position = position - (inner + place).floorDiv(extent) * step;
  for (int64_t place = 0; place < right; ++place)
    position = position - (inner + extent - length - place).floorDiv(extent) * step;
  return position;
}

/// Pads one axis with the tensor's own elements.
std::optional<Tensor> padWithItself(const Call &call, const Tensor &input, int64_t axis,
                                    Size before, Size after, StringRef mode) {
  Graph &graph = call.graph;
  Size size = input.shape()[axis], extent = fuse::simplify(size + before + after);
  for (Size width : {before, after}) {
    Size needed = mode == "reflect" ? width + 1 : mode == "circular" ? width : graph.size(1);
    if (!call.require(size - needed, {"padding ", input, " by ", width, " in ", mode,
                                      " mode needs a size of at least ", needed, ", found ", size}))
      return std::nullopt;
  }
  Size inner = graph.index(axis) - before;
  auto read = [&](Size position, std::optional<double> fill, bool repeats = false) {
    Shape shape(input.shape()), at = graph.indices(input.rank());
    shape[axis] = repeats ? graph.size(1) : extent;
    at[axis] = position;
    return graph.view(input, shape, at, fill);
  };
  auto pads = [](Size width) { return fuse::rangeOf(width, {}).high > 0; };
  if (mode == "circular") {
    for (Size width : {before, after})
      if (pads(width) && !call.require(width, {"the width ", width, " must not be negative"}))
        return std::nullopt;
    // PyTorch crops first, and wraps what is left.
    Size skipped = pads(before) ? graph.size(0) : -before;
    Size kept = fuse::simplify(size - skipped + (pads(after) ? graph.size(0) : after));
    if (!call.require(kept - 1, {"nothing is left of ", input, " to wrap around"}))
      return std::nullopt;
    return read((inner - skipped + kept) % kept + skipped, std::nullopt);
  }
  bool reflects = mode == "reflect";
  Tensor result = read(inner, 0.0);
  auto join = [&](Size place, Size width, Size position) {
    if (!pads(width))
      return;
    Tensor border = reflects ? read(position, 0.0) : read(position, std::nullopt, true);
    result =
        graph.map("where", {graph.mask(place, width, result.shape()), border, result}, input.dtype);
  };
  join(graph.index(axis), before, reflects ? -inner : graph.size(0));
  join(inner - size, after, reflects ? size * 2 - 2 - inner : size - 1);
  const std::optional<Size> folded = foldedBack(inner, size, before, after, reflects ? 2 : 1);
  if (!folded || result.value == input.value)
    return result;
  // One read is faster than three, whose transposes are faster than its own.
  const Tensor whole = read(*folded, std::nullopt);
  if (!isIntegral(input.dtype))
    graph.create<fuse::DerivativeOp>("convert", whole.value, result.value);
  return whole;
}

Object pad(const Call &call, Arguments arguments) {
  Tensor result = arguments[0].tensor();
  Shape widths = call.graph.shapeOf(arguments[1]);
  StringRef mode = arguments[2].get<StringRef>();
  Object value = arguments[3].isNone() ? Object(0.0) : arguments[3];
  int64_t padded = std::ssize(widths) / 2;
  if (widths.size() % 2 != 0 || padded > result.rank() - call.graph.isLeading(result))
    return call.error({"found pad=", arguments[1],
                       ", expected two widths for each of the last axes of ", result});
  if (!llvm::is_contained({"constant", "reflect", "replicate", "circular"}, mode))
    return call.error({"found mode=", call.spell(mode),
                       R"(, expected "constant", "reflect", "replicate" or "circular")"});
  if (mode != "constant" && value != 0)
    return call.error({R"(only mode="constant" takes a value)"});
  // A view's fill is a double, and does not wrap around.
  if (isIntegral(result.dtype) && value != 0)
    value = call.graph.lift(value, 0, result.dtype);
  Shape shape(result.shape()), at = call.graph.indices(result.rank());
  for (int64_t pair = 0; pair < padded; ++pair) {
    int64_t axis = result.rank() - 1 - pair;
    Size before = widths[2 * pair], after = widths[2 * pair + 1];
    shape[axis] = fuse::simplify(shape[axis] + before + after);
    at[axis] = at[axis] - before;
    if (!call.require(shape[axis], {arguments[1], " crops more than all of ", arguments[0]}))
      return {};
    if (mode != "constant") {
      std::optional<Tensor> next = padWithItself(call, result, axis, before, after, mode);
      if (!next)
        return {};
      result = *next;
    } else if (!value.isNumber()) {
      result = overlay(call.graph, result, axis, before, shape[axis], value);
    }
  }
  return mode == "constant" && value.isNumber() ? call.graph.view(result, shape, at, value.number())
                                                : result;
}

Object stack(const Call &call, Arguments arguments) {
  const Tensor &first = arguments[0].items().front().tensor();
  std::optional<int64_t> axis = call.axis(first, arguments[1].integer(), 1);
  if (!axis)
    return {};
  Shape shape(first.shape());
  shape.insert(shape.begin() + *axis, call.graph.size(1));
  if (!call.isShape(shape))
    return {};
  std::vector<Object> parts;
  for (const Object &part : arguments[0].items()) {
    if (part.tensor().shape() != first.shape())
      return call.error({"cannot stack ", first, " with ", part, ": their shapes differ"});
    parts.emplace_back(call.graph.reshape(part.tensor(), shape));
  }
  return cat(call, {Object(std::move(parts)), *axis - std::ssize(shape)});
}

Object split(const Call &call, Arguments arguments) {
  const Tensor &input = arguments[0].tensor();
  if (input.rank() == 0)
    return call.error({"cannot split ", input, ", which has no axes"});
  std::optional<int64_t> axis = call.axis(input, arguments[2].integer());
  if (!axis)
    return {};
  Size extent = input.shape()[*axis];
  Shape sizes = call.graph.shapeOf(arguments[1]);
  if (!arguments[1].isList()) {
    std::optional<int64_t> total = call.known(extent, "the size to split"),
                           step = call.known(sizes.pop_back_val(), "the size of a part");
    if (!total || !step)
      return {};
    if (*total > 0 && (*step < 1 || (*total - 1) / *step >= static_cast<int64_t>(kMaxListLength)))
      return call.error(
          {"found parts of size ", *step, ", expected 1 to ", kMaxListLength, " parts of ", input});
    for (int64_t start = 0; start < *total; start += *step)
      sizes.push_back(call.graph.size(std::min(*step, *total - start)));
    if (*total == 0)
      sizes.push_back(extent);
  }
  std::vector<Object> parts;
  Size offset = call.graph.size(0);
  for (Size size : sizes) {
    if (!call.isShape(size))
      return {};
    Shape shape(input.shape()), at = call.graph.indices(input.rank());
    shape[*axis] = size;
    at[*axis] = at[*axis] + offset;
    parts.emplace_back(call.graph.view(input, shape, at));
    offset = fuse::simplify(offset + size);
  }
  if (!call.requireEqual(offset, extent,
                         {"the sizes ", arguments[1], " add up to ", offset, ", expected the ",
                          extent, " of ", input}))
    return {};
  return Object(std::move(parts));
}

constexpr Primitive kPrimitives[] = {
    {"reshape", reshape}, {"flatten", flatten},     {"_axis", axis},  {"squeeze", squeeze},
    {"permute", permute}, {"transpose", transpose}, {"flip", flip},   {"expand", expand},
    {"cat", cat},         {"stack", stack},         {"split", split}, {"pad", pad},
    {"_roll", roll},      {"_windows", windows},
};

} // namespace

ArrayRef<Primitive> shapePrimitives() { return kPrimitives; }

} // namespace fusec::frontend
