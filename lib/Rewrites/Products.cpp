// Products of many factors.

#include "Rewrites/Rules.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {

void keepExponentApart(ReduceOp op, Rewriter &rewriter) {
  if (op.getMonoid() != "product" || !registerTypeOf(op.getResult(0)).isF32())
    return;
  const SmallVector<unsigned> axes(op.getAxes());
  const ValueRange state = rewriter.reduceToState("scaled_product", op.getInputs(), axes);
  rewriter.replaceOp(rewriter.map("unscaled", {state[0], state[1]}));
}

} // namespace fusec::rewrites
