#include "Loops/Prune.h"

using namespace mlir;

namespace fusec {

void prune(fuse::GroupOp group) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*group.getBody())))
    if (!isa<fuse::YieldOp>(op) && op.use_empty())
      op.erase();
  for (unsigned input = group.getBody()->getNumArguments(); input-- > 0;)
    if (group.getBody()->getArgument(input).use_empty()) {
      group.getBody()->eraseArgument(input);
      if (input < group.getInputs().size())
        group.getInputsMutable().erase(input);
    }
}

} // namespace fusec
