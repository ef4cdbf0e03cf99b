#include "Fuse/Pairs.h"

#include "Fuse/IndexExpr.h"

using namespace mlir;

namespace fusec::fuse {

/// Fewer bytes are no matter, and operands that differ by more than this factor are not alike.
static constexpr double kManyBytes = 4 << 20, kLikeSize = 16;

static bool hasPortLike(ContractOp product) {
  const SignatureAttr signature = product->getParentOfType<ProgramOp>().getSignature();
  return llvm::any_of(llvm::concat<const PortAttr>(signature.getParams(), signature.getResults()),
                      [&](PortAttr port) {
                        return simplify(port.getType().getNumElements() -
                                        product.getType().getNumElements()) == 0 &&
                               llvm::none_of(product->getOperands(), [&](Value operand) {
                                 return simplify(port.getType().getNumElements() -
                                                 typeOf(operand).getNumElements()) == 0;
                               });
                      });
}

std::optional<Pairs> Pairs::of(ContractOp product) {
  const Value left = product.getLhs(), right = product.getRhs();
  bool isBatched = false, isLeftOpen = false, isRightOpen = false;
  for (auto [axis, size] : llvm::enumerate(product.getType().getShape())) {
    const bool inLeft = !typeOf(left).isUnit(axis), inRight = !typeOf(right).isUnit(axis);
    const bool isOpen = !isa<AffineConstantExpr>(size);
    isBatched |= inLeft && inRight && size != 1;
    isLeftOpen |= isOpen && !inRight;
    isRightOpen |= isOpen && !inLeft;
  }
  const auto [fewer, more] = std::minmax({usualElementsOf(left), usualElementsOf(right)});
  const Pairs pairs{isLeftOpen && isRightOpen, kLikeSize * fewer >= more, usualBytesOf(product),
                    usualElementsOf(product) / more};
  // A layer's weights have no batch, and seldom an open size or just as many rows as its input.
  const bool isLayer = !isBatched && !(pairs.areOpen ? pairs.areAlike : fewer == more);
  if (product.getLive() || isLayer || (!pairs.areOpen && pairs.bytes <= kManyBytes) ||
      hasPortLike(product))
    return std::nullopt;
  return pairs;
}

} // namespace fusec::fuse
