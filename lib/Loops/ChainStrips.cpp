#include "Loops/ChainStrips.h"

#include "Fuse/Elements.h"
#include "Loops/ChainMasks.h"

namespace fusec {

/// A spare warp has few registers.
static constexpr size_t kMaxStripNodes = 24;

ChainStrips::ChainStrips(const LoopGraph &graph, const Chain &chain) {
  auto isCovered = [&](Ref ref) { return covered.contains(ref.node); };
  for (const Node *node : chain.inside)
    if (node->axes.test(chain.stream) && !node->axes.test(chain.row) &&
        (node->kind == Node::Kind::Load || node->kind == Node::Kind::Gather ||
         llvm::any_of(node->operands, isCovered)))
      covered.insert(node);
  if (covered.size() > kMaxStripNodes)
    covered.clear();
  if (covered.empty())
    return;
  llvm::DenseSet<const Node *> read(llvm::from_range, chain.made);
  const ChainMasks masks(graph, chain);
  for (const Node *node : chain.inside)
    if (!covered.contains(node) && !masks.isOnlyTested(*node))
      for (Ref operand : node->operands)
        read.insert(operand.node);
  for (const Node *node : chain.inside)
    if (covered.contains(node) && read.contains(node) && !masks.isOnlyTested(*node))
      values.push_back(node);
}

int64_t ChainStrips::bytes() const {
  int64_t sum = 0;
  for (const Node *node : values)
    sum += fuse::registerBytesOf(node->value);
  return sum;
}

} // namespace fusec
