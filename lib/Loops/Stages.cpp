#include "Loops/Stages.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"

using namespace mlir;

namespace fusec {

bool dependsOn(const Node &root, const Node &node) {
  bool found = false;
  LoopGraph::walk(root, [&](const Node &below) { found |= &below == &node; });
  return found;
}

Ref operandFrom(const Node &fold, const Node &node) {
  const auto found =
      llvm::filter_to_vector(fold.operands, [&](Ref ref) { return dependsOn(*ref.node, node); });
  return found.size() == 1 ? found.front() : Ref();
}

Ref otherThan(Ref operand, const Node &product) {
  return product.operands[product.operands[0] == operand ? 1 : 0];
}

std::optional<unsigned> columnOf(const Node &product, Ref rows) {
  if (!rows.node || product.kind != Node::Kind::Contract || product.folded.size() != 1 ||
      !product.bounds.empty() || !fuse::suitsTensorCores(cast<fuse::ContractOp>(product.op())))
    return std::nullopt;
  const IndexSet kept = otherThan(rows, product).node->axes - setOf(product.folded);
  if (kept.count() != 1 || rows.node->axes.intersects(kept))
    return std::nullopt;
  return kept.find_first();
}

bool hasMark(const LoopGraph &graph, StringRef mark) {
  return llvm::any_of(graph.nodes, [&](const Node &node) {
    return node.kind == Node::Kind::Contract && node.op()->hasAttr(mark);
  });
}

bool suitsStages(const LoopGraph &graph) {
  if (graph.overused || graph.indexed || !graph.summaries.empty() || !graph.riders.empty())
    return false;
  SetVector<Type> types;
  for (const Node &node : graph.nodes) {
    if (node.kind == Node::Kind::Check)
      return false;
    if (node.kind != Node::Kind::Contract)
      continue;
    if (fuse::isWide(node.value) || node.op()->hasAttr(fuse::kKeepsFloat32) ||
        node.op()->hasAttr(fuse::kFinest))
      return false;
    for (Value operand : node.op()->getOperands())
      types.insert(fuse::typeOf(operand).getElementType());
  }
  return types.size() == 1;
}

void DigitList::addRest(const LoopGraph &graph, fuse::Level level, unsigned axis) {
  if (fuse::asConstant(graph.axes[axis].extent).value_or(INT64_MAX) > covered[axis])
    add({level, axis, fuse::Digit::kRest, covered[axis]});
}

SmallVector<fuse::Digit, 16> DigitList::byLevel() const {
  SmallVector<fuse::Digit, 16> sorted = digits;
  std::ranges::stable_sort(sorted, {}, &fuse::Digit::level);
  return sorted;
}

} // namespace fusec
