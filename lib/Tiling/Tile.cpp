// Ranks each group's schedules, with and without a cut, and applies the chosen one.

#include "Loops/Legality.h"
#include "Tiling/Cut.h"
#include "Tiling/Passes.h"
#include "Tiling/Search.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace fusec {

using namespace tiling;

namespace {

using fuse::GroupOp;

constexpr size_t kMaxCandidates = 20;
/// No candidate is expected to be slower than the best by more than this factor.
constexpr double kMaxSlowdown = 2.5;

struct Option {
  Candidate candidate;
  const LoopGraph *graph;
  /// Where the group is cut, if it is.
  Operation *cut;

  std::string text() const {
    std::string schedule = candidate.schedule.text();
    if (!cut)
      return schedule;
    auto position = std::distance(cut->getBlock()->begin(), cut->getIterator());
    return "cut " + std::to_string(position) + " " + schedule;
  }
};

/// Schedules the group, or cuts it and schedules the first part.
LogicalResult tile(GroupOp group, bool mayCut, const TileOptions &options) {
  std::deque<LoopGraph> graphs;
  SmallVector<Option, 0> ranked;
  double best = HUGE_VAL;
  auto consider = [&](const Workload &work, const Cut *cut) {
    auto after = [&](const Estimate &first) { return cut ? cut->cyclesAfter(first) : 0; };
    for (Candidate &candidate : search(work, after, best)) {
      best = std::min(best, candidate.cycles);
      ranked.push_back({std::move(candidate), &work.graph, cut ? cut->op : nullptr});
    }
  };
  if (graphs.emplace_back(group).axes.size() > kMaxAxes)
    return group.emitOpError("has more than ") << kMaxAxes << " loops";
  Workload whole(graphs.front());
  // A cut is the only way in which a whole group's reduction may span blocks.
  whole.spreadable = whole.stored;
  consider(whole, nullptr);
  if (mayCut)
    for (const Cut &cut : findCuts(whole))
      consider(Workload(graphs.emplace_back(SmallVector<Value>(cut.op->getResults()),
                                            [](Value) { return false; })),
               &cut);

  llvm::stable_sort(ranked, [](const Option &a, const Option &b) {
    return a.candidate.cycles < b.candidate.cycles;
  });
  SmallVector<Option, 0> legal;
  for (const Option &option : ranked)
    if ((legal.empty() || (options.choose && legal.size() < kMaxCandidates &&
                           option.candidate.cycles <= kMaxSlowdown * best)) &&
        !llvm::errorToBool(checkSchedule(*option.graph, option.candidate.schedule)))
      legal.push_back(option);
  if (legal.empty())
    return group.emitOpError("has no schedule that fits the GPU");
  const Option &chosen =
      legal[options.choose ? options.choose(group.getName(),
                                            llvm::map_to_vector(legal, std::mem_fn(&Option::text)))
                           : 0];
  const fuse::Schedule &schedule = chosen.candidate.schedule;
  if (!chosen.cut) {
    group.setScheduleAttr(fuse::ScheduleAttr::get(group.getContext(), schedule));
    return success();
  }
  Variables variables(*chosen.graph, schedule);
  cutGroup(group, chosen.cut, schedule, variables.total(variables.partialDigits()));
  return success();
}

struct TilePass : PassWrapper<TilePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TilePass)

  explicit TilePass(TileOptions options = {}) : options(std::move(options)) {}

  StringRef getArgument() const override { return "fuse-tile"; }
  StringRef getDescription() const override { return "Lay each group's loops on the hardware"; }

  void runOnOperation() override {
    constexpr int kMaxCutsInARow = 3;
    for (fuse::ProgramOp program : getOperation().getOps<fuse::ProgramOp>())
      for (GroupOp group : llvm::to_vector(program.getOps<GroupOp>()))
        for (int cuts = 0; !group.getSchedule(); ++cuts)
          if (failed(tile(group, cuts < kMaxCutsInARow, options)))
            return signalPassFailure();
  }

  TileOptions options;
};

} // namespace

std::unique_ptr<Pass> createTilePass(TileOptions options) {
  return std::make_unique<TilePass>(std::move(options));
}

void registerTilingPasses() { PassRegistration<TilePass>(); }

} // namespace fusec
