#include "Grouping/Shrinks.h"

#include "Fuse/Elements.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

namespace {

constexpr int kMaxDepth = 8;

/// The value of which `value` has the elements, rounded or not.
Value skipCopies(Value value) {
  for (;; value = value.getDefiningOp()->getOperand(0)) {
    auto view = value.getDefiningOp<ViewOp>();
    auto map = value.getDefiningOp<MapOp>();
    if (!(view && !view.getFill()) &&
        !(map && (map.getFunction() == "convert" || map.getFunction().starts_with("round_"))))
      return value;
  }
}

MapOp asMap(Value value, StringRef function) {
  auto map = skipCopies(value).getDefiningOp<MapOp>();
  // A difference or sum may be kept from fusing with a product.
  return map && map.getFunction().split("_apart").first == function ? map : nullptr;
}

/// What the elements that are not NaN are at least: 1, 0, or -1 if nothing is known.
int floorOf(Value value, function_ref<bool(Value)> isOwn, int depth = 0) {
  value = skipCopies(value);
  if (auto constant = value.getDefiningOp<ConstantOp>()) {
    const double number = constant.getValue().convertToDouble();
    return number >= 1 ? 1 : number >= 0 ? 0 : -1;
  }
  if (auto fold = value.getDefiningOp<ReduceOp>()) {
    if (fold.getMonoid() == "logsumexp")
      return value == fold->getResult(1) ? 1 : -1;
    MapOp power = asMap(fold->getOperand(0), "exp");
    if (fold.getMonoid() != "sum" || !power)
      return -1;
    // A loop's sum takes that loop's maximum only as `exp(x - maximum)`, which is 1 somewhere.
    MapOp shifted = asMap(power->getOperand(0), "sub");
    return shifted && isOwn(value) &&
           skipCopies(shifted->getOperand(1)).getDefiningOp<ReduceOp>() &&
           isOwn(skipCopies(shifted->getOperand(1)));
  }
  auto map = value.getDefiningOp<MapOp>();
  if (!map || depth == kMaxDepth)
    return -1;
  if (asMap(value, "exp") || (asMap(value, "sub") && llvm::all_equal(map.getInputs())))
    return 0;
  const bool adds = asMap(value, "add") != nullptr;
  if (!adds && !asMap(value, "mul") && !asMap(value, "square"))
    return -1;
  const auto floors = llvm::map_to_vector(
      map.getInputs(), [&](Value operand) { return floorOf(operand, isOwn, depth + 1); });
  const auto [least, most] = std::ranges::minmax(floors);
  return adds && least >= 0 ? most : least;
}

} // namespace

bool shrinks(Value factor, bool divides, function_ref<bool(Value)> isOwn) {
  if (divides)
    return floorOf(factor, isOwn) == 1;
  if (MapOp inverse = asMap(factor, "reciprocal"))
    return floorOf(inverse->getOperand(0), isOwn) == 1;
  MapOp ratio = asMap(factor, "div") ? asMap(factor, "div") : asMap(factor, "quotient");
  auto one = ratio ? skipCopies(ratio->getOperand(0)).getDefiningOp<ConstantOp>() : nullptr;
  return one && one.getValue().isExactlyValue(1) && floorOf(ratio->getOperand(1), isOwn) == 1;
}

} // namespace fusec
