// Whether a sum moves into the operands of a product, and in which arithmetic.
//
// A sum of results averages their rounding errors, and one product of summed operands does not.
// Where the result cancels, a product with n times fewer terms errs up to the root of n times as
// much. So it must be more precise than the one that it replaces, unless n is very small.

#include "Fuse/Marks.h"
#include "Rewrites/Fold.h"
#include "Rewrites/SummedProduct.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// The root of this is 2, the least that any bound allows over PyTorch's error.
constexpr double kMaxShrinkAtOwnPrecision = 4;
/// The finest product errs by 2e-7, and a sum of k FMAs by 1.8e-8 * sqrt(k), or by 3e-7 if it is
/// summed in blocks. So the bound of `f32` allows this n for each of the k, and this n at most.
constexpr double kShrinkForEachTerm = 0.13, kMaxShrinkInFloat32 = 36;
/// How many times longer a term takes in float64 than in a split product, and there than in TF32.
constexpr double kWideCost = 12, kSplitCost = 3;
/// A product in float64 takes no longer than a launch with this many terms, and no longer than
/// reading its operands with this many for each of their elements.
constexpr double kFreeTerms = 1 << 26, kFreeTermsPerElement = 8;

enum class Arithmetic : uint8_t {
  Own,     ///< That of the program's mode.
  Float32, ///< That of the `f32` mode.
  Finest,
  Float64,
};

/// The share of the product's terms that exist, from the first few values of each variable.
double liveShareOf(ContractOp op, const Rewriter &rewriter) {
  constexpr int64_t kMostValues = 16;
  const Exprs shape = op.getTermShape();
  const SmallVector<int64_t> symbols = llvm::map_to_vector(
      rewriter.program().getSignature().getDims(), [](OpenDimAttr dim) { return dim.getUsual(); });
  auto valuesOf = [&](unsigned variable) {
    return std::clamp<int64_t>(rewriter.program().getUsual(shape[variable]), 1, kMostValues);
  };
  double share = 1;
  const IntegerSet set =
      op.getLive().value_or(IntegerSet::get(0, 0, getAffineConstantExpr(0, op.getContext()), true));
  for (unsigned number = 0; number < set.getNumConstraints(); ++number) {
    const Axes used = variablesOf(set.getConstraint(number));
    if (used.size() > 3)
      continue;
    const int64_t points = llvm::product_of(llvm::map_range(used, valuesOf));
    SmallVector<int64_t> point(shape.size(), 0);
    double inside = 0;
    for (int64_t setting = 0; setting < points; ++setting) {
      int64_t rest = setting;
      for (unsigned variable : used)
        point[variable] = std::exchange(rest, rest / valuesOf(variable)) % valuesOf(variable);
      const int64_t value = evaluate(set.getConstraint(number), point, symbols);
      inside += (set.isEq(number) ? value == 0 : value >= 0) ? 1 : 0;
    }
    share *= std::max(inside, 1.0) / static_cast<double>(points);
  }
  return share;
}

/// The cheapest that keeps the bound, for `terms` that stand for all of `op`, and are multiplied
/// `halves` times over. Nothing if it would take longer than `op`.
std::optional<Arithmetic> chooseArithmetic(ContractOp op, bool isFixed, double terms, double halves,
                                           const Rewriter &rewriter) {
  const Value sources[] = {storageOf(op.getLhs()), storageOf(op.getRhs())};
  const double elements = usualElementsOf(sources[0]) + usualElementsOf(sources[1]);
  if (isWide(op) || terms * halves <= std::max(kFreeTerms, kFreeTermsPerElement * elements))
    return Arithmetic::Float64;

  // PyTorch multiplies 16-bit operands exactly, and TF32 would round their sums.
  const bool has16Bits = llvm::all_of(
      op.getOperands(), [](Value operand) { return typeOf(operand).getElementBytes() == 2; });
  const bool isCoarse = has16Bits || rewriter.program().getPrecision() == Precision::TF32;
  const bool wasSummed = op->hasAttr(kKeepsFloat32) || llvm::any_of(sources, [](Value source) {
                           return source.getDefiningOp<ReduceOp>();
                         });
  const double before = rewriter.usualCount(op.getTermShape()) * liveShareOf(op, rewriter);
  const double shrink = before / terms, depth = before / usualElementsOf(op);
  const double share = halves / shrink * (isCoarse ? kSplitCost : 1);
  if (isFixed && shrink <= kMaxShrinkAtOwnPrecision && !has16Bits && !wasSummed)
    return Arithmetic::Own;
  if (isFixed && isCoarse)
    return share < 1 ? std::optional(Arithmetic::Float32) : std::nullopt;
  if (isFixed && !wasSummed && shrink <= std::min(kShrinkForEachTerm * depth, kMaxShrinkInFloat32))
    return Arithmetic::Finest;
  return share * kWideCost < 0.5 ? std::optional(Arithmetic::Float64) : std::nullopt;
}

/// In float32, the operands are averaged rather than summed, since their sum could overflow where
/// no product does. A power of two does that exactly.
Value build(const SummedProduct &unsummed, Arithmetic arithmetic, int64_t count, double smallSize,
            bool keepsInfinities, Rewriter &rewriter) {
  const bool isWide = arithmetic == Arithmetic::Float64;
  const auto scale = static_cast<double>(isWide ? 1 : llvm::bit_ceil<uint64_t>(count));
  rewriter.setElement(isWide ? ElementType::F64 : ElementType::F32);
  SummedProduct product = unsummed;
  product.scaleBy(1 / scale);
  product.sumSides(smallSize, rewriter);
  if (keepsInfinities)
    product.keepInfinities(unsummed, smallSize, rewriter);
  SmallVector<StringLiteral> marks;
  if (arithmetic == Arithmetic::Float32 || arithmetic == Arithmetic::Finest)
    marks.push_back(kKeepsFloat32);
  if (arithmetic == Arithmetic::Finest)
    marks.push_back(kFinest);
  const Value mean = product.build(marks, rewriter);
  rewriter.setElement(ElementType::F64);
  return multiply(mean, scale, rewriter);
}

} // namespace

Value sumOperandsFirst(const Window &window, ArrayRef<unsigned> axes, bool keepsInfinities,
                       Rewriter &rewriter) {
  auto op = window.source.getDefiningOp<ContractOp>();
  std::optional<SummedProduct> plain = op ? SummedProduct::of(window, axes) : std::nullopt;
  if (!plain)
    return {};
  // A wider filter leaves more products than a pooled input, but stores next to nothing.
  SummedProduct widened = *plain;
  widened.widenFilters();
  const std::optional<int64_t> count = asConstant(countOf(window, axes));
  for (auto [product, smallSize] : {std::pair(&*plain, 0.0), std::pair(&widened, kSmallTensor)}) {
    SummedProduct summed = *product;
    if (!summed.sumSides(smallSize, rewriter))
      continue;
    const auto halves = static_cast<double>(keepsInfinities ? summed.halvesForInfinities() : 1);
    if (halves == 0 ||
        halves * summed.countWork(rewriter) > rewriter.usualCount(op.getTermShape()) / 2)
      continue;
    if (const std::optional<Arithmetic> arithmetic =
            chooseArithmetic(op, count.has_value(), summed.countTerms(rewriter), halves, rewriter))
      return build(*product, *arithmetic, count.value_or(1), smallSize, keepsInfinities, rewriter);
  }
  return {};
}

} // namespace fusec::rewrites
