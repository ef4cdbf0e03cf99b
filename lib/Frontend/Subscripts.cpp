// Indexing and slicing, with Python's meaning.

#include "Frontend/Assignment.h"
#include "Frontend/Indexing.h"
#include "Frontend/Limits.h"
#include "Frontend/Primitives.h"
#include "Fuse/Fuse.h"

namespace fusec::frontend {
namespace {

/// The positions `start`, `start + step`, and so on, `count` of them.
struct Span {
  Size start, count;
  int64_t step = 1;
};

/// A bound or index with negative values counted from the end.
Size fromStart(const Call &call, const Object &bound, Size extent) {
  Size position = bound.isInteger()
                      ? call.graph.size(std::clamp(bound.integer(), -kMaxElements, kMaxElements))
                      : bound.get<Size>();
  bool negative = fuse::rangeOf(position, {}).high <= 0 && position != 0;
  return fuse::simplify(negative ? position + extent : position);
}

/// Known bounds are clamped to the axis. Open ones cannot be, so they must lie within it.
std::optional<Size> sliceBound(const Call &call, const Object &subject, const Object &bound,
                               Size extent, Size fallback) {
  if (bound.isNone())
    return fallback;
  if (bound.isInteger() && bound.integer() >= kMaxElements)
    return extent;
  Size position = fromStart(call, bound, extent);
  // In Python, -0 is the start.
  if (bound.is<Size>() && position != bound.get<Size>() &&
      !call.require((-bound.get<Size>() - 1) * extent,
                    {"the slice bound ", bound, " counts from the end, so it must not be 0"}))
    return std::nullopt;
  if (fuse::rangeOf(position, {}).high <= 0)
    return call.graph.size(0);
  if (fuse::rangeOf(fuse::simplify(extent - position), {}).high <= 0)
    return extent;
  std::initializer_list<Object> message = {
      "the slice bound ", bound, " must lie within the size ", extent, " of ", subject};
  if (!call.require(position, message) || !call.require(extent - position, message))
    return std::nullopt;
  return position;
}

std::optional<Span> resolve(const Call &call, const Object &subject, const Subscript &subscript,
                            Size extent) {
  if (subscript.kind == Subscript::Index) {
    Size position = fromStart(call, subscript.start, extent);
    std::initializer_list<Object> message = {
        "the index ", subscript.start, " must lie within the size ", extent, " of ", subject};
    if (!call.require(position, message) || !call.require(extent - 1 - position, message))
      return std::nullopt;
    return Span{position, call.graph.size(1)};
  }
  std::optional<int64_t> step =
      subscript.step.isNone() ? 1 : call.known(call.graph.sizeOf(subscript.step), "a slice's step");
  if (step && *step < 1) {
    call.error({"found the step ", *step, ", expected at least 1; to reverse an axis, use flip"});
    return std::nullopt;
  }
  auto start = sliceBound(call, subject, subscript.start, extent, call.graph.size(0));
  auto stop = sliceBound(call, subject, subscript.stop, extent, extent);
  if (!step || !start || !stop)
    return std::nullopt;
  step = std::min(*step, kMaxElements);
  Size length = fuse::simplify(*stop - *start);
  if (fuse::rangeOf(length, {}).high <= 0)
    return Span{call.graph.size(0), call.graph.size(0)};
  call.require(length, {"the slice from ", *start, " to ", *stop, " must not run backwards"});
  return Span{*start, fuse::simplify((length + *step - 1).floorDiv(*step)), *step};
}

Object subscriptList(const Call &call, const Object &list, ArrayRef<Subscript> subscripts) {
  if (subscripts.size() != 1 || subscripts[0].kind == Subscript::Ellipsis ||
      subscripts[0].start.is<Size>() || subscripts[0].stop.is<Size>() ||
      (subscripts[0].kind == Subscript::Index && subscripts[0].start.isNone()))
    return call.error({"a list takes one known index or slice"});
  std::optional<Span> span =
      resolve(call, list, subscripts[0], call.graph.size(std::ssize(list.items())));
  if (!span)
    return {};
  std::vector<Object> items;
  for (int64_t i = 0; i < Object(span->count).integer(); ++i)
    items.push_back(list.items()[Object(span->start).integer() + i * span->step]);
  return subscripts[0].kind == Subscript::Index ? items[0] : Object(std::move(items));
}

bool addsAxis(const Subscript &subscript) {
  return subscript.kind == Subscript::Index && subscript.start.isNone();
}

/// Whether it is a tensor, or a list of integers.
bool picksElements(const Subscript &subscript) {
  const Object &index = subscript.start;
  return subscript.kind == Subscript::Index &&
         (index.is<Tensor>() ||
          (index.isList() && llvm::all_of(index.items(), [](const Object &item) {
             return item.is<int64_t>() || item.is<Size>();
           })));
}

/// `value` with the rank and the type of `part`, to which it has to broadcast.
std::optional<Tensor> fitted(const Call &call, const Object &value, const Tensor &part) {
  if (!value.isValue()) {
    call.error({"cannot assign ", call.describe(value), " to a part of a tensor"});
    return std::nullopt;
  }
  Tensor tensor = call.graph.lift(value, part.rank(), part.dtype);
  // As in PyTorch, axes of size 1 in front are dropped.
  while (tensor.rank() > part.rank() && tensor.shape().front() == 1)
    tensor = call.graph.drop(tensor, 0);
  auto fits = [](Size own, Size size) { return own == size || own == 1; };
  if (llvm::equal(tensor.shape(), part.shape(), fits))
    return tensor;
  call.error({"cannot assign ", value, " to a part of the shape ", part.shape()});
  return std::nullopt;
}

} // namespace

bool staysAfterDots(const Object &shape, ArrayRef<Subscript> subscripts) {
  const ArrayRef<Object> sizes = shape.items();
  const int64_t after =
      std::find_if(sizes.rbegin(), sizes.rend(), std::mem_fn(&Object::isDots)) - sizes.rbegin();
  auto isAfter = [&](const Object &bound) {
    return bound.isNone() ||
           (bound.isInteger() && bound.integer() < 0 && bound.integer() >= -after);
  };
  return llvm::all_of(subscripts, [&](const Subscript &subscript) {
    return isAfter(subscript.start) && isAfter(subscript.stop) &&
           (subscript.step.isNone() || subscript.step == 1);
  });
}

Object applySubscripts(const Call &call, const Object &subject, ArrayRef<Subscript> subscripts,
                       const Object *assigned) {
  int64_t ellipses = 0, consumed = 0;
  for (const Subscript &subscript : subscripts) {
    for (const Object *part : {&subscript.start, &subscript.stop, &subscript.step})
      if (!part->isNone() && !part->is<int64_t>() && !part->is<Size>() &&
          !(subject.is<Tensor>() && picksElements(subscript)))
        return call.error(
            {"found ", call.describe(*part), " as an index, expected an integer",
             part->is<Tensor>() && subject.is<Tensor>()
                 ? "; for a slice that starts at data, write x[start + arange(length)]"
                 : ""});
    ellipses += subscript.kind == Subscript::Ellipsis;
    consumed += subscript.kind != Subscript::Ellipsis && !addsAxis(subscript);
  }
  if (assigned && !subject.is<Tensor>())
    return call.error({"cannot assign to a part of ", call.describe(subject)});
  if (subject.isList())
    return subscriptList(call, subject, subscripts);
  if (!subject.is<Tensor>())
    return call.error({"cannot index ", call.describe(subject)});
  const Tensor &input = subject.tensor();
  if (ellipses > 1)
    return call.error({"found '...' twice, expected it at most once"});
  if (consumed > input.rank())
    return call.error(
        {"found ", consumed, " indices, expected at most ", input.rank(), " for ", input});
  if (call.graph.isLeading(input) && !subscripts.empty() &&
      (subscripts[0].kind != Subscript::Ellipsis || consumed == input.rank()))
    return call.error(
        {"only the axes after the '...' of ", input, " can be indexed, as in x[..., 0]"});

  Shape shape, at;
  SmallVector<int64_t> pickedAxes;
  std::vector<Object> picks;
  auto keep = [&](int64_t count) {
    for (Size extent : input.shape().slice(at.size(), count)) {
      at.push_back(call.graph.index(std::ssize(shape)));
      shape.push_back(extent);
    }
  };
  for (const Subscript &subscript : subscripts) {
    if (subscript.kind == Subscript::Ellipsis) {
      keep(input.rank() - consumed);
    } else if (addsAxis(subscript)) {
      shape.push_back(call.graph.size(1));
    } else if (picksElements(subscript)) {
      if (subscript.start.isList())
        for (const Object &item : subscript.start.items())
          if (!resolve(call, subject, {Subscript::Index, item}, input.shape()[at.size()]))
            return {};
      pickedAxes.push_back(std::ssize(shape));
      picks.push_back(subscript.start);
      keep(1);
    } else if (std::optional<Span> span =
                   resolve(call, subject, subscript, input.shape()[at.size()])) {
      at.push_back(span->start);
      if (subscript.kind == Subscript::Slice) {
        at.back() = span->start + call.graph.index(std::ssize(shape)) * span->step;
        shape.push_back(span->count);
      }
    } else {
      return {};
    }
  }
  keep(input.rank() - std::ssize(at));
  const Tensor sliced = call.graph.view(input, shape, at);
  Object part = picks.empty() ? sliced : pickElements(call, sliced, pickedAxes, picks);
  if (!assigned || part.failed())
    return part;
  const std::optional<Tensor> value = fitted(call, *assigned, part.tensor());
  if (!value)
    return {};
  Graph &graph = call.graph;
  return picks.empty() ? putSlice(graph, input, at, graph.broadcast(*value, shape))
                       : putPicked(graph, "last", input, at, part.tensor(), *value);
}

} // namespace fusec::frontend
