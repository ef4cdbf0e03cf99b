// Ranks each group's schedules, with and without a cut or a gathered reduction, and applies the
// chosen one.

#include "Fuse/Berth.h"
#include "Fuse/Constants.h"
#include "Fuse/Elements.h"
#include "Fuse/Groups.h"
#include "Loops/KernelPlan.h"
#include "Loops/Legality.h"
#include "Loops/Shapes.h"
#include "Tiling/Gather.h"
#include "Tiling/Operands.h"
#include "Tiling/Passes.h"
#include "Tiling/Search.h"
#include "Tiling/SharedCopies.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace fusec {

using namespace tiling;

namespace {

using fuse::GroupOp;

constexpr size_t kMaxCandidates = 24, kMaxAlike = 11;
/// No candidate is expected to be slower than the best by more than this factor.
constexpr double kMaxSlowdown = 2.5;
/// A copy of an operand has to bring the estimate down to this share, since the model errs by 7%.
constexpr double kClearWin = 0.93;

struct Option {
  Candidate candidate;
  const LoopGraph *graph;
  /// Where the group is cut, if it is.
  Operation *cut;

  std::string text() const {
    std::string schedule = candidate.schedule.text();
    if (!cut)
      return (graph->summary() ? "gather " : "") + schedule;
    auto position = std::distance(cut->getBlock()->begin(), cut->getIterator());
    return "cut " + std::to_string(position) + " " + schedule;
  }
};

/// A model repeats its layers, and each is searched only once.
struct Memo {
  DenseMap<llvm::hash_code, std::string> schedules;
  DenseMap<llvm::hash_code, SmallVector<Layouts>> layouts;
};

/// The same for groups that differ only in their names.
llvm::hash_code hashOf(GroupOp group) {
  const DenseSet<Value> constants = fuse::findConstants(group);
  DenseMap<Value, unsigned> numbers;
  auto number = [&](Value value) {
    return llvm::hash_combine(numbers.try_emplace(value, numbers.size()).first->second,
                              value.getType(), constants.contains(value));
  };
  const auto [tensor, axis, offset] = fuse::Berth::of(group).value_or(fuse::Berth{});
  llvm::hash_code hash =
      llvm::hash_combine(llvm::hash_combine_range(group.getResultTypes()), axis, offset);
  for (Operation &op : *group.getBody())
    hash =
        llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                     &op, number, number, OperationEquivalence::IgnoreLocations));
  return hash;
}

class Tiler {
public:
  Tiler(GroupOp group, bool mayCut, std::unique_ptr<Gather> gather = nullptr)
      : group(group), mayCut(mayCut), gather(std::move(gather)) {
    graphs.emplace_back(group);
  }

  /// Schedules the group, or cuts it and schedules the first part. Returns whether it was cut.
  FailureOr<bool> run(const TileOptions &options, Memo &memo) {
    if (graphs.front().axes.size() > kMaxAxes)
      return group.emitOpError("has more than ") << kMaxAxes << " loops";
    std::optional<Option> stored;
    if (std::string text = options.stored ? options.stored(group.getName()) : ""; !text.empty())
      if (llvm::Error flaw = read(text).moveInto(stored))
        options.refused(group.getName(), toString(std::move(flaw)));
    SmallVector<Option, 0> offered;
    if (options.choose)
      offered = rank(kMaxCandidates);
    else if (!stored)
      offered = recall(memo);
    SmallVector<std::string> texts = llvm::map_to_vector(offered, std::mem_fn(&Option::text));
    size_t chosen = stored ? llvm::find(texts, stored->text()) - texts.begin() : 0;
    if (stored && chosen == texts.size()) {
      offered.push_back(*stored);
      texts.push_back(stored->text());
    }
    if (offered.empty())
      return group.emitOpError("has no schedule that fits the GPU");
    const Option &option =
        offered[options.choose ? options.choose(group.getName(), texts, chosen) : chosen];
    if (options.taken)
      options.taken(group.getName(), option.text());
    apply(option);
    return option.cut != nullptr;
  }

