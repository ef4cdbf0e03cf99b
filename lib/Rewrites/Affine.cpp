// Scales and offsets in a row become one multiply-add, whose coefficients are computed on the small
// tensors that they come from.
//
// In (x - 10000) * 0.1 the difference may be exact, and x * 0.1 - 1000 is not. So an offset is
// regrouped only if x has just been rounded anyway, by as much as the regrouping can lose.

#include "Rewrites/Rules.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// Computing a coefficient is as good as free if this many elements share it.
constexpr double kMinSharing = 16;

/// `factor * tensor`, or just `factor` where there is no tensor.
struct Coefficient {
  double factor = 1;
  std::optional<Window> tensor;

  /// A constant that cannot push an ordinary tensor out of float32's range.
  bool isModerate() const { return std::abs(factor) > 0x1p-40 && std::abs(factor) < 0x1p40; }
};

/// `operand * coefficient` or `operand + coefficient`, over the variables of the last step.
struct Step {
  Window operand;
  Coefficient coefficient;
  bool scales;
};

/// Whether the elements come from a product, and so hold a rounding error of their own.
bool isRounded(Value value, int depth = 8) {
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0 || isa<ContractOp>(op))
    return op && depth > 0;
  auto map = dyn_cast<MapOp>(op);
  if (map && map.getFunction() == "mul" && !constantOf(map.getOperand(0)) &&
      !constantOf(map.getOperand(1)))
    return true;
  bool passesOn = map ? map.getFunction() == "mul"
                      : isa<ViewOp>(op) || (isa<ReduceOp>(op) && op->getNumResults() == 1);
  return passesOn && llvm::any_of(op->getOperands(),
                                  [&](Value operand) { return isRounded(operand, depth - 1); });
}

class Joiner {
public:
  Joiner(MapOp op, Rewriter &rewriter) : op(op), rewriter(rewriter) {}

  void run() {
    std::optional<Step> last = stepOf(Window::whole(op));
    if (!last)
      return;
    if (!last->scales && !last->coefficient.tensor && last->coefficient.factor == 0)
      return replace(rewriter.view(last->operand),
                     "zero is the identity of sums: dropped an offset of zero");
    std::optional<Step> before = stepBefore(*last);
    if (!before)
      return;
    if (before->scales == last->scales) {
      if (std::optional<Step> joined = join(*before, *last))
        replace(apply(*joined, rewriter.view(joined->operand)),
                last->scales ? "products are associative: joined scales"
                             : "sums are associative: joined offsets");
    } else if (last->scales) {
      distribute(*before, *last);
    }
  }

private:
  void replace(Value value, StringRef note) {
    rewriter.program().noteRewrite(note);
    rewriter.replaceOp(value);
  }

  /// Whether a tensor that varies wherever one of `parts` does is small beside the result.
  bool isShared(ArrayRef<Coefficient> parts) {
    Window all{op, Exprs(shapeOf(op))};
    for (const Coefficient &part : parts)
      if (part.tensor)
        all.index.append(part.tensor->index);
    return llvm::none_of(parts, [](const Coefficient &part) { return part.tensor.has_value(); }) ||
           kMinSharing * rewriter.usualCount(all.narrowed().extents) <=
               rewriter.usualCount(all.extents);
  }

  std::optional<Step> stepOf(const Window &window) {
    auto map = window.source.getDefiningOp<MapOp>();
    StringRef function = map ? map.getFunction() : "";
    if (function == "neg")
      return Step{window.onto(map.getOperand(0)), {-1}, true};
    if (function != "add" && function != "sub" && function != "mul")
      return std::nullopt;
    for (unsigned side = 0; side < (function == "sub" ? 1 : 2); ++side) {
      Value operand = map.getOperand(side), other = map.getOperand(1 - side);
      Coefficient coefficient{(function == "sub" ? -1 : 1) * constantOf(other).value_or(1)};
      if (!constantOf(other))
        coefficient.tensor = window.onto(other);
      if (shapeOf(operand) == shapeOf(map) && isShared(coefficient))
        return Step{window.onto(operand), coefficient, function == "mul"};
    }
    return std::nullopt;
  }

  /// The step that gives the operand of `step`, if nothing else needs it.
  std::optional<Step> stepBefore(const Step &step) {
    std::optional<Window> window = step.operand;
    if (window->source.hasOneUse() && window->source.getDefiningOp<ViewOp>())
      window = window->throughView();
    return window && !window->fill && window->source.hasOneUse() ? stepOf(*window) : std::nullopt;
  }

  Value build(const Coefficient &coefficient) {
    Value factor = rewriter.constant(coefficient.factor, op.getType().getRank());
    if (!coefficient.tensor)
      return factor;
    Value tensor = rewriter.view(coefficient.tensor->narrowed());
    if (std::abs(coefficient.factor) != 1)
      return rewriter.map("mul", {tensor, factor});
    return coefficient.factor == 1 ? tensor : rewriter.map("neg", tensor);
  }

  Value apply(const Step &step, Value operand) {
    if (!step.coefficient.tensor && step.coefficient.factor == (step.scales ? 1 : 0))
      return operand;
    return rewriter.map(step.scales ? "mul" : "add", {operand, build(step.coefficient)});
  }

  /// The one step that does both, if that is as accurate.
  std::optional<Step> join(const Step &first, const Step &second) {
    const Coefficient &a = first.coefficient, &b = second.coefficient;
    Step joined = first;
    if (a.tensor || b.tensor) {
      if (!isShared({a, b}) ||
          !(first.scales ? a.isModerate() && b.isModerate() : isRounded(first.operand.source)))
        return std::nullopt;
      Value both = rewriter.map(first.scales ? "mul" : "add", {build(a), build(b)});
      joined.coefficient = {1, Window::whole(op).onto(both)};
      return joined;
    }
    double number = first.scales ? a.factor * b.factor : a.factor + b.factor;
    joined.coefficient = {number};
    bool keepsAccuracy = first.scales ? isNormalFloat(number)
                                      : std::abs(a.factor) <= 4 * std::abs(b.factor) ||
                                            static_cast<float>(number) == number;
    return keepsAccuracy && std::isfinite(number) ? std::optional(joined) : std::nullopt;
  }

  /// Only a constant scale, since an infinite one would turn (x + a) * s into inf - inf.
  void distribute(Step offset, Step scale) {
    if (scale.coefficient.tensor || !scale.coefficient.isModerate() ||
        !isRounded(offset.operand.source))
      return;
    offset.coefficient.factor *= scale.coefficient.factor;
    scale.operand = offset.operand;
    if (std::optional<Step> before = stepBefore(offset); before && before->scales)
      scale = join(*before, scale).value_or(scale);
    replace(apply(offset, apply(scale, rewriter.view(scale.operand))),
            "products distribute over sums: made one multiply-add of an offset and a scale");
  }

  MapOp op;
  Rewriter &rewriter;
};

} // namespace

void joinAffineSteps(MapOp op, Rewriter &rewriter) { Joiner(op, rewriter).run(); }

} // namespace fusec::rewrites
