#include "Gradients/WeightedMeans.h"

#include "Fuse/Elements.h"
#include "Gradients/Extrema.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::gradients {
namespace {

/// Keeping the state takes as long as a loop over about 700 weights, and a mask may halve those.
constexpr double kFewestWeights = 2048;
/// A product that takes an operand fewer times may use FMAs in one pass and tensor cores in the
/// other, and so get other bits.
constexpr double kFewestUses = 64;
/// Bounds a search, so that compile time stays linear in the program.
constexpr size_t kMaxSteps = 96;

/// The values of its size that `value` is made from, as far as products lead to them.
SetVector<Value> stepsFromProducts(Value value) {
  SetVector<Value> above, steps;
  above.insert(value);
  for (size_t next = 0; next < std::min(above.size(), kMaxSteps); ++next)
    if (Operation *op = above[next].getDefiningOp(); isa_and_present<MapOp, ViewOp>(op))
      for (Value operand : op->getOperands())
        if (usualElementsOf(operand) == usualElementsOf(value) && operand.getDefiningOp())
          above.insert(operand);
  SmallVector<Value> ordered = above.takeVector();
  llvm::sort(ordered, [](Value a, Value b) {
    return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
  });
  auto isStep = [&](Value one) { return steps.contains(one); };
  for (Value one : ordered)
    if (Operation *op = one.getDefiningOp();
        isa_and_present<ContractOp>(op) ||
        (isa_and_present<MapOp, ViewOp>(op) && llvm::any_of(op->getOperands(), isStep)))
      steps.insert(one);
  return steps;
}

} // namespace

Value sumByResults(const WeightedMean &mean, Value unrounded, Value cotangent, Builder &builder) {
  ContractOp product = mean.product;
  const Exprs terms(product.getTermShape());
  std::optional<Window> window =
      Window{mean.path[0], terms, rewrites::variables(terms.size(), product.getContext())}.onto(
          mean.path[0]);
  for (Value next : llvm::drop_begin(mean.path))
    if (window)
      window = window->source.getDefiningOp<ViewOp>() ? window->throughView() : window->onto(next);
  if (!window)
    return {};
  const Value total = mean.total();
  Window rows = window->onto(total);
  if (llvm::any_of(product.getAxes(), [&](unsigned axis) { return rows.uses(axis); }))
    return {};
  rows.extents = Exprs(shapeOf(product));
  // The weights' gradients come from a product, which rounds its operands.
  cotangent = builder.map("round_bf16", cotangent);
  return transposeWindow(rows, shapeOf(total), builder.map("mul", {cotangent, unrounded}), builder);
}

void pinUnrounded(Value value, DenseSet<Value> &pinned) {
  const SetVector<Value> steps = stepsFromProducts(value);
  if (steps.empty())
    pin(value, pinned);
  for (Value step : steps) {
    Operation *op = step.getDefiningOp();
    for (unsigned number = 0; number < op->getNumOperands(); ++number)
      if (!steps.contains(op->getOperand(number)))
        pin(op->getOperand(number), pinned);
    pinned.insert(step);
    if (!isNarrow(elementOf(step)))
      continue;
    OpBuilder builder(op->getNextNode());
    auto narrow = MapOp::create(builder, op->getLoc(), step.getType(), "convert", step);
    step.replaceUsesWithIf(narrow, [&](OpOperand &use) {
      Operation *user = use.getOwner();
      return !isa<MapOp, ReduceOp, DerivativeOp>(user) &&
             !(isa<ViewOp>(user) && steps.contains(user->getResult(0)));
    });
    step.setType(fuse::TensorType::get(shapeOf(step), builder.getF32Type()));
  }
}

void pinShift(Value scores) {
  for (Operation *user : scores.getUsers())
    if (auto shift = dyn_cast<MapOp>(user); shift && shift.getFunction() == "sub")
      shift.setFunction("sub_apart");
  if (!scores.getDefiningOp())
    return;
  OpBuilder builder(scores.getDefiningOp()->getNextNode());
  auto single = MapOp::create(builder, scores.getLoc(), scores.getType(), "single", scores);
  scores.replaceAllUsesExcept(single, single);
}

bool isWorthKeeping(const WeightedMean &mean) {
  auto isThin = [](Value step) {
    auto product = step.getDefiningOp<ContractOp>();
    return product && llvm::any_of(product->getOperands(), [&](Value operand) {
             return usualElementsOf(step) * usualDepthOf(product) <
                    kFewestUses * usualElementsOf(skipViews(operand));
           });
  };
  const SetVector<Value> steps = stepsFromProducts(mean.scores());
  return !steps.empty() && llvm::none_of(steps, isThin) &&
         usualElementsOf(mean.scores()) >= kFewestWeights * usualElementsOf(mean.total());
}

} // namespace fusec::gradients
