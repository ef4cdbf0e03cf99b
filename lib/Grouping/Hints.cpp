#include "Grouping/Hints.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

constexpr StringLiteral kMark = "recomputed";

bool bypassesStore(ArrayRef<Value> stored, ArrayRef<Operation *> ops) {
  return llvm::any_of(stored, [&](Value value) {
    return isPinned(value) && llvm::any_of(value.getUsers(), [&](Operation *user) {
             return llvm::is_contained(ops, user);
           });
  });
}

void markRecomputed(ProgramOp program) {
  // For each value that a hint reaches, the elements of the smallest such hint.
  DenseMap<Value, double> reached;
  auto reach = [&](Value value, double elements) {
    double &least = reached.try_emplace(value, elements).first->second;
    least = std::min(least, elements);
  };
  for (Operation &op : llvm::reverse(program.getBody()->without_terminator()))
    for (Value value : op.getResults()) {
      if (isResultOf(value, "recompute"))
        reach(value, usualElementsOf(value));
      const double least = reached.lookup_or(value, HUGE_VAL);
      if (isPinned(value) || usualElementsOf(value) < least)
        continue;
      op.setAttr(kMark, UnitAttr::get(op.getContext()));
      if (!isa<ContractOp>(op))
        for (Value operand : op.getOperands())
          reach(operand, least);
    }
}

bool isRecomputed(Value value) {
  return value.getDefiningOp() && value.getDefiningOp()->hasAttr(kMark);
}

SmallVector<std::string> findUnmetHints(ProgramOp program) {
  SmallVector<std::string> messages;
  for (GroupOp group : program.getOps<GroupOp>())
    for (auto [value, output] :
         llvm::zip(group.getBody()->getTerminator()->getOperands(), group.getOutputs())) {
      if (!isRecomputed(value) || llvm::none_of(output.getUsers(), llvm::IsaPred<GroupOp>))
        continue;
      const bool isResult = llvm::any_of(output.getUsers(), llvm::IsaPred<YieldOp>);
      auto position = value.getLoc()->findInstanceOf<FileLineColLoc>();
      messages.push_back(llvm::formatv(
          "'{0}'{1} is read from memory in spite of recompute(): {2}", nameOf(value),
          position ? " of line " + std::to_string(position.getLine()) : "",
          isResult ? "it is a result, and so is stored anyway" : group.getDeclined().value_or("")));
    }
  return messages;
}

} // namespace fusec
