#include "Fuse/Berth.h"

using namespace mlir;

namespace fusec::fuse {

static constexpr StringLiteral kBerth = "berth";

std::optional<Berth> Berth::of(Operation *group) {
  const auto numbers = group ? group->getAttrOfType<DenseI64ArrayAttr>(kBerth) : nullptr;
  return numbers ? std::optional(Berth{numbers[0], numbers[1], numbers[2]}) : std::nullopt;
}

void Berth::giveTo(Operation *group) const {
  group->setAttr(kBerth, DenseI64ArrayAttr::get(group->getContext(), {tensor, axis, offset}));
}

SmallVector<Value> partsWith(Value value) {
  const std::optional<Berth> own = Berth::of(value.getDefiningOp());
  if (!own)
    return {value};
  SmallVector<Value> parts;
  for (Operation &op : *value.getParentBlock())
    if (const std::optional<Berth> berth = Berth::of(&op); berth && berth->tensor == own->tensor)
      parts.push_back(op.getResult(0));
  return parts;
}

} // namespace fusec::fuse
