// The `fuse-simplify` pass: a few sweeps over the program, each of which visits an op once.

#include "Fuse/ScatterOps.h"
#include "Rewrites/Passes.h"
#include "Rewrites/Rules.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

void removeDeadAndDuplicateOps(ProgramOp program) {
  // Only the block's own reverse iterators outlive the op before them.
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*program.getBody())))
    if (op.use_empty() && !op.hasTrait<OpTrait::IsTerminator>())
      op.erase();
  IRRewriter rewriter(program.getContext());
  DominanceInfo dominance(program);
  eliminateCommonSubExpressions(rewriter, dominance, program);
}

/// A rule changes only its op and those before it, so the sweep can go on with the next.
template <class Op, class Rule>
void sweep(ProgramOp program, Rule rule) {
  for (Operation &op : llvm::make_early_inc_range(program.getBody()->without_terminator()))
    if (auto typed = dyn_cast<Op>(&op))
      rule(typed);
  removeDeadAndDuplicateOps(program);
}

void tidyAll(ProgramOp program) {
  for (Operation &op : llvm::make_early_inc_range(program.getBody()->without_terminator())) {
    Rewriter rewriter(&op);
    tidy(&op, rewriter);
  }
  removeDeadAndDuplicateOps(program);
}

void moveAllGathers(ProgramOp program, bool rewrites) {
  DenseMap<Value, double> taken;
  for (GatherOp op : program.getOps<GatherOp>())
    taken[storageOf(op.getSource())] += usualElementsOf(op);
  DenseSet<Operation *> takeFew;
  for (GatherOp op : program.getOps<GatherOp>())
    if (const Value source = storageOf(op.getSource()); taken[source] <= usualElementsOf(source))
      takeFew.insert(op);
  if (!taken.empty())
    sweep<GatherOp>(program, [&](GatherOp op) {
      Rewriter rewriter(op);
      moveGather(op, takeFew.contains(op), rewrites, rewriter);
    });
}

/// The maps whose value reaches a function with jumps, such as `floor`, through maps and views.
DenseSet<Operation *> findMapsBeforeJumps(ProgramOp program) {
  DenseSet<Operation *> found;
  for (Operation &op : llvm::reverse(*program.getBody())) {
    auto map = dyn_cast<MapOp>(op);
    if ((map && map.getScalarFunction().jumps) || found.contains(&op))
      for (Value operand : op.getOperands())
        if (isa_and_present<MapOp, ViewOp, GatherOp>(operand.getDefiningOp()))
          found.insert(operand.getDefiningOp());
  }
  return found;
}

void foldAllArithmetic(ProgramOp program) {
  DenseSet<Operation *> beforeJumps = findMapsBeforeJumps(program);
  sweep<MapOp>(program, [&](MapOp op) {
    Rewriter rewriter(op);
    if (registerTypeOf(op).isF32())
      avoidDivision(op, beforeJumps.contains(op), rewriter);
  });
  beforeJumps = findMapsBeforeJumps(program);
  sweep<MapOp>(program, [&](MapOp op) {
    Rewriter rewriter(op);
    if (registerTypeOf(op).isF32() && !beforeJumps.contains(op))
      joinAffineSteps(op, rewriter);
  });
}

/// The reductions that a move leaves may be able to move on, a bounded number of times.
void moveReduction(ReduceOp op, int movesLeft = 8) {
  // Integers wrap around, so no function of them has a trend, and float64 cannot hold their sums.
  if (fuse::isInteger(op.getResult(0)))
    return;
  SmallVector<ReduceOp> moved;
  {
    Rewriter rewriter(op);
    if (op.getMonoid() == "sum")
      moveSum(op, rewriter);
    else if (op.getMonoid() == "max" || op.getMonoid() == "min")
      moveExtremum(op, rewriter);
    moved = rewriter.newReductions();
  }
  if (movesLeft > 0)
    for (ReduceOp next : moved)
      moveReduction(next, movesLeft - 1);
}

void rewriteAll(ProgramOp program) {
  sweep<ContractOp>(program, [](ContractOp op) {
    Rewriter rewriter(op);
    negateAfterProduct(op, rewriter);
  });
  sweep<ReduceOp>(program, [](ReduceOp op) { moveReduction(op); });
  tidyAll(program);
  foldAllArithmetic(program);
  tidyAll(program);
}

class SimplifyPass : public PassWrapper<SimplifyPass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SimplifyPass)

  explicit SimplifyPass(bool rewrites = true) { algebraic = rewrites; }
  SimplifyPass(const SimplifyPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "fuse-simplify"; }
  StringRef getDescription() const override {
    return "Compose views, fold constants, and move reductions to where they save work";
  }

  void runOnOperation() override {
    for (ProgramOp program : getOperation().getOps<ProgramOp>()) {
      removeDeadAndDuplicateOps(program);
      tidyAll(program);
      const bool rewrites = algebraic && program.getPrecision() != Precision::IEEE;
      if (!program.getOps<ScanOp>().empty())
        sweep<MapOp>(program, [](MapOp op) {
          Rewriter rewriter(op);
          padBeforeScan(op, rewriter);
        });
      if (rewrites)
        rewriteAll(program);
      sweep<ReduceOp>(program, [](ReduceOp op) {
        Rewriter rewriter(op);
        keepExponentApart(op, rewriter);
      });
      llvm::for_each(program.getOps<MapOp>(), keepApart);
      // Last, so that a map before a gather rounds as its other copies do.
      moveAllGathers(program, rewrites);
    }
  }

private:
  Option<bool> algebraic{*this, "algebraic",
                         llvm::cl::desc("Also apply the rewrites that change roundings"),
                         llvm::cl::init(true)};
};

} // namespace
} // namespace fusec::rewrites

std::unique_ptr<Pass> fusec::createSimplifyPass(bool algebraic) {
  return std::make_unique<rewrites::SimplifyPass>(algebraic);
}

void fusec::registerRewritesPasses() { PassRegistration<rewrites::SimplifyPass>(); }
