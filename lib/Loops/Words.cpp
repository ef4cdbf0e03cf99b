#include "Loops/Words.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"

using namespace mlir;

namespace fusec {

ArrayRef<ArrayRef<Term>> phasesOf(WordForm form) {
  static constexpr Term kHigh[] = {{0, 0}}, kCross[] = {{0, 1}, {1, 0}};
  static const ArrayRef<Term> kWhole[] = {kHigh}, kSplit[] = {kCross, kHigh};
  if (isSplit(form))
    return kSplit;
  return kWhole;
}

int64_t termsOf(WordForm form) {
  return llvm::sum_of(
      llvm::map_range(phasesOf(form), [](auto terms) { return std::ssize(terms); }));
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
  return hasCoarseProduct(graph) ? WordForm::Rounded : WordForm::Split;
}

int64_t maxRunOf(const LoopGraph &graph) {
  const bool isFinest = graph.contraction()->op()->hasAttr(fuse::kFinest);
  if (!isSplit(wordFormOf(graph)))
    return isFinest ? kFinestRun : 1 << 15;
  return isFinest ? 72 : 256;
}

} // namespace fusec
