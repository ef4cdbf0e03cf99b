// The CUDA compiler fuses a product into the sum that takes it, which then sees it unrounded, while
// its other users see it rounded. That makes `z - max(z)` positive and `z - floor(z)` negative.

#include "Rewrites/Rules.h"

#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// The search goes no further back than about one kernel reaches, so that it takes linear time.
constexpr size_t kMaxSources = 256;

/// What `value` takes its elements from, by views and gathers.
Value skipReads(Value value) {
  while (auto gather = skipViews(value).getDefiningOp<GatherOp>())
    value = gather.getSource();
  return skipViews(value);
}

/// `value` and those that it is computed from by maps, without views, gathers and constants.
SetVector<Value> sourcesOf(Value value) {
  SetVector<Value> sources;
  sources.insert(skipReads(value));
  for (size_t next = 0; next < sources.size() && sources.size() < kMaxSources; ++next)
    if (auto map = sources[next].getDefiningOp<MapOp>())
      for (Value operand : llvm::map_range(map.getInputs(), skipReads))
        if (!constantOf(operand))
          sources.insert(operand);
  return sources;
}

bool mayEndInProduct(Value value) {
  auto map = skipReads(value).getDefiningOp<MapOp>();
  return map && !map.getScalarFunction().addsTwo();
}

/// Whether `statistic` is a function of a reduction that shares a source with `elements`. Rewrites
/// may have moved the maps between that source and `elements` past the reduction.
bool isStatisticOf(Value statistic, Value elements) {
  const SetVector<Value> sources = sourcesOf(elements);
  return llvm::any_of(sourcesOf(statistic), [&](Value source) {
    auto reduce = source.getDefiningOp<ReduceOp>();
    return reduce && usualElementsOf(source) == usualElementsOf(skipReads(statistic)) &&
           llvm::set_intersects(sourcesOf(reduce.getInputs().front()), sources);
  });
}

} // namespace

void keepApart(MapOp op) {
  if ((op.getFunction() != "add" && op.getFunction() != "sub") || !registerTypeOf(op).isF32() ||
      llvm::none_of(op.getInputs(), mayEndInProduct))
    return;
  auto follows = [](Value later, Value first) {
    return (mayEndInProduct(first) && sourcesOf(later).contains(skipReads(first))) ||
           isStatisticOf(later, first);
  };
  const Value lhs = op.getInputs()[0], rhs = op.getInputs()[1];
  if (follows(lhs, rhs) || follows(rhs, lhs))
    op.setFunction((op.getFunction() + "_apart").str());
}

} // namespace fusec::rewrites
