// Gives each group its kernels.

#include "Fuse/Constants.h"
#include "Loops/KernelPlan.h"
#include "Loops/Tiles.h"
#include "Lowering/Bundles.h"
#include "Lowering/ChainLoop.h"
#include "Lowering/Doubts.h"
#include "Lowering/FixedGroups.h"
#include "Lowering/HaloTile.h"
#include "Lowering/Memories.h"
#include "Lowering/Passes.h"
#include "Lowering/PipedLoop.h"
#include "Lowering/Results.h"
#include "Lowering/Scratch.h"
#include "Lowering/StackLoop.h"
#include "Lowering/TileStore.h"
#include "Lowering/WarpChain.h"
#include "Lowering/WarpLoop.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace fusec {

using namespace lowering;

namespace {

using fuse::GroupOp;
using fuse::Level;

/// The threads of a kernel that only converts elements.
constexpr int64_t kPackThreads = 256;
/// A kernel is brief if it takes no step more often than this.
constexpr double kMaxBriefSteps = 5e6;

void markIfBrief(const Thread &thread, double steps) {
  if (kernel::FuncOp func = thread.func; steps <= kMaxBriefSteps && func.getCluster() == 1)
    func->setAttr(kBrief, UnitAttr::get(func.getContext()));
}

class GroupLowering {
public:
  GroupLowering(GroupOp group, KernelPlan planned, kernel::ProgramOp program, Memories &memories)
      : group(group), program(program), memories(memories), plan(std::move(planned)) {
    for (auto [argument, input] : llvm::zip(group.getBody()->getArguments(), group.getInputs()))
      inputs[argument] = memories.at(input);
    for (Value output : group.getOutputs())
      outputs.push_back(memories.at(output));
  }

  void run() {
    std::visit([&](const auto &layout) { lowerLoop(layout); }, plan.loop);
  }

private:
  Thread start() {
    std::string summary = "Computes " + describe(group) + ".";
    if (variables.graph.stores.front().isPart)
      summary += " It stores its part of a cat in place.";
    if (!variables.graph.axes.empty())
      summary += "\nIts axes, each with its usual extent and the digits that it is split into:";
    for (const std::string &tiles : describeTiles(variables.graph, schedule))
      summary += "\n- " + tiles;
    // After several cuts, the kernels that merge partial states are numbered.
    StringRef stem = group.getName();
    int cuts = 0;
    while (stem.consume_back("_finish"))
      ++cuts;
    const std::string name =
        cuts < 2 ? group.getName().str() : (stem + "_merge" + Twine(cuts)).str();
    return {program, name, summary, variables, plan.threads};
  }

  double elementsOf(const Memory &memory) const {
    return static_cast<double>(variables.graph.program().getUsual(memory.type.getNumElements()));
  }

  /// Makes the launcher refuse the sizes at which the copy engine cannot count to `rows`.
  void limitRows(AffineExpr rows) {
    if (fuse::asConstant(rows))
      return;
    const fuse::SignatureAttr signature = program.getSignature();
    SetVector<fuse::RequirementAttr> all(llvm::from_range, signature.getRequirements());
    all.insert(fuse::RequirementAttr::get(program.getContext(),
                                          fuse::simplify(kMaxCopiedExtent - rows),
                                          "a matrix has too many rows for the copy engine"));
    program.setSignatureAttr(fuse::SignatureAttr::get(program.getContext(), signature.getDims(),
                                                      signature.getParams(), signature.getResults(),
                                                      all.getArrayRef(), signature.getSeeded()));
  }

  void bindAll(Thread &thread) {
    thread.func.setResidency(schedule.residency);
    thread.func.setCluster(schedule.sizeOf(Level::Rank));
    // A cluster is a run of adjacent blocks.
    SmallVector<unsigned> digits = schedule.at(Level::Rank);
    llvm::append_range(digits, schedule.at(Level::Grid));
    thread.bindGrid(digits);
    thread.bindThreads();
    if (plan.halo)
      supply = halo.emplace(thread, inputs, *plan.halo).supply();
  }

