// The simplifications that change no value.

#include "Fuse/Cells.h"
#include "Rewrites/Rules.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

void tidyOp(ViewOp op, Rewriter &rewriter) {
  rewriter.replaceOp(rewriter.view(Window::of(op), op.getType().getElementType()));
}

void tidyOp(IotaOp op, Rewriter &rewriter) {
  rewriter.replaceOp(rewriter.iota(op.getIndex().getResult(0), shapeOf(op)));
}

/// The operand that `op` leaves as it is, if there is one. `x + 0` and `x - -0` turn -0 into 0.
Value unchangedOperand(MapOp op) {
  StringRef function = op.getFunction();
  auto is = [&](unsigned operand, double number) {
    return constantOf(op.getOperand(operand)) == number;
  };
  if ((llvm::is_contained({"mul", "div", "pow"}, function) && is(1, 1)) ||
      (function == "sub" && is(1, 0) && !std::signbit(constantOf(op.getOperand(1)).value_or(0))))
    return op.getOperand(0);
  if (function == "single" && registerTypeOf(op).isF32())
    return op.getOperand(0);
  if (function == "mul" && is(0, 1))
    return op.getOperand(1);
  if (function == "where" && constantOf(op.getOperand(0)))
    return op.getOperand(is(0, 0) ? 2 : 1);
  return {};
}

/// The result of a map of constants. Nothing if it is an integer that no constant can hold.
std::optional<double> foldNumbers(MapOp op, MutableArrayRef<double> numbers) {
  if (!meetsIntegers(op))
    return op.getScalarFunction().evaluate(numbers.data());
  for (auto [number, operand] : llvm::zip_equal(numbers, op.getInputs()))
    number = cellOfNumber(elementTypeOf(operand), number);
  const double cell = functionOnCells(op)(numbers.data());
  if (!isInteger(op))
    return cell;
  const int64_t value = integerIn(elementTypeOf(op.getType()), cell);
  return fitsDouble(value) ? std::optional(static_cast<double>(value)) : std::nullopt;
}

/// A map broadcasts its operands, so a view need not repeat one beside another that is that large.
void dropExpansions(MapOp op, Rewriter &rewriter) {
  for (OpOperand &operand : op->getOpOperands()) {
    auto view = operand.get().getDefiningOp<ViewOp>();
    if (!view || Window::of(view).narrowed().extents == shapeOf(view))
      continue;
    operand.set(rewriter.view(Window::of(view).narrowed(), view.getType().getElementType()));
    if (joinShapes(op.getInputs()) != shapeOf(op))
      operand.set(view);
  }
}

void tidyOp(MapOp op, Rewriter &rewriter) {
  SmallVector<double> numbers;
  for (Value operand : op.getInputs())
    if (std::optional<double> number = constantOf(operand))
      numbers.push_back(*number);
  Value simpler = unchangedOperand(op);
  if (numbers.size() == op.getNumOperands())
    if (std::optional<double> number = foldNumbers(op, numbers))
      simpler = rewriter.constant(*number, shapeOf(op));
  // An index needs no 64 bits on its way to a float.
  if (auto counter = op.getOperand(0).getDefiningOp<IotaOp>();
      counter && op.getFunction() == "cast" && !isInteger(op))
    simpler = rewriter.iota(counter.getIndex().getResult(0), shapeOf(op));
  if (simpler)
    rewriter.replaceOp(simpler);
  else
    dropExpansions(op, rewriter);
}

void tidyOp(ReduceOp op, Rewriter &rewriter) {
  for (Value input : op.getInputs())
    if (!llvm::all_of(op.getAxes(), [&](int64_t axis) { return typeOf(input).isUnit(axis); }))
      return;
  if (op.getNumOperands() == op.getNumResults()) {
    rewriter.replaceOp(SmallVector<Value>(op.getInputs()));
    return;
  }
  Value x = op.getOperand(0), one = rewriter.constant(1, typeOf(x).getRank());
  if (op.getMonoid() == "moments")
    rewriter.replaceOp({one, x, rewriter.map("sub", {x, x})}); // NaN unless x is finite
  else if (op.getMonoid() == "logsumexp")
    rewriter.replaceOp({x, one});
  else if (op.getMonoid() == "extremes")
    rewriter.replaceOp({x, x});
}

} // namespace

void tidy(Operation *op, Rewriter &rewriter) {
  if (fuse::isInteger(op->getResult(0)))
    rewriter.setElement(elementTypeOf(op->getResult(0)));
  TypeSwitch<Operation *>(op).Case<ViewOp, IotaOp, MapOp, ReduceOp>(
      [&](auto typed) { tidyOp(typed, rewriter); });
}

} // namespace fusec::rewrites
