#include "Lowering/StackLoop.h"

using namespace mlir;

namespace fusec::lowering {

/// `sums` by the variables with which `user` counts through `axis`, in place of those of `matrix`.
static Held asSeenBy(Evaluator &user, Held sums, const MatrixLayout &matrix, unsigned axis) {
  const Variables &variables = user.thread.variables;
  const auto form = fuse::LinearForm::of(matrix.placement[axis]);
  Substitution theirs;
  for (unsigned digit : llvm::concat<const unsigned>(matrix.r, matrix.j))
    theirs[variables[digit]] = variables.simplify(
        user.placement[axis].floorDiv(form.weightOf(variables[digit])) % variables.sizeOf(digit));
  sums.subscripts = substitute(sums.subscripts, theirs);
  return sums;
}

StackLoop::StackLoop(Thread &thread, const MemoryMap &inputs, const StackPlan &plan) {
  Evaluator::Supply before;
  for (auto [layer, layouts] : llvm::zip_equal(plan.stack.layers, plan.loops)) {
    const MatrixLayout &matrix = layouts.first;
    StagedLoop &loop =
        loops.emplace_back(thread, inputs, matrix, layouts.second, std::nullopt, before);
    before = {layer.product, [&loop, &matrix, axis = layer.column](Evaluator &user) {
                return asSeenBy(user, loop.run(), matrix, axis);
              }};
  }
}

} // namespace fusec::lowering
