#include "Loops/Words.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"

using namespace mlir;

namespace fusec {

SmallVector<Term, 3> termsOf(int64_t order) {
  return llvm::map_to_vector<3>(llvm::seq(order + 1),
                                [&](int64_t columns) { return Term{order - columns, columns}; });
}

double instructionsPerStep(WordForm form, int64_t paired) {
  return isSplit(form) ? 3 + static_cast<double>(paired % 2) / static_cast<double>(paired) : 1;
}

double wordsPerElement(WordForm form, int64_t paired) {
  return isSplit(form) ? 1.5 + 1.5 * static_cast<double>(paired % 2) / static_cast<double>(paired)
                       : 1;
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
