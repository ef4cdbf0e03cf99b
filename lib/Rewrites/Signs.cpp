// Products are odd in each operand, and rounding treats both signs alike.

#include "Rewrites/Rules.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {

void negateAfterProduct(ContractOp op, Rewriter &rewriter) {
  if (fuse::isInteger(op.getResult()))
    return;
  for (OpOperand &operand : op->getOpOperands()) {
    auto view = operand.get().getDefiningOp<ViewOp>();
    auto negation = (view ? view.getSource() : operand.get()).getDefiningOp<MapOp>();
    if (!negation || negation.getFunction() != "neg" ||
        negation.getOperand(0).getType() != negation.getType() ||
        (view && view.getFill().value_or(APFloat(0.0)).isNonZero()))
      continue;
    OpBuilder builder(op);
    IRMapping plain;
    plain.map(negation.getResult(), negation.getOperand(0));
    if (view)
      builder.clone(*view, plain);
    const Value product = builder.clone(*op, plain)->getResult(0);
    rewriter.program().noteRewrite("products are odd: negated the result in place of an operand");
    // A sum of products is never -0, and neither is its difference from 0.
    rewriter.replaceOp(
        rewriter.map("sub", {rewriter.constant(0, op.getType().getRank()), product}));
    return;
  }
}

} // namespace fusec::rewrites
