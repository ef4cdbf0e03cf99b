#include "Loops/Words.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"

using namespace mlir;

namespace fusec {

SmallVector<Term, 6> termsOf(int64_t parts) {
  SmallVector<Term, 6> terms;
  for (int64_t order : llvm::reverse(llvm::seq(parts)))
    for (int64_t columns : llvm::seq(order + 1))
      terms.push_back({order - columns, columns});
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
  return hasCoarseProduct(graph) ? WordForm::Rounded : WordForm::Split;
}

int64_t maxRunOf(const LoopGraph &graph) {
  const bool isFinest = graph.contraction()->op()->hasAttr(fuse::kFinest);
  if (!isSplit(wordFormOf(graph)))
    return isFinest ? kFinestRun : 1 << 15;
  return isFinest ? 72 : 256;
}

} // namespace fusec
