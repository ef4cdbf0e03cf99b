// Gives each tensor its memory, and each group its kernels.

#include "Loops/Legality.h"
#include "Loops/Tiles.h"
#include "Lowering/Passes.h"
#include "Lowering/PipedLoop.h"
#include "Lowering/Results.h"
#include "Lowering/StagedLoop.h"
#include "Lowering/Workspace.h"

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
                Workspace &workspace, const MemoryMap &memories)
      : group(group), program(program), workspace(workspace),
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
    if (packed)
      workspace.release(*packed);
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
    if (schedule.pack != 0) {
      Variables own = variables;
      Thread thread(program, group.getName() + "_pack",
                    "Lays out the rows of the next kernel's product as its threads read them.", own,
                    kWarpgroup);
      Fragments fragments(thread, inputs, matrix, stage);
      packed = workspace.allocate("packed_rows", fragments.packedType());
      fragments.pack(*packed);
    }
    Thread thread = start(schedule.threads());
    bindAll(thread);
    StagedLoop loop(thread, inputs, matrix, stage, packed);
    finish(thread, [&] { return loop.run(); });
  }

  void lowerPiped(const MatrixLayout &matrix) {
    PipeLayout pipe = llvm::cantFail(PipeLayout::of(variables, matrix));
    for (const PipeLayout::Operand &operand : {pipe.rows, pipe.columns})
      for (AffineExpr size : operand.shape)
        if (!fuse::asConstant(size))
          require(kMaxCopiedExtent - size, "a matrix has too many rows for the copy engine");
    if (wordFormOf(variables.graph) == WordForm::Split) {
      const Memory &columns = inputs.at(pipe.columns.load->value);
      packed = workspace.allocate(columns.name + "_cross", columns.type);
      Thread thread(program, group.getName() + "_split",
                    "Packs what TF32 drops of the columns of the next kernel's product.", variables,
                    kPackThreads);
      PipedLoop::packCrossTerms(thread, columns, *packed);
    }
    Thread thread = start(PipedLoop::threadsOf(schedule));
    PipedLoop loop(thread, inputs, matrix, pipe, packed);
    loop.run([&] { finish(thread, [&] { return loop.multiply(); }); });
  }

  GroupOp group;
  kernel::ProgramOp program;
  Workspace &workspace;
  Variables variables;
  const fuse::Schedule &schedule;
  MemoryMap inputs;
  SmallVector<Memory> outputs;
  /// What a kernel of its own prepares for the main loop.
  std::optional<Memory> packed;
};

/// The memory of the parameters, and of the values that `program` yields.
MemoryMap placePorts(fuse::ProgramOp program) {
  MemoryMap memories;
  SmallVector<Memory> destinations;
  for (auto [index, port] : llvm::enumerate(program.getSignature().getResults()))
    destinations.push_back(
        {"result", static_cast<int64_t>(index), port.getName().str(), port.getType()});
  for (auto [index, port] : llvm::enumerate(program.getSignature().getParams())) {
    Memory memory{"param",        static_cast<int64_t>(index), port.getName().str(),
                  port.getType(), port.getByValue(),           port.getMut()};
    memories[program.getBody()->getArgument(index)] = memory;
    if (port.getMut())
      destinations.push_back(memory);
  }
  for (auto [value, memory] :
       llvm::zip(program.getBody()->getTerminator()->getOperands(), destinations))
    memories.try_emplace(value, memory);
  return memories;
}

/// A reduction's own name is left for the registers that compute it.
std::string bufferName(const LoopGraph &graph, GroupOp group, Ref stored) {
  const std::string name = nameOf(*stored.node, stored.component);
  if (!Variables(graph, group.getScheduleAttr().getValue()).partialDigits().empty())
    return name + "_partials";
  return stored.node->folds() ? name + "_buffer" : name;
}

LogicalResult lower(fuse::ProgramOp source) {
  OpBuilder builder(source);
  auto program = kernel::ProgramOp::create(
      builder, source.getLoc(), source.getNameAttr(), source.getSignature(),
      source.getPrecisionAttr(), source.getArchAttr(), source.getSourceAttr(),
      builder.getArrayAttr({}),
      builder.getAttr<kernel::SizeAttr>(builder.getAffineConstantExpr(0)));
  program.getRegion().emplaceBlock();
  Workspace workspace(program);
  MemoryMap memories = placePorts(source);
  for (Operation &op : source.getBody()->without_terminator()) {
    auto group = dyn_cast<GroupOp>(op);
    if (!group || !group.getSchedule())
      return op.emitOpError("is no scheduled group; run fuse-form-groups and fuse-tile first");
    LoopGraph graph(group);
    if (llvm::Error flaw = checkSchedule(graph, group.getScheduleAttr().getValue()))
      return group.emitOpError("has a schedule that does not fit it: ")
             << toString(std::move(flaw));
    for (auto [output, store] : llvm::zip(group.getOutputs(), graph.stores))
      if (!memories.contains(output))
        memories[output] =
            workspace.allocate(bufferName(graph, group, store.source), fuse::typeOf(output));
    GroupLowering(group, graph, program, workspace, memories).run();
    for (Value input : SetVector<Value>(llvm::from_range, group.getInputs()))
      if (llvm::none_of(input.getUsers(),
                        [&](Operation *user) { return op.isBeforeInBlock(user); }))
        workspace.release(memories.at(input));
  }
  source.erase();
  return success();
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
         llvm::make_early_inc_range(getOperation().getOps<fuse::ProgramOp>()))
      if (failed(lower(program)))
        return signalPassFailure();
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
