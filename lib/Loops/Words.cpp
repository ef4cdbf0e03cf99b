#include "Loops/Words.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"

using namespace mlir;

namespace fusec {

/// A sum of n FMAs errs by about 1.8e-8 * sqrt(n), and a product may err four times as much, since
/// cancellation magnifies both alike. Paired words err by 7e-7, or by 8e-7 beside truncated
/// columns, whatever the length. These are the lengths beyond which that is enough. Terms that are
/// zeros spare the FMAs their roundings, so no length is enough for a product that is magnified.
static constexpr double kFewestPaired = 512, kFewestTruncated = 4096;

ArrayRef<ArrayRef<Term>> phasesOf(WordForm form) {
  static constexpr Term kHigh[] = {{0, 0}}, kPaired[] = {{1, 1}}, kCross[] = {{0, 1}, {1, 0}};
  static const ArrayRef<Term> kWhole[] = {kHigh}, kTwo[] = {kPaired, kHigh},
                              kThree[] = {kCross, kHigh};
  if (!isSplit(form))
    return kWhole;
  return form == WordForm::Paired ? kTwo : kThree;
}

int64_t termsOf(WordForm form) {
  return llvm::sum_of(
      llvm::map_range(phasesOf(form), [](auto terms) { return std::ssize(terms); }));
}

/// The fewest terms that a result has. An open size counts as 1, and an axis that decides which
/// terms exist, as the taps of a transposed convolution do, with three quarters of its extent.
static double fewestTerms(const LoopGraph &graph) {
  const Node &product = *graph.contraction();
  double terms = 1;
  for (unsigned axis : product.folded) {
    const auto extent = static_cast<double>(fuse::asConstant(graph.axes[axis].extent).value_or(1));
    const bool decides = llvm::any_of(
        product.bounds, [&](const Bound &bound) { return bound.index.isFunctionOfDim(axis); });
    terms *= decides ? std::max(1.0, extent * 3 / 4) : extent;
  }
  return terms;
}

Type narrowTypeOf(const LoopGraph &graph) {
  auto product = cast<fuse::ContractOp>(graph.contraction()->op());
  const Type type = product.getLhs().getType().getElementType();
  return type.getIntOrFloatBitWidth() == 16 && type == product.getRhs().getType().getElementType()
             ? type
             : Type();
}

bool hasCoarseProduct(const LoopGraph &graph) {
  const Node *product = graph.contraction();
  return product && !fuse::isWide(product->value) && !product->op()->hasAttr(fuse::kKeepsFloat32) &&
         (graph.program().getPrecision() == fuse::Precision::TF32 || narrowTypeOf(graph));
}

WordForm wordFormOf(const LoopGraph &graph) {
  if (narrowTypeOf(graph))
    return WordForm::Exact;
  if (hasCoarseProduct(graph))
    return WordForm::Rounded;
  Operation *product = graph.contraction()->op();
  if (product->hasAttr(fuse::kFinest))
    return WordForm::Triple;
  if (product->hasAttr(fuse::kKeepsFloat32))
    return WordForm::Paired;
  return fewestTerms(graph) > kFewestPaired && !product->hasAttr(fuse::kMagnified)
             ? WordForm::Paired
             : WordForm::Triple;
}

int64_t maxRunOf(const LoopGraph &graph) {
  const bool isFinest = graph.contraction()->op()->hasAttr(fuse::kFinest);
  if (!isSplit(wordFormOf(graph)))
    return isFinest ? kFinestRun : 1 << 15;
  return isFinest ? 72 : 256;
}

bool mayTruncateColumns(const LoopGraph &graph) {
  return wordFormOf(graph) == WordForm::Paired && fewestTerms(graph) > kFewestTruncated;
}

} // namespace fusec
