#include "Grouping/JoinStages.h"

#include "Fuse/Constants.h"
#include "Fuse/Elements.h"
#include "Fuse/Groups.h"
#include "Fuse/Marks.h"
#include "Fuse/ScatterOps.h"
#include "Grouping/RoughCost.h"
#include "Loops/Shapes.h"
#include "Loops/Work.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// A kernel's parameters are limited, and a stack's weights have to fit shared memory.
static constexpr size_t kMaxInputs = 32, kMaxStages = 8;
static constexpr double kMaxWeights = 256 * 256;
/// A window keeps at least this share of the elements, and a stack has at least this many rows.
static constexpr double kLeastKept = 1.0 / 64, kFewestRows = 4096;

static bool isJoined(GroupOp group) { return llvm::any_of(group.getOps<ContractOp>(), hasStages); }

/// The group that alone reads the one result of `group`, if that need not be in memory.
static GroupOp onlyReaderOf(GroupOp group, const DenseSet<Value> &constants) {
  const Value result = group.getResult(0);
  auto reader = result.hasOneUse() ? dyn_cast<GroupOp>(*result.user_begin()) : nullptr;
  if (!reader || group.getNumResults() != 1 || storesUnlike(reader) || isJoined(reader) ||
      !group.getOps<ScanOp>().empty() || !reader.getOps<ScanOp>().empty() ||
      isPinned(skipViews(group.getBody()->getTerminator()->getOperand(0))) ||
      constants.contains(result) != constants.contains(reader.getResult(0)))
    return nullptr;
  return reader;
}

/// Whether each of the group's products multiplies many rows by a small matrix.
static bool mayBeLayers(GroupOp group) {
  return llvm::none_of(group.getOps<ReduceOp>(), chainOf) &&
         llvm::all_of(group.getOps<ContractOp>(), [](ContractOp product) {
           const auto [small, large] =
               std::minmax({usualElementsOf(product.getLhs()), usualElementsOf(product.getRhs())});
           return small <= kMaxWeights && large >= kFewestRows * std::sqrt(small);
         });
}

static size_t countProducts(ArrayRef<GroupOp> stages) {
  return llvm::sum_of(llvm::map_range(
      stages, [](GroupOp stage) { return llvm::range_size(stage.getOps<ContractOp>()); }));
}

/// The marks that `stages` might take, by what is quick to see.
static SmallVector<StringRef, 2> likelyMarks(ArrayRef<GroupOp> stages) {
  SmallVector<StringRef, 2> marks;
  if (stages.size() >= 2 && stages.size() <= 3 && countProducts(stages[0]) == 1 &&
      llvm::none_of(stages, runsInStages)) {
    GroupOp product = stages[0], window = stages[1];
    if (llvm::count_if(*window.getBody(), llvm::IsaPred<ContractOp, ReduceOp>) == 1 &&
        usualElementsOf(window.getResult(0)) >= kLeastKept * usualElementsOf(product.getResult(0)))
      marks.push_back(kHaloed);
  }
  if (countProducts(stages) >= 2 && llvm::all_of(stages, mayBeLayers))
    marks.push_back(kStacked);
  return marks;
}

/// Whether the last bits of this type matter, as they do before a jump. A window's FMAs then take
/// their operand rounded, as tensor cores always do.
static bool roundsAnywhere(ProgramOp program, Type element) {
  return program
      .walk([&](MapOp map) {
        return map.getFunction() == roundingTo(element) ? WalkResult::interrupt()
                                                        : WalkResult::advance();
      })
      .wasInterrupted();
}

/// One more group with the results of the last of `stages`, which computes the others' itself.
static GroupOp joinGroups(ArrayRef<GroupOp> stages, StringRef mark) {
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
    for (Operation &op : stage.getBody()->without_terminator()) {
      Operation *copy = builder.clone(op, inside);
      copy->removeAttr(kChain);
      copy->removeAttr(kInner);
    }
    Value result = inside.lookup(stage.getBody()->getTerminator()->getOperand(0));
    if (const Type element = typeOf(result).getElementType();
        mark == kHaloed && stage == stages.front() && (element.isF16() || element.isBF16()) &&
        roundsAnywhere(stage->getParentOfType<ProgramOp>(), element))
      result =
          MapOp::create(builder, result.getLoc(), result.getType(), roundingTo(element), result);
    inside.map(stage.getResult(0), result);
  }
  builder.clone(*last.getBody()->getTerminator(), inside);
  (*body.getOps<ContractOp>().begin())->setAttr(mark, builder.getUnitAttr());
  return joined;
}

/// Infinite if no schedule fits.
static double cyclesOf(GroupOp group) {
  const LoopGraph graph(group);
  if (!runsInStages(group))
    return roughCycles(graph);
  const Ranking ranked = rankShapes(graph);
  return ranked.empty() || group.getInputs().size() > kMaxInputs ? HUGE_VAL : ranked.front().first;
}

namespace {

/// The first `count` groups of a line as one kernel. Any choice gains more than none.
struct Choice {
  size_t count = 0;
  StringRef mark;
  double together = HUGE_VAL, apart = 0;

  double gain() const { return apart - together; }
};

} // namespace

static Choice choose(ArrayRef<GroupOp> line) {
  Choice best;
  SmallVector<double> alone;
  for (size_t count = 1; count <= line.size(); ++count)
    for (StringRef mark : likelyMarks(line.take_front(count))) {
      GroupOp joined = joinGroups(line.take_front(count), mark);
      Choice choice{count, mark, cyclesOf(joined)};
      joined.erase();
      if (choice.together == HUGE_VAL)
        continue;
      while (alone.size() < count)
        alone.push_back(cyclesOf(line[alone.size()]));
      choice.apart = llvm::sum_of(ArrayRef(alone).take_front(count));
      best = choice.gain() > best.gain() ? choice : best;
    }
  return best;
}

void joinStages(ProgramOp program, function_ref<bool()> mayJoin) {
  const DenseSet<Value> constants = findConstants(program);
  SetVector<Operation *> replaced;
  for (GroupOp first : llvm::to_vector(program.getOps<GroupOp>())) {
    // A group without a product may make the rows of a stack, but not its weights.
    if (replaced.contains(first) || storesUnlike(first) ||
        (countProducts(first) == 0 && usualElementsOf(first.getResult(0)) <= kMaxWeights))
      continue;
    SmallVector<GroupOp> line{first};
    while (GroupOp next = line.size() < kMaxStages ? onlyReaderOf(line.back(), constants) : nullptr)
      line.push_back(next);
    const Choice choice = choose(line);
    if (choice.count == 0)
      continue;
    if (choice.gain() <= 0) {
      if (choice.count > 1)
        first.setDeclined(
            llvm::formatv("one kernel with {0} would take {1:F0} us, against {2:F0}",
                          choice.mark == kHaloed ? "the window over it" : "the layers after it",
                          choice.together / kCyclesPerMicrosecond,
                          choice.apart / kCyclesPerMicrosecond)
                .str());
    } else if (mayJoin()) {
      line.truncate(choice.count);
      line.back()->replaceAllUsesWith(joinGroups(line, choice.mark));
      for (GroupOp stage : llvm::reverse(line)) {
        replaced.insert(stage);
        stage->dropAllReferences();
      }
    }
  }
  for (Operation *stage : replaced)
    stage->erase();
}

} // namespace fusec
