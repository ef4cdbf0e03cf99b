// Gives each group its kernels.

#include "Loops/Legality.h"
#include "Loops/Target.h"
#include "Loops/Tiles.h"
#include "Lowering/Memories.h"
#include "Lowering/Passes.h"
#include "Lowering/PipedLoop.h"
#include "Lowering/Results.h"
#include "Lowering/StagedLoop.h"
#include "Lowering/WarpLoop.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace fusec {

using namespace lowering;

namespace {

using fuse::GroupOp;
using fuse::Level;
using fuse::MainLoop;

/// The threads of a kernel that only converts elements.
constexpr int64_t kPackThreads = 256;

class GroupLowering {
public:
  GroupLowering(GroupOp group, const LoopGraph &graph, kernel::ProgramOp program,
                Memories &memories)
      : group(group), program(program), memories(memories),
        variables(graph, group.getScheduleAttr().getValue()), schedule(variables.schedule) {
    for (auto [argument, input] : llvm::zip(group.getBody()->getArguments(), group.getInputs()))
      inputs[argument] = memories.at(input);
    for (Value output : group.getOutputs())
      outputs.push_back(memories.at(output));
  }

  void run() {
    if (schedule.loop == MainLoop::Direct) {
      Thread thread = start(schedule.threads());
      bindAll(thread);
      finish(thread, nullptr);
      return;
    }
    MatrixLayout matrix = llvm::cantFail(MatrixLayout::of(variables));
    if (schedule.loop == MainLoop::Staged)
      lowerStaged(matrix);
    else
      lowerPiped(matrix);
  }

private:
  Thread start(int64_t threads) {
    std::string summary = "Computes " + describe(group) + ".";
    if (!variables.graph.axes.empty())
      summary += "\nIts axes, each with its usual extent and the digits that it is split into:";
    for (const std::string &tiles : describeTiles(variables.graph, schedule))
      summary += "\n- " + tiles;
    return {program, group.getName(), summary, variables, threads};
  }

  /// Makes the launcher refuse the sizes at which `slack` is negative.
  void require(AffineExpr slack, StringRef message) {
    const fuse::SignatureAttr signature = program.getSignature();
    SetVector<fuse::RequirementAttr> all(llvm::from_range, signature.getRequirements());
    all.insert(fuse::RequirementAttr::get(program.getContext(), fuse::simplify(slack), message));
    program.setSignatureAttr(fuse::SignatureAttr::get(program.getContext(), signature.getDims(),
                                                      signature.getParams(), signature.getResults(),
                                                      all.getArrayRef(), signature.getSeeded()));
  }

  void bindAll(Thread &thread) const {
    thread.func.setResidency(schedule.residency);
    thread.bindGrid(schedule.at(Level::Grid));
    thread.bindThreads();
  }

  void finish(Thread &thread, std::function<Held()> multiply) {
    Evaluator evaluator(thread, inputs, variables.scheduled);
    evaluator.multiply = std::move(multiply);
    storeResults(evaluator, outputs);
  }

  void lowerStaged(const MatrixLayout &matrix) {
    StageLayout stage = llvm::cantFail(StageLayout::of(variables, matrix));
    std::optional<Memory> packed;
    if (schedule.pack != 0) {
      Variables own = variables;
      Thread thread(program, group.getName() + "_pack",
                    "Lays out the rows of the next kernel's product as its threads read them.", own,
                    kWarpgroup);
      Fragments fragments(thread, inputs, matrix, stage);
      packed = memories.allocateForGroup("packed_rows", fragments.packedType());
      fragments.pack(*packed);
    }
    Thread thread = start(schedule.threads());
    bindAll(thread);
    StagedLoop loop(thread, inputs, matrix, stage, packed);
    finish(thread, [&] { return loop.run(); });
  }

  /// Adds the kernel that makes what the piped loop cannot read from the columns' own tensor.
  TileSources prepareSources(const PipeLayout &pipe) {
    const Memory &columns = inputs.at(pipe.columns.load->value);
    ArrayRef<AffineExpr> shape = pipe.columns.shape;
    const auto type = fuse::TensorType::get({fuse::simplify(shape[0] * shape[1]), shape[2]},
                                            columns.type.getElementType());
    std::optional<Memory> padded, cross;
    if (pipe.ragged)
      padded = memories.allocateForGroup(columns.name + "_padded", type);
    TileSources sources{inputs.at(pipe.rows.load->value), {padded.value_or(columns)}};
    if (wordFormOf(variables.graph) == WordForm::Split && schedule.split == 0)
      cross =
          sources.columns.emplace_back(memories.allocateForGroup(columns.name + "_cross", type));
    if (!padded && !cross)
      return sources;
    Thread thread(program, group.getName() + (padded ? "_pad" : "_split"),
                  padded ? "Copies the columns of the next kernel's product to aligned rows."
                         : "Packs what TF32 drops of the columns of the next kernel's product.",
                  variables, kPackThreads);
    packColumns(thread, columns, padded, cross);
    return sources;
  }

  void lowerPiped(const MatrixLayout &matrix) {
    const PipeLayout pipe = llvm::cantFail(PipeLayout::of(variables, matrix));
    const TileSources sources = prepareSources(pipe);
    if (!Target::of(program.getArch()).warpgroups) {
      Thread thread = start(schedule.threads());
      bindAll(thread);
      const TileRing ring(thread, matrix, pipe, sources);
      finish(thread, [&] { return multiplyByWarps(ring); });
      return;
    }
    for (const PipeLayout::Operand &operand : {pipe.rows, pipe.columns})
      for (AffineExpr size : operand.shape)
        if (!fuse::asConstant(size))
          require(kMaxCopiedExtent - size, "a matrix has too many rows for the copy engine");
    Thread thread = start(PipedLoop::threadsOf(schedule, pipe));
    const TileRing ring(thread, matrix, pipe, sources);
    PipedLoop loop(ring);
    loop.run([&] { finish(thread, [&] { return loop.multiply(); }); });
  }

  GroupOp group;
  kernel::ProgramOp program;
  Memories &memories;
  Variables variables;
  const fuse::Schedule &schedule;
  MemoryMap inputs;
  SmallVector<Memory> outputs;
};

LogicalResult checkGroups(fuse::ProgramOp source) {
  for (Operation &op : source.getBody()->without_terminator()) {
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
      builder, source.getLoc(), source.getNameAttr(), source.getSignature(),
      source.getPrecisionAttr(), source.getArchAttr(), source.getSourceAttr(),
      builder.getArrayAttr({}),
      builder.getAttr<kernel::SizeAttr>(builder.getAffineConstantExpr(0)));
  program.getRegion().emplaceBlock();
  Memories memories(source, program);
  for (GroupOp group : source.getOps<GroupOp>()) {
    const LoopGraph graph(group);
    memories.enter(group, graph);
    GroupLowering(group, graph, program, memories).run();
    memories.leave(group);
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
