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

StackLoop::StackLoop(Thread &thread, const MemoryMap &inputs, const StackPlan &plan)
    : thread(thread), inputs(inputs), plan(plan) {
  Evaluator::Supply before;
  for (auto [layer, layouts] : llvm::zip_equal(plan.stack.layers, plan.loops)) {
    const MatrixLayout &matrix = layouts.first;
    StagedLoop &loop =
        loops.emplace_back(thread, inputs, matrix, layouts.second, std::nullopt, before);
    before = {layer.product, [this, &loop, &matrix, axis = layer.column](Evaluator &user) {
                const Held sums = loop.run();
                if (doubts)
                  doubts->take(Sums::of(matrix, sums));
                return asSeenBy(user, sums, matrix, axis);
              }};
  }
}

Held StackLoop::run() {
  if (isSplit(wordFormOf(thread.variables.graph)))
    doubts.emplace(thread, inputs);
  const Held sums = loops.back().run();
  if (doubts) {
    const Sums last = Sums::of(plan.loops.back().first, sums);
    doubts->take(last);
    doubts->redoRows(last, ArrayRef(plan.stack.layers).drop_back());
  }
  return sums;
}

} // namespace fusec::lowering
