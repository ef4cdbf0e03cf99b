// A division by a value that many elements share becomes a product, for one more rounding.

#include "Rewrites/Rules.h"

#include <cmath>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

bool isPowerOfTwo(double value) {
  int exponent = 0;
  return std::abs(std::frexp(value, &exponent)) == 0.5;
}

/// Whether no element is so near zero, without being zero, that its reciprocal would overflow.
bool avoidsSubnormals(Value value, int depth = 4) {
  if (std::optional<double> number = constantOf(value))
    return isNormalFloat(*number);
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0)
    return false;
  if (auto view = dyn_cast<ViewOp>(op))
    return !view.getFill() && avoidsSubnormals(view.getSource(), depth - 1);
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    // A count, or a sum of exponentials of which the largest is 1.
    size_t component = cast<OpResult>(value).getResultNumber();
    return reduce.getMonoid() == "logsumexp"
               ? component == 1
               : reduce.getMonoidInfo().components[component] == "count";
  }
  auto map = dyn_cast<MapOp>(op);
  if (!map)
    return isa<IotaOp>(op);
  auto isLarge = [&](Value operand) {
    // Floats near such a number are further apart than the least normal one.
    std::optional<double> number = constantOf(operand);
    return number && std::abs(*number) > 0x1p-100;
  };
  auto isPositive = [&](Value operand) { return isLarge(operand) && *constantOf(operand) > 0; };
  auto isZeroOrNaN = [](Value operand) {
    auto difference = operand.getDefiningOp<MapOp>();
    return difference && difference.getFunction() == "sub" &&
           difference.getOperand(0) == difference.getOperand(1);
  };
  StringRef function = map.getFunction();
  if (function == "add" || function == "sub")
    return llvm::any_of(map.getInputs(), isLarge) ||
           (isZeroOrNaN(map.getOperand(1)) && avoidsSubnormals(map.getOperand(0), depth - 1));
  return function == "sqrt" || (function == "maximum" && llvm::any_of(map.getInputs(), isPositive));
}

Value multiplyByReciprocal(MapOp op, bool beforeJump, Rewriter &rewriter) {
  Value dividend = op.getOperand(0), divisor = op.getOperand(1);
  if (std::optional<double> number = constantOf(divisor)) {
    if (!isNormalFloat(1 / *number) || (beforeJump && !isPowerOfTwo(*number)))
      return {};
    return rewriter.map("mul", {dividend, rewriter.constant(1 / *number, op.getType().getRank())});
  }
  if (beforeJump)
    return {};
  if (constantOf(dividend) == 1)
    return rewriter.map("reciprocal", divisor);
  if (2 * rewriter.usualCount(shapeOf(divisor)) > rewriter.usualCount(shapeOf(op)) ||
      !avoidsSubnormals(divisor))
    return {};
  return rewriter.map("mul", {dividend, rewriter.map("reciprocal", divisor)});
}

} // namespace

void avoidDivision(MapOp op, bool beforeJump, Rewriter &rewriter) {
  if (op.getFunction() != "div")
    return;
  if (Value product = multiplyByReciprocal(op, beforeJump, rewriter)) {
    rewriter.program().noteRewrite(
        "division is linear in its dividend: multiplied by a reciprocal instead");
    rewriter.replaceOp(product);
  }
}

} // namespace fusec::rewrites
