#include "Frontend/Assignment.h"

#include "Fuse/IndexedWrite.h"

using namespace mlir;

namespace fusec::frontend {

/// Whether `input` is a `mut` parameter, or has been written by index already.
static bool isUpdated(const Graph &graph, const Tensor &input) {
  return input.value.getDefiningOp<fuse::ScatterOp>() ||
         llvm::is_contained(llvm::map_range(graph.slots, std::mem_fn(&Tensor::value)), input.value);
}

static Tensor build(Graph &graph, const Tensor &input, ArrayRef<Size> index,
                    fuse::IndexedWrite write) {
  if (input.dtype == DType::Bool && write.monoid != "last")
    write.monoid = write.monoid == "sum" || write.monoid == "max" ? "max" : "min";
  write.partIndex = llvm::map_to_vector(
      index, [&](Size coordinate) { return fuse::simplify(coordinate, write.partShape); });
  write.inPlace = isUpdated(graph, input);
  const Tensor result{graph.write(write), input.dtype, graph.isLeading(input)};
  // Writing nothing still gives a tensor of its own.
  return result.value == input.value ? graph.map("where", {false, input, input}, input.dtype)
                                     : result;
}

Tensor putPicked(Graph &graph, StringRef monoid, const Tensor &input, ArrayRef<Size> index,
                 const Tensor &picked, const Tensor &value) {
  return build(graph, input, index,
               fuse::IndexedWrite::of(picked.value.getDefiningOp<fuse::GatherOp>(), monoid,
                                      input.value, graph.convert(value, input.dtype).value));
}

Tensor putSlice(Graph &graph, const Tensor &input, ArrayRef<Size> index, const Tensor &part) {
  if (isUpdated(graph, input) || llvm::is_contained(part.shape(), graph.size(0)))
    return build(graph, input, index,
                 {.monoid = "last",
                  .base = input.value,
                  .partShape = llvm::to_vector(part.shape()),
                  .shape = llvm::to_vector(part.shape()),
                  .index = llvm::to_vector(graph.indices(part.rank())),
                  .terms = part.value});
  Shape from(part.rank(), graph.size(0));
  Tensor isInside = graph.lift(1.0, input.rank());
  auto demand = [&](Size position, Size bound) {
    isInside = graph.map("mul", {isInside, graph.mask(position, bound, input.shape())}, DType::F32);
  };
  for (auto [axis, at] : llvm::enumerate(index)) {
    const Size start = fuse::simplify(at.replaceDims(Shape(part.rank(), graph.size(0))));
    const Size offset = graph.index(static_cast<int64_t>(axis)) - start;
    const auto own = llvm::seq(part.rank());
    const auto found = llvm::find_if(own, [&](int64_t each) { return at.isFunctionOfDim(each); });
    if (found == own.end()) {
      demand(offset, graph.size(1));
      continue;
    }
    const Size step = fuse::simplify(at.replaceDims(Shape(part.rank(), graph.size(1))) - start);
    demand(from[*found] = fuse::simplify(offset.floorDiv(step), input.shape()),
           part.shape()[*found]);
    if (step != 1)
      demand(offset % step, graph.size(1));
  }
  Tensor result = graph.map("where", {isInside, graph.view(part, input.shape(), from, 0.0), input},
                            input.dtype);
  result.dotted = graph.isLeading(input);
  return result;
}

} // namespace fusec::frontend