  /// About the cycles of the best schedule, if those are fewer than `toBeat`.
  double sample(double toBeat) {
    const SmallVector<Option, 0> best =
        graphs.front().axes.size() > kMaxAxes ? SmallVector<Option, 0>() : rank(1, toBeat, true);
    return best.empty() ? HUGE_VAL : best.front().candidate.cycles;
  }

private:
  const LoopGraph &graphBelow(Operation *cut) {
    return graphs.emplace_back(SmallVector<Value>(cut->getResults()), [](Value) { return false; });
  }

  /// The best option, which may be known from an earlier group.
  SmallVector<Option, 0> recall(Memo &memo) {
    std::string &known = memo.schedules[llvm::hash_combine(
        hashOf(group), mayCut, std::bit_cast<uint64_t>(gather ? gather->saving() : -1))];
    if (!known.empty())
      if (std::optional<Option> option = llvm::expectedToOptional(read(known)))
        return {*option};
    SmallVector<Option, 0> best = rank(1);
    known = best.empty() ? "" : best.front().text();
    return best;
  }

  /// The best legal options, at most `count` of them.
  SmallVector<Option, 0> rank(size_t count, double best = HUGE_VAL, bool isRough = false) {
    SmallVector<Option, 0> ranked, legal;
    if (runsInStages(group)) {
      for (auto &[cycles, schedule] : rankShapes(graphs.front()))
        if (ranked.size() < count)
          ranked.push_back({{std::move(schedule), cycles}, &graphs.front(), nullptr});
      return ranked;
    }
    // Without gathering, a later kernel has to read the result.
    const double reading = gather ? gather->saving() : 0;
    auto consider = [&](const Workload &work, const Cut *cut) {
      const bool gathers = !work.summaries.empty();
      const double extra = gathers ? 0 : reading;
      for (Candidate &candidate : search(work, cut, best - extra, isRough)) {
        best = std::min(best, candidate.cycles += extra);
        ranked.push_back({std::move(candidate), &work.graph, cut && !gathers ? cut->op : nullptr});
      }
    };
    if (gather) {
      Workload work(gather->graph());
      work.spreadable &= work.stored;
      const Cut states = gather->cost();
      consider(work, &states);
    }
    Workload whole(graphs.front());
    // A cut is the only way in which a reduction may span blocks.
    whole.spreadable &= whole.stored;
    // A cluster reads its rows once. A cut reads them again, and may leave few blocks for the rest.
    if (whole.sharesRows)
      consider(whole, nullptr);
    if (mayCut && llvm::none_of(ranked, [&](const Option &option) {
          return option.candidate.schedule.sizeOf(fuse::Level::Rank) > 1;
        }))
      for (const Cut &cut : findCuts(whole))
        consider(Workload(graphBelow(cut.op)), &cut);
    if (!whole.sharesRows)
      consider(whole, nullptr);
    std::ranges::stable_sort(ranked, {}, [](const Option &one) { return one.candidate.cycles; });
    for (const Option &option : ranked) {
      const fuse::Schedule &schedule = option.candidate.schedule;
      auto isAlike = [&](const Option &other) {
        const fuse::Schedule &its = other.candidate.schedule;
        return other.graph == option.graph && its.loop == schedule.loop &&
               its.swap == schedule.swap;
      };
      auto isTwin = [&](const Option &other) {
        return isAlike(other) && other.candidate.schedule.digits == schedule.digits &&
               option.candidate.cycles < 1.01 * other.candidate.cycles;
      };
      if (legal.size() < count &&
          (legal.empty() || option.candidate.cycles <= kMaxSlowdown * best) &&
          std::cmp_less(llvm::count_if(legal, isAlike), kMaxAlike) &&
          llvm::none_of(legal, isTwin) &&
          !llvm::errorToBool(checkSchedule(*option.graph, schedule)))
        legal.push_back(option);
    }
    return legal;
  }

