#include "Frontend/Indexing.h"

#include "Frontend/Assignment.h"
#include "Frontend/Limits.h"
#include "Fuse/Elements.h"
#include "Fuse/ScatterOps.h"

namespace fusec::frontend {
namespace {

bool holdsIndices(const Call &call, const Tensor &picks) {
  if (llvm::is_contained({DType::I32, DType::I64, DType::WeakInt}, picks.dtype))
    return true;
  const bool isMask = picks.dtype == DType::Bool || picks.dtype == DType::U8;
  call.error({"found ", picks, " as indices, expected i32 or i64",
              isMask && call.name.empty()
                  ? "; what a mask selects has a size that depends on data, so use where"
                  : ""});
  return false;
}

/// `picks` with size 1 on the axes along which it only repeats itself.
Tensor withoutRepeats(Graph &graph, const Tensor &picks) {
  auto view = picks.value.getDefiningOp<fuse::ViewOp>();
  if (!view)
    return picks;
  const Shape shape = graph.narrow(picks.shape(), view.getIndex().getResults());
  if (ArrayRef(shape) == picks.shape())
    return picks;
  // An axis that may be empty has no first element, so this reads the view's own source.
  Tensor once = picks;
  once.value =
      graph
          .view({view.getSource(), picks.dtype}, shape, view.getIndex().getResults(),
                view.getFill() ? std::optional(view.getFill()->convertToDouble()) : std::nullopt)
          .value;
  return once;
}

Tensor checked(const Call &call, const Tensor &picks, Size size, bool wraps) {
  const unsigned line = call.diagnostics.placeOf(call.loc).first + 1;
  return call.graph.check(picks, size, wraps,
                          "line " + llvm::Twine(line) + " of the spec: an index " +
                              (call.name.empty() ? "" : "of " + call.name.str() + " ") +
                              "is out of range");
}

/// The shape that `picks` broadcast to.
std::optional<Shape> commonShape(const Call &call, ArrayRef<Tensor> picks) {
  Shape shape;
  for (auto [number, pick] : llvm::enumerate(picks)) {
    if (!holdsIndices(call, pick) ||
        !llvm::all_of(picks.take_front(number),
                      [&](const Tensor &earlier) { return call.broadcasts(earlier, pick); }))
      return std::nullopt;
    if (shape.size() < pick.shape().size())
      shape.insert(shape.begin(), pick.shape().size() - shape.size(), call.graph.size(1));
    for (auto [size, own] : llvm::zip(llvm::reverse(shape), llvm::reverse(pick.shape())))
      size = own == 1 ? size : own;
  }
  return shape;
}

Object gather(const Call &call, Arguments arguments) {
  Graph &graph = call.graph;
  const Tensor &input = arguments[0].tensor();
  const auto axes = llvm::map_to_vector(arguments[1].items(), std::mem_fn(&Object::integer));
  auto picks = llvm::map_to_vector<3>(
      arguments[2].items(), [&](const Object &pick) { return graph.lift(pick, input.rank()); });
  std::optional<Shape> shape = commonShape(call, picks);
  if (!shape)
    return {};
  Shape at = graph.indices(input.rank());
  for (auto [axis, size, own] : llvm::enumerate(*shape, input.shape())) {
    if (llvm::is_contained(axes, static_cast<int64_t>(axis)) || own == 1)
      at[axis] = graph.size(0);
    else if (size == 1 || size == own)
      size = own;
    else
      return call.error({"cannot index ", input, " with ", arguments[2].items().front(), ": dim ",
                         axis, " is ", own, " in one and ", size, " in the other",
                         call.mismatchHint(own, size)});
  }
  bool dotted = graph.isLeading(input);
  for (auto [pick, axis] : llvm::zip_equal(picks, axes)) {
    dotted |= graph.isLeading(pick);
    pick = withoutRepeats(graph, pick);
    if (arguments[3] != "trusted")
      pick = checked(call, pick, input.shape()[axis], arguments[3] == "wrapped");
  }
  Tensor result = graph.gather(input, *shape, at, axes, picks);
  result.dotted = dotted;
  return result;
}

Object inRange(const Call &call, Arguments arguments) {
  if (!holdsIndices(call, arguments[0].tensor()))
    return {};
  return checked(call, arguments[0].tensor(), call.graph.sizeOf(arguments[1]), false);
}

Object isInMemory(const Call &call, Arguments arguments) {
  mlir::Value value = arguments[0].tensor().value;
  for (fuse::ViewOp view; (view = value.getDefiningOp<fuse::ViewOp>()) && !view.getFill();)
    value = view.getSource();
  return llvm::isa<mlir::BlockArgument>(value);
}

Object scatter(const Call &call, Arguments arguments) {
  Graph &graph = call.graph;
  const Tensor &input = arguments[1].tensor(), &picks = arguments[3].tensor();
  const int64_t axis = arguments[2].integer();
  if (!holdsIndices(call, picks))
    return {};
  Shape part(picks.shape()), at = graph.indices(input.rank());
  part[axis] = input.shape()[axis];
  const Shape whole = at;
  at[axis] = graph.size(0);
  const Tensor picked =
      graph.gather(graph.view(input, part, whole), picks.shape(), at, axis,
                   checked(call, withoutRepeats(graph, picks), part[axis], false));
  return putPicked(graph, arguments[0].get<StringRef>(), input, whole, picked,
                   arguments[4].tensor());
}

Object put(const Call &call, Arguments arguments) {
  Graph &graph = call.graph;
  const Tensor &input = arguments[1].tensor(), &values = arguments[3].tensor();
  const ArrayRef<Object> picks = arguments[2].items();
  const Object picked =
      pickElements(call, input, llvm::to_vector(llvm::seq<int64_t>(std::ssize(picks))), picks);
  if (picked.failed())
    return {};
  const Tensor &part = picked.tensor();
  auto fits = [](Size own, Size size) { return own == size || own == 1; };
  if (values.rank() > part.rank() ||
      !llvm::equal(values.shape(), part.shape().take_back(values.rank()), fits))
    return call.error({"cannot put ", values, " in a part of the shape ", part.shape()});
  return putPicked(graph, arguments[0].get<StringRef>(), input, graph.indices(input.rank()), part,
                   graph.lift(values, part.rank()));
}

Object running(const Call &call, Arguments arguments) {
  Graph &graph = call.graph;
  const Tensor &input = arguments[1].tensor();
  // Only a map wraps a register around to a byte.
  Tensor result = bytesOf(elementOf(input.dtype)) == 1 ? graph.convert(input, DType::I32) : input;
  const auto type = fuse::TensorType::get(input.shape(), fuse::registerTypeOf(result.value));
  result = {graph.create<fuse::ScanOp>(type, arguments[0].get<StringRef>(), result.value,
                                       mlir::Value(), arguments[2].integer(), false),
            result.dtype, graph.isLeading(input)};
  return graph.convert(result, input.dtype);
}

Object constant(const Call &call, Arguments arguments) {
  const Object &data = arguments[0];
  Shape shape;
  if (data.isList())
    shape.push_back(call.graph.size(std::ssize(data.items())));
  const bool isMatrix = !data.items().empty() && data.items().front().isList();
  if (isMatrix)
    shape.push_back(call.graph.size(std::ssize(data.items().front().items())));
  std::vector<Object> items;
  for (const Object &row : data.items()) {
    if (row.isList() != isMatrix || row.items().size() != data.items().front().items().size())
      return call.error({"found ", data, ", expected rows of one length"});
    llvm::append_range(items, row.items());
  }
  for (const Object &item : items)
    if (!item.isValue() || (item.is<Tensor>() && item.tensor().rank() > 0))
      return call.error(
          {"found ", call.describe(item), ", expected a number or a list of numbers"});
  DType dtype = arguments[1].isNone() ? promote(items) : arguments[1].get<DType>();
  // The prelude rounds to a 16-bit type.
  dtype = !isIntegral(dtype) ? DType::F32 : dtype == DType::WeakInt ? DType::I64 : dtype;
  return call.graph.reshape(vectorOf(call.graph, items, dtype), shape);
}

constexpr Primitive kPrimitives[] = {
    {"_gather", gather},    {"_in_range", inRange}, {"_is_in_memory", isInMemory},
    {"_scatter", scatter},  {"_put", put},          {"_running", running},
    {"_constant", constant}};

} // namespace

ArrayRef<Primitive> indexPrimitives() { return kPrimitives; }

Tensor vectorOf(Graph &graph, ArrayRef<Object> items, DType dtype) {
  const Shape shape{graph.size(std::ssize(items))};
  if (items.empty())
    return graph.constant(0, shape, dtype);
  const Tensor position = graph.iota(graph.index(0), shape);
  Tensor result = graph.lift(items.front(), 1, dtype);
  for (int64_t i = 1; i < std::ssize(items); ++i)
    result =
        graph.map("where", {graph.map("eq", {position, i}, DType::Bool), items[i], result}, dtype);
  return result;
}

Object pickElements(const Call &call, const Tensor &input, ArrayRef<int64_t> axes,
                    ArrayRef<Object> given) {
  Graph &graph = call.graph;
  SmallVector<Tensor, 3> picks;
  // An index without axes is an integer to PyTorch, and has no say in where the new axes go.
  SmallVector<int64_t> places;
  int64_t removed = 0;
  for (auto [pick, axis] : llvm::zip_equal(given, axes)) {
    picks.push_back(pick.isList() ? vectorOf(graph, pick.items(), DType::I64) : pick.tensor());
    if (picks.back().rank() > 0)
      places.push_back(axis - removed);
    else
      ++removed;
  }
  const std::optional<Shape> common = commonShape(call, picks);
  if (!common)
    return {};
  const bool adjacent = !places.empty() && places.back() - places.front() + 1 == std::ssize(places);
  const int64_t first = adjacent ? places.front() : 0;
  const auto *dotted =
      llvm::find_if(picks, [&](const Tensor &pick) { return graph.isLeading(pick); });
  if (dotted != picks.end() && first > 0)
    return call.refuseDots("the place", *dotted);
  if (graph.isLeading(input) && !adjacent && !places.empty())
    return call.refuseDots("the order of the axes", input);

  Shape shape, at;
  for (auto [axis, size] : llvm::enumerate(input.shape())) {
    const int64_t place = std::ssize(shape);
    const bool isPicked = llvm::is_contained(axes, static_cast<int64_t>(axis));
    at.push_back(isPicked ? graph.size(0)
                          : graph.index(place < first ? place : place + std::ssize(*common)));
    if (!isPicked)
      shape.push_back(size);
  }
  const int64_t after = std::ssize(shape) - first;
  shape.insert(shape.begin() + first, common->begin(), common->end());
  if (!call.isShape(shape))
    return {};
  const bool hasDots = graph.isLeading(input) || dotted != picks.end();
  for (auto [pick, axis] : llvm::zip_equal(picks, axes)) {
    pick = checked(call, withoutRepeats(graph, pick), input.shape()[axis], true);
    Shape own(pick.shape());
    own.append(after, graph.size(1));
    pick = graph.lift(graph.view(pick, own, graph.indices(pick.rank())), std::ssize(shape));
  }
  Tensor result = graph.gather(input, shape, at, axes, picks);
  result.dotted = hasDots;
  return result;
}

} // namespace fusec::frontend
