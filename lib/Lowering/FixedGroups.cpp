#include "Lowering/FixedGroups.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace fusec::lowering {

FixedGroup::FixedGroup(fuse::FixedGroupOp op, kernel::ProgramOp program, Memories &memories)
    : op(op), program(program), memories(memories),
      graph(fuse::fusedOperandsOf(op.getRoot()), [](Value) { return false; }) {
  for (auto [argument, input] : llvm::zip(op.getBody()->getArguments(), op.getInputs()))
    inputs[argument] = memories.at(input);
}

Placement FixedGroup::place(const Variables &variables, ArrayRef<AffineExpr> index) const {
  const Store &store = graph.stores.front();
  const ArrayRef<AffineExpr> shape = fuse::typeOf(store.value).getShape();
  Placement placement(graph.axes.size(), variables.constant(0));
  size_t next = 0;
  for (const Bound &bound : store.access) {
    // A bound counts through a run of the tensor's axes, and the graph's axes are its digits.
    AffineExpr position = variables.constant(0), size = variables.constant(1);
    for (; size != fuse::simplify(bound.size) && next < shape.size(); ++next) {
      position = position * shape[next] + index[next];
      size = fuse::simplify(size * shape[next]);
    }
    fuse::LinearForm digits = fuse::LinearForm::of(bound.index);
    std::ranges::sort(digits.terms, std::greater(), &fuse::LinearForm::Term::weight);
    for (auto [atom, weight] : digits.terms) {
      const unsigned axis = cast<AffineDimExpr>(atom).getPosition();
      const AffineExpr above = position.floorDiv(weight);
      placement[axis] = variables.simplify(
          atom == digits.terms.front().atom ? above : above % graph.axes[axis].extent);
    }
  }
  return placement;
}

void lowerFixedGroup(fuse::FixedGroupOp op, kernel::ProgramOp program, Memories &memories) {
  memories.enter(op);
  FixedGroup group(op, program, memories);
  TypeSwitch<Operation *>(op.getRoot())
      .Case([&](fuse::ScatterOp scatter) { lowerScatter(group, scatter); })
      .Case([&](fuse::ScanOp scan) { lowerScan(group, scan); })
      .Case([&](fuse::SortOp sort) { lowerSort(group, sort); });
}

AffineExpr defineClamped(Thread &thread, const Twine &name, AffineExpr value, AffineExpr extent) {
  if (extent == 1)
    return thread.variables.constant(0);
  Value number = thread.index(value);
  if (!thread.isCertain({thread.variables.simplify(value), extent})) {
    const Value last = thread.index(extent - 1);
    const Type type = number.getType().isInteger(64) ? number.getType() : last.getType();
    number = arith::MinSIOp::create(thread.builder, thread.named(name),
                                    thread.convert(number, type), thread.convert(last, type));
  } else {
    number = thread.index(value, name);
  }
  return thread.variables[thread.define(name, extent, number)];
}

} // namespace fusec::lowering
