#include "Loops/BoxStore.h"

#include "Loops/RelayLayout.h"

using namespace mlir;

namespace fusec {

/// Each takes a tensor map, of which a kernel's arguments hold few.
static constexpr size_t kMaxBoxedStores = 8;

std::optional<unsigned> boxStoreAxis(const LoopGraph &graph) {
  const Store &first = graph.stores.front();
  const Type type = first.element;
  const Sides sides(graph, first.access);
  if (!graph.target().hasCopyEngine || !graph.contraction() ||
      graph.contraction()->axes != graph.storeAxes || graph.stores.size() > kMaxBoxedStores ||
      llvm::any_of(graph.stores, [&](const Store &store) { return store.element != type; }) ||
      !(type.isF32() || type.isF16() || type.isBF16()) ||
      sides.alignment(type.getIntOrFloatBitWidth() / 8) < kUnitBytes)
    return std::nullopt;
  return sides.adjacentAxis();
}

llvm::Expected<BoxStore> BoxStore::of(const Variables &variables, const MatrixLayout &matrix,
                                      int64_t room) {
  const LoopGraph &graph = variables.graph;
  const fuse::Schedule &schedule = variables.schedule;
  const Store &first = graph.stores.front();
  auto refusal = [] { return llvm::createStringError("its results are no boxes of their tensor"); };
  if (!boxStoreAxis(graph) || schedule.relayout != 0 || !variables.partialDigits().empty())
    return refusal();
  const int64_t width = kTileRowBytes * 8 / first.element.getIntOrFloatBitWidth();
  const Sides sides(graph, first.access);
  for (const Bound &hole : llvm::drop_begin(boundsOf(variables, first), first.access.size()))
    if (!sides.endsWith(graph, cast<AffineDimExpr>(hole.index).getPosition()))
      return refusal();
  const auto rows = llvm::to_vector(llvm::concat<const unsigned>(matrix.g, matrix.h));
  // A box may pass the end of the results where the tensor ends too.
  const unsigned across = schedule.digits[matrix.r.front()].axis;
  const bool endsEarly = schedule.columns % width != 0 && sides.endsWith(graph, across) &&
                         variables.digitsOf(setOf(across)) == setOf(matrix.columnDigits());
  std::optional<Sides> box =
      boxOf(variables, sides, {{matrix.columnDigits(), endsEarly ? 8 : width}, {rows, kRows}});
  if (box)
    box->all.front().box = width;
  if (!box || (schedule.columns % width != 0 && !endsEarly))
    return refusal();

  const int64_t boxes = llvm::divideCeilSigned(schedule.columns, width);
  // Every tile starts with the first buffer.
  const int64_t all = boxes * variables.fixedTotal(matrix.accumulators);
  int64_t buffers = std::clamp<int64_t>(room / (schedule.threads() / 32 * kBytes), 1, all);
  while (all % buffers != 0)
    --buffers;
  return BoxStore{*box, rows, width, boxes, buffers};
}

} // namespace fusec
