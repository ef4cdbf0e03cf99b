#include "Fuse/Groups.h"

#include "Fuse/Marks.h"

namespace fusec::fuse {

bool runsInStages(GroupOp group) {
  return llvm::any_of(group.getOps<ContractOp>(),
                      [](ContractOp product) { return chainOf(product) || hasStages(product); });
}

bool readsAnyLayout(mlir::Operation *op) {
  auto group = llvm::dyn_cast<GroupOp>(op);
  return group && group.getOps<GatherOp>().empty() && !runsInStages(group);
}

} // namespace fusec::fuse
