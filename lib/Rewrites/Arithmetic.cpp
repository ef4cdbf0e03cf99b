// Cheaper forms of elementwise arithmetic, each within a rounding or two of what was written.

#include "Rewrites/Rules.h"

#include <cmath>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

bool isNormalFloat(double value) { return std::isnormal(static_cast<float>(value)); }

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

/// `operand * number` or `operand + number`.
struct ConstantStep {
  Value operand;
  double number;
  bool scales;

  static std::optional<ConstantStep> of(Value value) {
    auto op = value.getDefiningOp<MapOp>();
    if (!op)
      return std::nullopt;
    StringRef function = op.getFunction();
    if (function == "neg")
      return ConstantStep{op.getOperand(0), -1, true};
    if (!llvm::is_contained({"add", "sub", "mul", "div"}, function))
      return std::nullopt;
    bool scales = op.getScalarFunction().linearity != Linearity::Joint;
    if (std::optional<double> right = constantOf(op.getOperand(1))) {
      double number = function == "div" ? 1 / *right : function == "sub" ? -*right : *right;
      return ConstantStep{op.getOperand(0), number, scales};
    }
    std::optional<double> left = constantOf(op.getOperand(0));
    if (left && (function == "add" || function == "mul"))
      return ConstantStep{op.getOperand(1), *left, scales};
    return std::nullopt;
  }

  Value build(Rewriter &rewriter) const {
    if (number == (scales ? 1 : 0))
      return operand;
    return rewriter.map(scales ? "mul" : "add",
                        {operand, rewriter.constant(number, typeOf(operand).getRank())});
  }
};

/// The one step that does `outer` after the step that gave its operand, if that is as accurate.
std::optional<ConstantStep> joinSteps(const ConstantStep &outer, Rewriter &rewriter) {
  Window window = Window::whole(outer.operand);
  if (auto view = outer.operand.getDefiningOp<ViewOp>(); view && !view.getFill())
    window = Window::of(view);
  std::optional<ConstantStep> inner = ConstantStep::of(window.source);
  if (!inner || inner->scales != outer.scales || !outer.operand.hasOneUse() ||
      !window.source.hasOneUse())
    return std::nullopt;
  double number = outer.scales ? inner->number * outer.number : inner->number + outer.number;
  // In (x - 10000) + 0.001 the first step may be exact, and a rounded 9999.999 is not.
  bool keepsAccuracy = outer.scales ? isNormalFloat(number)
                                    : std::abs(inner->number) <= 4 * std::abs(outer.number) ||
                                          static_cast<float>(number) == number;
  if (!keepsAccuracy || !std::isfinite(number))
    return std::nullopt;
  return ConstantStep{rewriter.view(window.onto(inner->operand)), number, outer.scales};
}

Value multiplyByReciprocal(MapOp op, Rewriter &rewriter) {
  Value dividend = op.getOperand(0), divisor = op.getOperand(1);
  if (constantOf(dividend) == 1)
    return rewriter.map("reciprocal", divisor);
  if (2 * rewriter.usualCount(shapeOf(divisor)) > rewriter.usualCount(shapeOf(op)) ||
      constantOf(divisor) || !avoidsSubnormals(divisor))
    return {};
  return rewriter.map("mul", {dividend, rewriter.map("reciprocal", divisor)});
}

} // namespace

DenseSet<Operation *> findMapsBeforeJumps(ProgramOp program) {
  DenseSet<Operation *> found;
  for (Operation &op : llvm::reverse(*program.getBody())) {
    auto map = dyn_cast<MapOp>(op);
    if ((map && map.getScalarFunction().jumps) || found.contains(&op))
      for (Value operand : op.getOperands())
        if (isa_and_present<MapOp, ViewOp>(operand.getDefiningOp()))
          found.insert(operand.getDefiningOp());
  }
  return found;
}

void foldArithmetic(MapOp op, bool beforeJump, Rewriter &rewriter) {
  static constexpr StringLiteral kReciprocalNote =
      "division is linear in its dividend: multiplied by a reciprocal instead";
  auto replace = [&](Value value, StringRef note) {
    rewriter.program().noteRewrite(note);
    rewriter.replaceOp(value);
  };
  bool divides = op.getFunction() == "div";
  std::optional<ConstantStep> step = ConstantStep::of(op);
  if (!step) {
    if (Value product = divides && !beforeJump ? multiplyByReciprocal(op, rewriter) : Value())
      replace(product, kReciprocalNote);
  } else if (std::optional<ConstantStep> joined =
                 beforeJump ? std::nullopt : joinSteps(*step, rewriter)) {
    replace(joined->build(rewriter), step->scales
                                         ? "products are associative: joined constant scales"
                                         : "sums are associative: joined constant offsets");
  } else if (divides && isNormalFloat(step->number) &&
             (!beforeJump || isPowerOfTwo(step->number))) {
    replace(step->build(rewriter), kReciprocalNote);
  } else if (!step->scales && step->number == 0) {
    replace(step->operand, "zero is the identity of sums: dropped an offset of zero");
  }
}

} // namespace fusec::rewrites
