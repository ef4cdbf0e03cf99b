#include "Tiling/Explain.h"

#include "Loops/ChainCost.h"
#include "Loops/ChainMasks.h"
#include "Loops/FixedWork.h"
#include "Loops/HaloCost.h"
#include "Loops/KernelPlan.h"
#include "Loops/StackCost.h"
#include "Loops/Tiles.h"
#include "Tiling/Cost.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using llvm::formatv;

namespace fusec {

using namespace tiling;

using fuse::MainLoop;

std::string explainLine(StringRef label, const Twine &text) {
  return formatv("  {0,-10} {1}\n", label, text.str());
}

std::string bytesText(double bytes) {
  if (bytes < 1e3)
    return formatv("{0:F0} B", bytes);
  return bytes < 1e6 ? formatv("{0:F1} kB", bytes / 1e3) : formatv("{0:F1} MB", bytes / 1e6);
}

static double bytesOf(ValueRange values) {
  return llvm::sum_of(llvm::map_range(values, fuse::usualBytesOf));
}

/// At most how many elements `loads`, which are of one tensor, reach at the usual sizes.
static double elementsReached(const LoopGraph &graph, ArrayRef<const Node *> loads) {
  fuse::ProgramOp program = graph.program();
  auto constant = [&](int64_t value) { return getAffineConstantExpr(value, graph.context()); };
  const auto dims = llvm::map_to_vector(program.getSignature().getDims(),
                                        [&](auto dim) { return constant(dim.getUsual()); });
  const auto extents = llvm::map_to_vector(
      graph.axes, [&](const Axis &axis) { return constant(program.getUsual(axis.extent)); });
  auto rangeOf = [&](const Bound &bound) {
    const fuse::Interval range = fuse::rangeOf(bound.index.replaceSymbols(dims), extents);
    return fuse::Interval{std::max<int64_t>(range.low, 0),
                          std::min(range.high, program.getUsual(bound.size) - 1)};
  };
  auto lengthOf = [](fuse::Interval range) {
    return static_cast<double>(std::max<int64_t>(range.high - range.low + 1, 0));
  };
  // Their sum counts twice where they overlap, and the box around them counts their gaps.
  const ArrayRef<Bound> first = loads.front()->bounds;
  auto box = llvm::map_to_vector(first, rangeOf);
  double sum = 0, boxed = 1;
  bool areAlike = true;
  for (const Node *load : loads) {
    double elements = 1;
    for (const Bound &bound : load->bounds)
      elements *= std::min(lengthOf(rangeOf(bound)), graph.points(setOf(bound.index)));
    sum += std::min(elements, graph.points(load->axes));
    areAlike &= std::ranges::equal(load->bounds, first, {}, &Bound::size, &Bound::size);
    for (auto [side, bound] : llvm::zip(box, load->bounds))
      side = {std::min(side.low, rangeOf(bound).low), std::max(side.high, rangeOf(bound).high)};
  }
  for (fuse::Interval side : box)
    boxed *= lengthOf(side);
  return areAlike ? std::min(sum, boxed) : sum;
}

static double bytesRead(const LoopGraph &graph, Block &body) {
  DenseMap<Value, SmallVector<const Node *>> loads;
  DenseMap<Value, double> gathered;
  for (const Node &node : graph.nodes) {
    if (node.kind == Node::Kind::Load)
      loads[node.value].push_back(&node);
    if (node.kind == Node::Kind::Gather)
      gathered[node.source] += graph.points(node.termAxes());
  }
  double bytes = 0;
  for (Value input : body.getArguments()) {
    const double elements =
        gathered[input] + (loads.contains(input) ? elementsReached(graph, loads[input]) : 0);
    bytes += std::min(elements * fuse::typeOf(input).getElementBytes(), bytesOf(input));
  }
  return bytes;
}

/// Equal constants and views are shared by all lines, so they count only where nothing else does.
static std::set<unsigned> linesOf(llvm::iterator_range<Block::iterator> ops) {
  std::set<unsigned> computing, others;
  for (Operation &op : ops)
    op.getLoc()->walk([&](Location part) {
      if (auto position = dyn_cast<FileLineColLoc>(part))
        (isa<fuse::ViewOp>(op) || op.getNumOperands() == 0 ? others : computing)
            .insert(position.getLine());
      return WalkResult::advance();
    });
  return computing.empty() ? others : computing;
}

static std::string sourceText(const std::set<unsigned> &lines) {
  SmallVector<std::string> runs;
  for (unsigned line : lines)
    if (!lines.contains(line - 1))
      runs.push_back(std::to_string(line));
    else if (!lines.contains(line + 1))
      runs.back() += "-" + std::to_string(line);
  if (runs.empty())
    return "";
  return explainLine("spec", (lines.size() == 1 ? "line " : "lines ") + llvm::join(runs, ", "));
}

/// The names of what a `recompute` has the group compute for itself.
static std::string recomputedText(fuse::GroupOp group) {
  SetVector<StringRef> names;
  for (fuse::MapOp map : group.getOps<fuse::MapOp>()) {
    const Value source = fuse::skipViews(map.getOperand(0));
    if (map.getFunction() == "recompute" && !isa<BlockArgument>(source) &&
        llvm::none_of(map->getUsers(), llvm::IsaPred<fuse::YieldOp>))
      names.insert(fuse::nameOf(source));
  }
  return llvm::join(names, ", ");
}

static StringRef paddingText(const RowFeed &feed) {
  if (feed.padsRows)
    return ", both operands padded by kernels of their own";
  return feed.padsColumns ? ", columns padded by a kernel of their own" : "";
}

static std::string mainLoopText(const Workload &work, const fuse::Schedule &schedule) {
  if (work.scanned != 0)
    return "none, with a scan in each warp";
  if (schedule.loop == MainLoop::Direct)
    return work.product ? "FMA, on operands that each thread loads" : "none";
  const bool piped = schedule.loop == MainLoop::Piped;
  std::string text = work.target.instruction.name.str();
  if (work.target.instruction.readsShared)
    text += formatv(" 64 x {0}", schedule.columns);
  if (isSplit(work.form))
    text += " on split float32";
  else
    text += work.form == WordForm::Exact && schedule.sizeOf(fuse::Level::Depth) > 8
                ? " on 16-bit values"
                : " on TF32";
  if (piped)
    return formatv("{0}, {1} stages fed by {2}{3}{4}{5}", text, schedule.stages,
                   work.target.hasCopyEngine ? "the copy engine" : "cp.async",
                   schedule.cluster > 1 ? ", in clusters" : "",
                   schedule.split != 0 ? ", columns split as they land" : "",
                   paddingText(work.feed(schedule)));
  return formatv("{0}, columns staged in {1}{2}{3}", text,
                 schedule.halo != 0 ? "a halo patch" : "shared memory",
                 schedule.stages > 1 ? " one step ahead" : "",
                 schedule.pack != 0 ? ", rows packed by a kernel of their own" : "");
}

static std::string chainText(const LoopGraph &graph, const Chain &chain,
                             const ChainLayout &layout) {
  return formatv("{0} on {1}: {2} inner and {3} outer products, in steps of {4}{5}{6}",
                 graph.target().instruction.name,
                 chain.planes == 1 ? "16-bit values"
                                   : formatv("{0} bfloat16 parts{1}", chain.planes,
                                             layout.shape.split != 0 ? ", split as they land" : "")
                                         .str(),
                 chain.inner.size(), llvm::range_size(chain.products()), layout.shape.step,
                 chain.top ? ", with a running maximum" : "",
                 ChainMasks(graph, chain).dead.empty() ? "" : "; masked steps are skipped");
}

static std::string haloText(const LoopGraph &graph, const HaloPlan &plan) {
  SmallVector<std::string> sides;
  for (int64_t length : llvm::reverse(plan.layout.lengths))
    if (length > 1)
      sides.push_back(std::to_string(length));
  return formatv("mma.sync into a halo tile of {0} pixels and {1} channels; the window by FMA{2}",
                 llvm::join(sides, " x "), plan.layout.shape.channels,
                 plan.halo.outer ? "; then " + graph.target().instruction.name.str() : "");
}

static Estimate estimateOf(const ShapeEstimate &own) {
  return {.cycles = own.cycles,
          .issue = own.issue,
          .cache = own.shared,
          .tensor = own.tensor,
          .level2 = own.level2,
          .memory = own.memory,
          .latency = own.latency,
          .blocks = own.tiles,
          .registers = own.registers};
}

/// What the group's schedule takes, and the words for its main loop.
static std::pair<Estimate, std::string> weigh(const KernelPlan &plan) {
  const LoopGraph &graph = plan.variables.graph;
  if (const auto *chained = std::get_if<ChainPlan>(&plan.loop)) {
    const auto &[chain, layout] = *chained;
    return {estimateOf(estimateChain(graph, chain, layout)), chainText(graph, chain, layout)};
  }
  if (plan.halo)
    return {estimateOf(estimateHalo(graph, plan.halo->halo, plan.halo->layout)),
            haloText(graph, *plan.halo)};
  if (const auto *stacked = std::get_if<StackPlan>(&plan.loop))
    return {estimateOf(estimateStack(graph, stacked->stack, plan.variables.schedule)),
            formatv("{0}: a stack of {1} layers, whose weights stay in shared memory",
                    graph.target().instruction.name, stacked->loops.size())};
  const Workload work(graph);
  return {estimate(work, plan), mainLoopText(work, plan.variables.schedule)};
}

static GroupAccount explainGroup(fuse::GroupOp group) {
  const LoopGraph graph(group);
  const fuse::Schedule &schedule = group.getScheduleAttr().getValue();
  const KernelPlan plan = llvm::cantFail(KernelPlan::of(graph, schedule));
  const auto [estimated, mainLoop] = weigh(plan);
  std::string details;
  auto line = [&](StringRef label, const Twine &text) { details += explainLine(label, text); };
  line("fuses", describe(group));
  if (const std::string names = recomputedText(group); !names.empty())
    line("recomputes", names + ": the spec asks for it with recompute()");
  for (const Node *summary : graph.summaryNodes())
    line("gathers", "each tile's " + summary->monoid().name + ", for a later kernel to merge");
  line("main loop", mainLoop);
  for (auto [number, tiles] : llvm::enumerate(describeTiles(graph, schedule)))
    line(number == 0 ? "tiles" : "", tiles);
  line("launch", formatv("{0:F0} blocks of {1} threads; about {2} registers, {3} of shared memory",
                         estimated.blocks, plan.threads, estimated.registers,
                         bytesText(static_cast<double>(plan.sharedBytes))));
  line("moves",
       "reads " + bytesText(bytesRead(graph, *group.getBody())) + ", writes " +
           bytesText(bytesOf(graph.stores.front().isPart ? ValueRange(graph.stores.front().value)
                                                         : group.getOutputs())) +
           (graph.stores.front().isPart ? ", in its place in a cat" : "") +
           (schedule.relayout != 0 ? ", laid out again in shared memory" : "") +
           (schedule.boxes != 0 ? ", through the copy engine" : ""));
  auto time = [](double cycles) { return cycles / kCyclesPerMicrosecond; };
  line("estimate", formatv("{0:F0} us (issue {1:F0}, L1 {2:F0}, tensor {3:F0}, L2 {4:F0}, memory "
                           "{5:F0}, latency {6:F0})",
                           time(estimated.cycles), time(estimated.issue), time(estimated.cache),
                           time(estimated.tensor), time(estimated.level2), time(estimated.memory),
                           time(estimated.latency)));
  if (std::optional<StringRef> reason = group.getDeclined())
    line("declined", "to fuse its result into its users: " + *reason);
  return {group.getName().str(), sourceText(linesOf(group.getBody()->without_terminator())),
          details, time(estimated.cycles)};
}

static GroupAccount explainGroup(fuse::FixedGroupOp group) {
  const LoopGraph graph(fuse::fusedOperandsOf(group.getRoot()), [](Value) { return false; });
  SetVector<StringRef> names;
  for (Operation &op : group.getBody()->getOperations())
    if (!isa<fuse::ConstantOp, fuse::SortOp>(op) && !fuse::nameOf(op.getResult(0)).empty())
      names.insert(fuse::nameOf(op.getResult(0)));
  const FixedWork work = describeWork(group.getRoot());
  const double read = bytesRead(graph, *group.getBody()) + work.bytesRead;
  const double microseconds = (static_cast<double>(work.launches) * kLaunchCycles +
                               (read + work.bytesWritten) / kMemoryBytesPerCycle) /
                              kCyclesPerMicrosecond;
  std::string details = names.empty() ? "" : explainLine("fuses", llvm::join(names, ", "));
  details += explainLine(work.label, work.text);
  details +=
      explainLine("moves", "reads " + bytesText(read) + ", writes " + bytesText(work.bytesWritten));
  details += explainLine("estimate", formatv("{0:F0} us", microseconds));
  return {group.getName().str(), sourceText(linesOf(*group.getBody())), details, microseconds};
}

Account explain(fuse::ProgramOp tiled) {
  Account account;
  account.heading = formatv("{0} for {1} in {2}, at the usual sizes\n", tiled.getName(),
                            tiled.getArch(), fuse::stringifyPrecision(tiled.getPrecision()));
  if (ArrayAttr rewrites = tiled.getRewritesAttr())
    for (StringRef rewrite : rewrites.getAsValueRange<StringAttr>())
      account.heading += ("rewrite: " + rewrite + "\n").str();
  for (Operation &op : tiled.getBody()->without_terminator())
    account.groups.push_back(isa<fuse::GroupOp>(op) ? explainGroup(cast<fuse::GroupOp>(op))
                                                    : explainGroup(cast<fuse::FixedGroupOp>(op)));
  return account;
}

} // namespace fusec
