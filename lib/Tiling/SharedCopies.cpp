#include "Tiling/SharedCopies.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace fusec::tiling {

using namespace fuse;

/// Whether the groups compute the same, in whatever order they take their inputs.
static bool areTwins(GroupOp first, GroupOp second) {
  IRMapping twins;
  for (auto [input, argument] : llvm::zip(second.getInputs(), second.getBody()->getArguments())) {
    const auto place = llvm::find(first.getInputs(), input);
    if (place == first.getInputs().end())
      return false;
    twins.map(first.getBody()->getArgument(place - first.getInputs().begin()), argument);
  }
  return first.getResultTypes() == second.getResultTypes() &&
         llvm::equal(*first.getBody(), *second.getBody(), [&](Operation &one, Operation &other) {
           return OperationEquivalence::isEquivalentTo(
               &one, &other, [&](Value a, Value b) { return success(twins.lookupOrNull(a) == b); },
               [&](Value a, Value b) { twins.map(a, b); }, OperationEquivalence::IgnoreLocations);
         });
}

void shareCopies(ProgramOp program) {
  SmallVector<GroupOp> copies;
  for (GroupOp group : llvm::make_early_inc_range(program.getOps<GroupOp>())) {
    if (group.getDeclined() != kCopyReason)
      continue;
    const auto *twin = llvm::find_if(copies, [&](GroupOp one) { return areTwins(one, group); });
    if (twin == copies.end()) {
      copies.push_back(group);
    } else {
      group->replaceAllUsesWith(*twin);
      group.erase();
    }
  }
}

} // namespace fusec::tiling
