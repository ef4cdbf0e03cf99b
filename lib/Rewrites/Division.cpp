// A division by a value that many elements share becomes a product with its reciprocal. That
// rounds once more, and makes x / x less than 1, so a step corrects it wherever that could be told.

#include "Rewrites/Rules.h"
#include "Scalar/Edges.h"
#include "Scalar/Rounding.h"

#include <cmath>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// Bounds each search, so that compile time stays linear in the program.
constexpr size_t kMaxSearch = 64;

bool isPowerOfTwo(double value) {
  int exponent = 0;
  return std::abs(std::frexp(value, &exponent)) == 0.5;
}

/// Whether no element is so near zero, without being zero, that its reciprocal would overflow, or
/// that a rounding error of it would underflow.
bool avoidsSubnormals(Value value, int depth = 4) {
  if (std::optional<double> number = constantOf(value))
    return isNormalFloat(*number * 0x1p-24);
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
    // Floats near such a number are far enough apart.
    std::optional<double> number = constantOf(operand);
    return number && std::abs(*number) > 0x1p-76;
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

/// Whether `op` gives an exact result for round operands, such as a quotient of exactly 1.
bool keepsRoundValues(Operation *op) {
  // A function that has a cheap form only approximates.
  if (auto map = dyn_cast<MapOp>(op)) {
    const ScalarFunction &function = map.getScalarFunction();
    return (function.deviceExact.empty() && function.deviceCoarse.empty()) ||
           function.name == "div";
  }
  return isa<ViewOp, GatherOp>(op) || isExtremum(op->getResult(0));
}

/// Whether a quotient's last bit could grow into more than a rounding error: at a jump, at the edge
/// of a domain, or, while it has met no sum of many terms or approximation, in the caller's hands.
/// With `mayCancel`, also in a sum of two.
bool canBeTold(Value quotient, bool mayCancel) {
  llvm::SmallSetVector<std::pair<Value, unsigned>, 16> reached;
  reached.insert({quotient, true});
  size_t uses = 0;
  for (size_t next = 0; next < reached.size(); ++next) {
    const auto [value, isRound] = reached[next];
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (++uses > kMaxSearch || (isRound && isa<YieldOp>(user)))
        return true;
      if (auto map = dyn_cast<MapOp>(user)) {
        const ScalarFunction &function = map.getScalarFunction();
        if (function.jumps || hasEdge(function, use.getOperandNumber()) ||
            (isRound && mayCancel && function.addsTwo()))
          return true;
      }
      // A product or a variance has rounding errors of its own, which hide this one.
      auto reduce = dyn_cast<ReduceOp>(user);
      if (isa<ContractOp>(user) ||
          (reduce && reduce.getNumResults() > 1 && !llvm::all_of(reduce.getStates(), isExtremum)))
        continue;
      for (Value result : user->getResults())
        reached.insert({result, isRound && keepsRoundValues(user)});
    }
  }
  return false;
}

Value multiplyByReciprocal(MapOp op, bool beforeJump, Rewriter &rewriter) {
  Value dividend = op.getOperand(0), divisor = op.getOperand(1);
  const unsigned rank = op.getType().getRank();
  if (std::optional<double> number = constantOf(divisor)) {
    if (!isNormalFloat(1 / *number) || !avoidsSubnormals(divisor))
      return {};
    // On a GPU, PyTorch too multiplies by the reciprocal of a number before it adds.
    if (isPowerOfTwo(*number) || !(beforeJump || canBeTold(op, /*mayCancel=*/false)))
      return rewriter.map("mul", {dividend, rewriter.constant(1 / *number, rank)});
    return rewriter.map("quotient",
                        {dividend, divisor, rewriter.constant(1 / roundToF32(*number), rank)});
  }
  const bool plain = !beforeJump && !canBeTold(op, /*mayCancel=*/true);
  if (constantOf(dividend) == 1)
    return plain ? rewriter.map("reciprocal", divisor) : Value();
  if (2 * rewriter.usualCount(shapeOf(divisor)) > rewriter.usualCount(shapeOf(op)) ||
      !avoidsSubnormals(divisor))
    return {};
  if (plain)
    return rewriter.map("mul", {dividend, rewriter.map("reciprocal", divisor)});
  Value inverse = rewriter.map("div", {rewriter.constant(1, rank), divisor});
  return rewriter.map("quotient", {dividend, divisor, inverse});
}

} // namespace

void avoidDivision(MapOp op, bool beforeJump, Rewriter &rewriter) {
  if (op.getFunction() == "reciprocal" && beforeJump) {
    Value one = rewriter.constant(1, op.getType().getRank());
    return rewriter.replaceOp(rewriter.map("div", {one, op.getOperand(0)}));
  }
  // The inverse that a `quotient` takes has to stay as exact as it is.
  auto isQuotient = [](Operation *user) {
    return isa<MapOp>(user) && cast<MapOp>(user).getFunction() == "quotient";
  };
  if (op.getFunction() != "div" ||
      (constantOf(op.getOperand(0)) == 1 && llvm::any_of(op->getUsers(), isQuotient)))
    return;
  if (Value product = multiplyByReciprocal(op, beforeJump, rewriter)) {
    rewriter.program().noteRewrite(
        "division is linear in its dividend: multiplied by a reciprocal instead");
    rewriter.replaceOp(product);
  }
}

} // namespace fusec::rewrites