  void finish(Thread &thread, std::function<Held()> multiply, const TileStore *boxes = nullptr) {
    Evaluator evaluator(thread, inputs, variables.scheduled);
    evaluator.multiply = std::move(multiply);
    evaluator.supply = supply;
    if (!boxes)
      return storeResults(evaluator, outputs);
    if (variables.graph.summary())
      storeSummary(evaluator, ArrayRef(outputs).drop_front(variables.graph.stores.size()));
    boxes->run(evaluator, outputs);
  }

  const MatrixLayout &matrix() const {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only loops on tensor cores ask.
    return *plan.matrix;
  }

  Held settled(Thread &thread, Held sums) const {
    if (isSplit(wordFormOf(variables.graph)))
      settleProduct(thread, inputs, Sums::of(matrix(), sums));
    return sums;
  }

  std::optional<TileStore> prepareBoxes(Thread &thread) {
    if (!plan.boxes)
      return std::nullopt;
    for (const Side &side : plan.boxes->box.all)
      limitRows(side.size);
    return std::make_optional<TileStore>(thread, matrix(), *plan.boxes,
                                         outputs.front().type.getElementType());
  }

  void lowerLoop(std::monostate /*direct*/) {
    Thread thread = start();
    bindAll(thread);
    finish(thread, nullptr);
    double steps = 0;
    for (const Node &node : variables.graph.nodes)
      steps = std::max(steps, variables.graph.points(node.termAxes()));
    markIfBrief(thread, steps);
  }

  void lowerLoop(const StageLayout &stage) {
    std::optional<Memory> packed;
    if (schedule.pack != 0) {
      Variables own = variables;
      Thread thread(program, group.getName() + "_pack",
                    "Lays out the rows of the next kernel's product as its threads read them.", own,
                    kWarpgroup);
      Fragments fragments(thread, inputs, matrix(), stage);
      packed = memories.allocateForGroup("packed_rows", fragments.packedType());
      fragments.pack(*packed);
      markIfBrief(thread, elementsOf(*packed));
    }
    Thread thread = start();
    bindAll(thread);
    StagedLoop loop(thread, inputs, matrix(), stage, packed, supply);
    finish(thread, [&] { return settled(thread, loop.run()); });
  }

  void lowerLoop(const StackPlan &stack) {
    Thread thread = start();
    bindAll(thread);
    StackLoop loop(thread, inputs, stack);
    finish(thread, [&] { return loop.run(); });
  }

  /// The tensor of each plane of an operand. A kernel of their own makes those that it lacks.
  SmallVector<Memory, 2> preparePlanes(const PipeLayout::Operand &operand, StringRef suffix,
                                       bool pads, bool splits) {
    const Memory &source = inputs.at(operand.load->value);
    if (!pads && !splits)
      return {source};
    const Access &bounds = operand.load->bounds;
    AffineExpr rows = variables.constant(1);
    for (const Bound &bound : llvm::drop_end(bounds))
      rows = rows * bound.size;
    const AffineExpr length = bounds.back().size;
    const int64_t line = schedule.sizeOf(fuse::Level::Depth);
    const fuse::TensorType type =
        pads ? fuse::TensorType::get({fuse::simplify(rows), length.ceilDiv(line) * line},
                                     source.type.getElementType())
             : source.type;
    const Memory whole =
        memories.allocateForGroup(source.name + (splits ? "_parts" : "_padded"), type);
    SmallVector<Memory, 2> planes{whole};
    if (splits)
      planes.push_back(memories.allocateForGroup(source.name + "_last_parts", type));
    Thread thread(program, group.getName() + suffix,
                  splits ? "Splits " + source.name + " for the tensor cores."
                         : "Copies " + source.name + " to rows that are whole cache lines.",
                  variables, kPackThreads);
    packOperand(thread, source, length, planes);
    markIfBrief(thread, elementsOf(source));
    return planes;
  }

