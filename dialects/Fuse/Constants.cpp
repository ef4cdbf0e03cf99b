#include "Fuse/Constants.h"

#include "Fuse/Berth.h"

using namespace mlir;

namespace fusec::fuse {

ArrayRef<int64_t> constantPositions(Operation *program) {
  const auto positions = program->getAttrOfType<DenseI64ArrayAttr>(kConstants);
  return positions ? positions.asArrayRef() : ArrayRef<int64_t>();
}

DenseSet<Value> findConstants(ProgramOp program) {
  DenseSet<Value> found;
  for (BlockArgument parameter : program.getBody()->getArguments())
    if (llvm::is_contained(constantPositions(program), parameter.getArgNumber()))
      found.insert(parameter);
  if (found.empty())
    return found;
  for (Operation &op : program.getBody()->without_terminator())
    if (llvm::all_of(op.getOperands(), [&](Value operand) { return found.contains(operand); }) &&
        !Berth::of(&op) &&
        !op.walk([](RandomOp) { return WalkResult::interrupt(); }).wasInterrupted())
      found.insert_range(op.getResults());
  return found;
}

} // namespace fusec::fuse
