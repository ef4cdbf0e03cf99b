#include "Fuse/Constants.h"

#include "Fuse/Berth.h"

using namespace mlir;

namespace fusec::fuse {

ArrayRef<int64_t> constantPositions(Operation *program) {
  const auto positions = program->getAttrOfType<DenseI64ArrayAttr>(kConstants);
  return positions ? positions.asArrayRef() : ArrayRef<int64_t>();
}

/// Adds the values of `body` that need only those in `found`, unless there are none.
static DenseSet<Value> withDependents(DenseSet<Value> found, Block &body) {
  if (found.empty())
    return found;
  for (Operation &op : body.without_terminator())
    if (llvm::all_of(op.getOperands(), [&](Value operand) { return found.contains(operand); }) &&
        !Berth::of(&op) &&
        !op.walk([](RandomOp) { return WalkResult::interrupt(); }).wasInterrupted())
      found.insert_range(op.getResults());
  return found;
}

DenseSet<Value> findConstants(ProgramOp program) {
  DenseSet<Value> found;
  for (BlockArgument parameter : program.getBody()->getArguments())
    if (llvm::is_contained(constantPositions(program), parameter.getArgNumber()))
      found.insert(parameter);
  return withDependents(std::move(found), *program.getBody());
}

DenseSet<Value> findConstants(GroupOp group) {
  const DenseSet<Value> outer = findConstants(group->getParentOfType<ProgramOp>());
  DenseSet<Value> found;
  for (auto [input, argument] : llvm::zip(group.getInputs(), group.getBody()->getArguments()))
    if (outer.contains(input))
      found.insert(argument);
  return withDependents(std::move(found), *group.getBody());
}

} // namespace fusec::fuse