  void lowerLoop(const PipeLayout &pipe) {
    const RowFeed &feed = pipe.feed;
    const bool splits = isSplit(wordFormOf(variables.graph)) && schedule.split == 0;
    const TileSources sources{
        preparePlanes(pipe.rows, "_align", feed.padsRows, false).front(),
        preparePlanes(pipe.columns, splits ? "_split" : "_pad", feed.padsColumns, splits)};
    if (!variables.graph.target().hasCopyEngine) {
      Thread thread = start();
      bindAll(thread);
      const TileRing ring(thread, matrix(), pipe, sources);
      finish(thread, [&] { return settled(thread, multiplyByWarps(ring)); });
      return;
    }
    for (const PipeLayout::Operand &operand : {pipe.rows, pipe.columns})
      if (operand.box)
        for (const Side &side : operand.box->all)
          limitRows(side.size);
    if (pipe.feed.isRagged())
      limitRows(pipe.rows.matrix.planes * pipe.rows.matrix.height);
    Thread thread = start();
    const std::optional<TileStore> boxes = prepareBoxes(thread);
    const TileRing ring(thread, matrix(), pipe, sources);
    PipedLoop loop(ring);
    loop.run([&] {
      finish(thread, [&] { return settled(thread, loop.multiply()); }, boxes ? &*boxes : nullptr);
    });
  }

  /// The tensors that the tiles of `source` come from: itself, or its 16-bit parts.
  SmallVector<Memory, 3> prepareParts(const Memory &source, const Chain &chain) {
    if (chain.planes == 1 || variables.schedule.split != 0)
      return {source};
    const auto type = fuse::TensorType::get(source.type.getShape(), chain.element);
    const auto parts = llvm::map_to_vector<3>(llvm::seq(chain.planes), [&](int64_t plane) {
      return memories.allocateForGroup(source.name + "_part" + Twine(plane), type);
    });
    Thread thread(program, group.getName() + "_split_" + source.name,
                  "Splits " + source.name + " into bfloat16 parts.", variables, kPackThreads);
    splitIntoParts(thread, source, parts);
    markIfBrief(thread, elementsOf(source));
    return parts;
  }

  MaskTables prepareTables(const Chain &chain, const ChainLayout &layout) {
    MaskTables tables;
    for (const Node *mask : ChainMasks(variables.graph, chain).tabled) {
      MaskTable table(variables, chain, layout, *mask);
      const std::string number = tables.empty() ? "" : std::to_string(tables.size() + 1);
      table.memory = memories.allocateForGroup("mask_table" + number, table.type());
      Variables own = variables;
      Thread thread(program, group.getName() + "_mask" + number,
                    "Finds the tiles that a mask keeps or removes as a whole.", own,
                    MaskTable::kThreads);
      table.fill(thread, inputs);
      tables.try_emplace(mask, table);
    }
    return tables;
  }

  void lowerLoop(const ChainPlan &chained) {
    const auto &[chain, layout] = chained;
    DenseMap<Value, SmallVector<Memory, 3>> parts;
    ChainWalk::Sources sources;
    for (const ChainLayout::Tile &tile : layout.tiles) {
      if (!parts.contains(tile.load->value))
        parts[tile.load->value] = prepareParts(inputs.at(tile.load->value), chain);
      sources.push_back(parts[tile.load->value]);
    }
    MaskTables tables = prepareTables(chain, layout);
    auto store = [&](Evaluator &results, const std::optional<TileStore> &boxes) {
      storeRiders(results, ArrayRef(outputs).drop_front(variables.graph.stores.size()));
      boxes ? boxes->run(results, outputs) : storeTile(results, outputs);
    };
    if (!layout.hasProducer) {
      Thread thread = start();
      bindAll(thread);
      ChainWalk walk(thread, inputs, chain, layout, sources, std::move(tables));
      return walkByWarps(walk, [&](Evaluator &results) { store(results, std::nullopt); });
    }
    for (const ChainLayout::Tile &tile : layout.tiles)
      for (const Side &side : tile.box.all)
        limitRows(side.size);
    Thread thread = start();
    ChainRing ring(thread, inputs, chain, layout, sources, std::move(tables));
    const std::optional<TileStore> boxes = prepareBoxes(thread);
    ring.run([&] { walkStream(ring, [&](Evaluator &results) { store(results, boxes); }); });
  }

