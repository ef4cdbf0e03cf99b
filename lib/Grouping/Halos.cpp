#include "Grouping/Halos.h"

#include "Fuse/Constants.h"
#include "Fuse/Groups.h"
#include "Fuse/Marks.h"
#include "Grouping/RoughCost.h"
#include "Loops/HaloCost.h"
#include "Loops/Work.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// A kernel's parameters are limited.
static constexpr size_t kMaxInputs = 32;

/// The group that alone reads the one result of `group`, if that need not be in memory.
static GroupOp onlyReaderOf(GroupOp group, const DenseSet<Value> &constants) {
  const Value result = group.getResult(0);
  auto reader = result.hasOneUse() ? dyn_cast<GroupOp>(*result.user_begin()) : nullptr;
  if (!reader || group.getNumResults() != 1 || isChain(reader) || storesUnlike(reader) ||
      isPinned(skipViews(group.getBody()->getTerminator()->getOperand(0))) ||
      constants.contains(result) != constants.contains(reader.getResult(0)))
    return nullptr;
  return reader;
}

/// One more group with the results of the last of `stages`, which computes the others' itself.
static GroupOp join(ArrayRef<GroupOp> stages) {
  GroupOp last = stages.back();
  OpBuilder builder(last);
  auto joined = GroupOp::create(builder, last.getLoc(), last.getResultTypes(), last.getName(),
                                ValueRange(), ScheduleAttr(), last.getDeclinedAttr());
  Block &body = joined.getRegion().emplaceBlock();
  builder.setInsertionPointToEnd(&body);
  IRMapping inside;
  for (GroupOp stage : stages) {
    for (auto [input, argument] : llvm::zip(stage.getInputs(), stage.getBody()->getArguments())) {
      if (!inside.contains(input)) {
        joined.getInputsMutable().append(input);
        inside.map(input, body.addArgument(input.getType(), input.getLoc()));
      }
      inside.map(argument, inside.lookup(input));
    }
    for (Operation &op : stage.getBody()->without_terminator())
      builder.clone(op, inside);
    inside.map(stage.getResult(0), inside.lookup(stage.getBody()->getTerminator()->getOperand(0)));
  }
  builder.clone(*last.getBody()->getTerminator(), inside);
  (*body.getOps<ContractOp>().begin())->setAttr(kHaloed, builder.getUnitAttr());
  return joined;
}

/// The cycles that one kernel for `stages` takes; infinite if there is none.
static double cyclesTogether(ArrayRef<GroupOp> stages) {
  GroupOp joined = join(stages);
  double cycles = HUGE_VAL;
  if (joined.getInputs().size() <= kMaxInputs)
    if (const auto ranked = rankHalo(LoopGraph(joined)); !ranked.empty())
      cycles = ranked.front().first;
  joined.erase();
  return cycles;
}

/// Whether the group's only fold keeps about as many results as its source has elements.
static bool mayBeWindow(GroupOp group, Value source) {
  constexpr double kMostShrinking = 64;
  return llvm::count_if(*group.getBody(), llvm::IsaPred<ContractOp, ReduceOp>) == 1 &&
         kMostShrinking * usualElementsOf(group.getResult(0)) >= usualElementsOf(source);
}

void joinHalos(ProgramOp program, function_ref<bool()> mayJoin) {
  const DenseSet<Value> constants = findConstants(program);
  SetVector<Operation *> replaced;
  for (GroupOp first : llvm::to_vector(program.getOps<GroupOp>())) {
    if (replaced.contains(first) || isChain(first) ||
        !llvm::hasSingleElement(first.getOps<ContractOp>()))
      continue;
    SmallVector<GroupOp, 3> stages{first, onlyReaderOf(first, constants)};
    if (!stages[1] || !mayBeWindow(stages[1], first.getResult(0)))
      continue;
    if (GroupOp last = onlyReaderOf(stages[1], constants))
      stages.push_back(last);

    // How many stages to join for the largest gain, and the two times of that choice.
    size_t count = 0;
    double together = HUGE_VAL, apart = 0;
    for (size_t tried = 2; tried <= stages.size(); ++tried) {
      const ArrayRef<GroupOp> some = ArrayRef(stages).take_front(tried);
      const double joined = cyclesTogether(some);
      if (joined == HUGE_VAL)
        continue;
      const double alone = llvm::sum_of(
          llvm::map_range(some, [](GroupOp stage) { return roughCycles(LoopGraph(stage)); }));
      if (alone - joined > apart - together)
        std::tie(count, together, apart) = std::tuple(tried, joined, alone);
    }
    if (count == 0)
      continue;
    if (together > apart) {
      first.setDeclined(llvm::formatv("one kernel with the window over it would take {0:F0} us, "
                                      "against {1:F0}",
                                      together / kCyclesPerMicrosecond,
                                      apart / kCyclesPerMicrosecond)
                            .str());
    } else if (mayJoin()) {
      stages.truncate(count);
      stages.back()->replaceAllUsesWith(join(stages));
      for (GroupOp stage : llvm::reverse(stages)) {
        replaced.insert(stage);
        stage->dropAllReferences();
      }
    }
  }
  for (Operation *stage : replaced)
    stage->erase();
}

} // namespace fusec
