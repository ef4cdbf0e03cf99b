#include "Fuse/Pairs.h"

#include "Fuse/Elements.h"
#include "Fuse/IndexExpr.h"

using namespace mlir;

namespace fusec::fuse {

/// Fewer bytes are no matter, and operands that differ by more than this factor are not alike.
static constexpr double kManyBytes = 4 << 20, kLikeSize = 16;

/// Whether a parameter or result has as many elements as `product`, and its operands have not.
static bool hasPortLike(ContractOp product) {
  auto isLike = [&](TensorType type) {
    return simplify(type.getNumElements() - product.getType().getNumElements()) == 0;
  };
  const SignatureAttr signature = product->getParentOfType<ProgramOp>().getSignature();
  return !isLike(typeOf(product.getLhs())) && !isLike(typeOf(product.getRhs())) &&
         llvm::any_of(llvm::concat<const PortAttr>(signature.getParams(), signature.getResults()),
                      [&](PortAttr port) { return isLike(port.getType()); });
}

std::optional<Pairs> Pairs::of(ContractOp product) {
  const Value left = product.getLhs(), right = product.getRhs();
  bool isLeftOpen = false, isRightOpen = false;
  for (auto [axis, size] : llvm::enumerate(product.getType().getShape())) {
    const bool isOpen = !isa<AffineConstantExpr>(size);
    isLeftOpen |= isOpen && typeOf(right).isUnit(axis);
    isRightOpen |= isOpen && typeOf(left).isUnit(axis);
  }
  const auto [fewer, more] = std::minmax({usualElementsOf(left), usualElementsOf(right)});
  const Pairs pairs{isLeftOpen && isRightOpen, kLikeSize * fewer >= more, usualBytesOf(product),
                    usualElementsOf(product) / more};
  // A layer's weights have no batch, and seldom an open size or just as many rows as its input.
  const bool isLayer = !isBatched(product) && !(pairs.areOpen ? pairs.areAlike : fewer == more);
  if (product.getLive() || isLayer || (!pairs.areOpen && pairs.bytes <= kManyBytes) ||
      hasPortLike(product))
    return std::nullopt;
  return pairs;
}

} // namespace fusec::fuse