  GroupOp group;
  kernel::ProgramOp program;
  Memories &memories;
  KernelPlan plan;
  Variables &variables = plan.variables;
  const fuse::Schedule &schedule = variables.schedule;
  MemoryMap inputs;
  SmallVector<Memory> outputs;
  std::optional<HaloTile> halo;
  Evaluator::Supply supply;
};

LogicalResult checkGroups(fuse::ProgramOp source) {
  for (Operation &op : source.getBody()->without_terminator()) {
    if (isa<fuse::FixedGroupOp>(op))
      continue;
    auto group = dyn_cast<GroupOp>(op);
    if (!group || !group.getSchedule())
      return op.emitOpError("is no scheduled group; run fuse-form-groups and fuse-tile first");
    if (llvm::Error flaw = checkSchedule(LoopGraph(group), group.getScheduleAttr().getValue()))
      return group.emitOpError("has a schedule that does not fit it: ")
             << toString(std::move(flaw));
  }
  return success();
}

void lower(fuse::ProgramOp source) {
  OpBuilder builder(source);
  auto program = kernel::ProgramOp::create(
      builder, source.getLoc(), source.getNameAttr(), signatureWithScratch(source),
      source.getPrecisionAttr(), source.getArchAttr(), source.getSourceAttr(),
      builder.getArrayAttr({}),
      builder.getAttr<kernel::SizeAttr>(builder.getAffineConstantExpr(0)));
  if (Attribute constants = source->getAttr(fuse::kConstants))
    program->setAttr(fuse::kConstants, constants);
  program.getRegion().emplaceBlock();
  Memories memories(source, program);
  for (Operation &op : source.getBody()->without_terminator()) {
    if (auto group = dyn_cast<GroupOp>(op)) {
      const LoopGraph graph(group);
      memories.enter(group, graph);
      KernelPlan plan = llvm::cantFail(KernelPlan::of(graph, group.getScheduleAttr().getValue()));
      GroupLowering(group, std::move(plan), program, memories).run();
    } else {
      lowerFixedGroup(cast<fuse::FixedGroupOp>(op), program, memories);
    }
    // The group's own kernel follows those that prepare its operands, and says whose it is.
    program.getBody()->back().setLoc(NameLoc::get(op.getAttrOfType<StringAttr>("name")));
    memories.leave(&op);
  }
  source.erase();
}

bool isFinalBarrier(Operation *op) {
  auto call = dyn_cast<kernel::CallOp>(op);
  return call && call.getCallee() == "__syncthreads" && isa<kernel::FuncOp>(op->getParentOp()) &&
         !op->getNextNode();
}

struct LowerPass : PassWrapper<LowerPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerPass)

  StringRef getArgument() const override { return "fuse-lower"; }
  StringRef getDescription() const override { return "Write each group as one thread's program"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<kernel::KernelDialect>();
  }

  void runOnOperation() override {
    for (fuse::ProgramOp program :
         llvm::make_early_inc_range(getOperation().getOps<fuse::ProgramOp>())) {
      if (failed(checkGroups(program)))
        return signalPassFailure();
      lower(program);
    }
    // A digit that no index names leaves its arithmetic behind, and the last use of shared
    // memory its barrier.
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if ((op->getNumResults() == 1 && isOpTriviallyDead(op)) || isFinalBarrier(op))
        op->erase();
    });
  }
};

} // namespace

std::unique_ptr<Pass> createLowerPass() { return std::make_unique<LowerPass>(); }

void registerLoweringPasses() { PassRegistration<LowerPass>(); }

} // namespace fusec