  /// The option that prints as `text`, if it is legal and fits the GPU.
  llvm::Expected<Option> read(StringRef text) {
    Option option{{}, &graphs.front(), nullptr};
    if (text.consume_front("gather ")) {
      if (!gather)
        return llvm::createStringError("no later kernel has a reduction for it to gather");
      option.graph = &gather->graph();
    } else if (text.consume_front("cut ")) {
      Block &body = *group.getBody();
      size_t position = 0;
      if (!mayCut || text.consumeInteger(10, position) || position >= body.getOperations().size())
        return llvm::createStringError("it cuts the group at no op");
      option.cut = &*std::next(body.begin(), static_cast<ptrdiff_t>(position));
      if (!isa<fuse::ReduceOp, fuse::ContractOp>(option.cut))
        return llvm::createStringError("it cuts the group at no reduction");
      option.graph = &graphBelow(option.cut);
    }
    fuse::Schedule &schedule = option.candidate.schedule;
    if (llvm::Error flaw = fuse::Schedule::parse(text).moveInto(schedule))
      return flaw;
    if (llvm::Error flaw = checkSchedule(*option.graph, schedule))
      return flaw;
    if (runsInStages(group))
      return option.graph == &graphs.front()
                 ? llvm::Expected<Option>(option)
                 : llvm::createStringError("a chain of products is not cut");
    if (!option.cut && !Variables(*option.graph, schedule).partialDigits().empty())
      return llvm::createStringError("it spreads a reduction over blocks without a cut");
    const Estimate needs = sketch(Workload(*option.graph), schedule);
    if (needs.cycles == HUGE_VAL || needs.blocks > INT32_MAX || schedule.stages > needs.stages)
      return llvm::createStringError("it does not fit the GPU");
    // This only bounds the registers, from an estimate that may have changed since it was stored.
    schedule.residency = std::min(schedule.residency, needs.residency);
    if (option.cut || option.graph->summary()) {
      const Cut states = option.cut ? Cut{option.cut, 0, stateBytesOf(option.cut)} : gather->cost();
      if (states.cyclesAfter(needs) == HUGE_VAL)
        return llvm::createStringError("its partial results take too much memory");
    }
    return option;
  }

  void apply(const Option &option) {
    const fuse::Schedule &schedule = option.candidate.schedule;
    if (option.graph->summary()) {
      gather->apply(schedule);
      return;
    }
    if (!option.cut) {
      group.setScheduleAttr(fuse::ScheduleAttr::get(group.getContext(), schedule));
      return;
    }
    Variables variables(*option.graph, schedule);
    cutGroup(group, option.cut, schedule, variables.total(variables.partialDigits()));
  }

  GroupOp group;
  bool mayCut;
  std::unique_ptr<Gather> gather;
  std::deque<LoopGraph> graphs;
};

/// The layouts of the group's operands that may pay, best first.
SmallVector<Layouts> rankLayouts(GroupOp group, Operands &operands, bool needsAll, Memo &memo) {
  SmallVector<std::pair<double, Layouts>> ranked;
  for (Layout left : {Layout::Kept, Layout::Depth, Layout::Across})
    for (Layout right : {Layout::Kept, Layout::Depth, Layout::Across})
      if (operands.offers({left, right}))
        ranked.emplace_back(operands.cost({left, right}), Layouts{left, right});
  std::ranges::stable_sort(ranked, llvm::less_first());
  if (ranked.size() == 1)
    return {ranked.front().second};
  llvm::hash_code hash = hashOf(group);
  for (auto [cycles, layouts] : ranked)
    hash = llvm::hash_combine(hash, std::bit_cast<uint64_t>(cycles), textOf(layouts));
  SmallVector<Layouts> &result = memo.layouts[hash];
  if (!result.empty())
    return result;
  double best = HUGE_VAL;
  for (auto &[cycles, layouts] : ranked) {
    const double toBeat = best * (needsAll ? kMaxSlowdown : 1) - cycles;
    operands.suppose(layouts, [&] {
      cycles += toBeat > kLaunchCycles ? Tiler(group, true).sample(toBeat) : HUGE_VAL;
    });
    // Between equals, the one with fewer copies wins.
    if (cycles < kClearWin * best)
      best = cycles;
    else
      cycles = std::max(cycles, best);
  }
  std::ranges::stable_sort(ranked, llvm::less_first());
  for (auto [cycles, layouts] : ranked)
    if (result.empty() || cycles <= kMaxSlowdown * best)
      result.push_back(layouts);
  return result;
}

/// Chooses the layouts of the group's operands. To `options`, that is the schedule of a group of
/// its own.
void layOutOperands(GroupOp group, ArrayRef<GroupOp> earlier, const TileOptions &options,
                    DenseSet<Value> &settled, Memo &memo) {
  const fuse::ContractOp product = productToLayOut(group);
  if (!product)
    return;
  Operands operands(group, product, settled);
  operands.consult(earlier);
  const std::string name = (group.getName() + ".operands").str();
  std::optional<Layouts> chosen;
  if (const std::string text = options.stored ? options.stored(name) : ""; !text.empty()) {
    chosen = parseLayouts(text);
    if (!chosen || !operands.offers(*chosen)) {
      options.refused(name, "its operands have no such layouts");
      chosen.reset();
    }
  } else if (options.stored && !options.stored(group.getName()).empty()) {
    // A schedule that comes alone is one for the operands as they are.
    chosen = Layouts{};
  }
  if (!chosen || options.choose) {
    SmallVector<Layouts> ranked =
        rankLayouts(group, operands, static_cast<bool>(options.choose), memo);
    if (chosen && !llvm::is_contained(ranked, *chosen))
      ranked.push_back(*chosen);
    size_t rank = chosen ? llvm::find(ranked, *chosen) - ranked.begin() : 0;
    if (options.choose && ranked != SmallVector{Layouts{}})
      rank = options.choose(name, llvm::map_to_vector(ranked, textOf), rank);
    chosen = ranked[rank];
  }
  if (options.taken)
    options.taken(name, textOf(*chosen));
  operands.apply(*chosen);
}

struct TilePass : PassWrapper<TilePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TilePass)

  explicit TilePass(TileOptions options = {}) : options(std::move(options)) {}

  StringRef getArgument() const override { return "fuse-tile"; }
  StringRef getDescription() const override { return "Lay each group's loops on the hardware"; }

  void runOnOperation() override {
    for (fuse::ProgramOp program : getOperation().getOps<fuse::ProgramOp>()) {
      // Readers come first, since they say in which order a tensor should be stored.
      DenseSet<Value> settled;
      Memo memo;
      const auto groups = llvm::to_vector(program.getOps<GroupOp>());
      // A chain has been found to suit its inputs as they lie.
      for (GroupOp group : llvm::make_filter_range(groups, fuse::runsInStages))
        settled.insert_range(group.getInputs());
      for (size_t place = groups.size(); place-- > 0;)
        layOutOperands(groups[place], ArrayRef(groups).take_front(place), options, settled, memo);
      shareCopies(program);
      for (GroupOp group : llvm::to_vector(program.getOps<GroupOp>()))
        if (!group.getSchedule() && failed(tile(group, memo)))
          return signalPassFailure();
    }
  }

  LogicalResult tile(GroupOp group, Memo &memo) const {
    constexpr int kMaxCutsInARow = 3;
    for (int cuts = 0;; ++cuts)
      if (FailureOr<bool> wasCut = Tiler(group, cuts < kMaxCutsInARow && !storesUnlike(group),
                                         runsInStages(group) ? nullptr : Gather::find(group))
                                       .run(options, memo);
          failed(wasCut) || !*wasCut)
        return wasCut;
  }

  TileOptions options;
};

} // namespace

std::unique_ptr<Pass> createTilePass(TileOptions options) {
  return std::make_unique<TilePass>(std::move(options));
}

void registerTilingPasses() { PassRegistration<TilePass>(); }

} // namespace fusec
