// Wraps each part of a program in a group, and makes the updates of `mut` parameters safe.

#include "Fuse/Elements.h"
#include "Grouping/Cats.h"
#include "Grouping/Chains.h"
#include "Grouping/Companions.h"
#include "Grouping/JoinStages.h"
#include "Grouping/Partition.h"
#include "Grouping/Passes.h"
#include "Grouping/ReadBack.h"
#include "Grouping/Scatters.h"
#include "Grouping/Siblings.h"
#include "Loops/Overwrite.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

namespace {

/// A 16-bit tensor in the workspace keeps its type only if it is large enough for that to pay.
constexpr int64_t kMinNarrowElements = 1 << 20;

bool isNarrow(Value value) { return typeOf(value).getElementBytes() == 2; }

Value copyOf(OpBuilder &builder, Value value, TensorType type, StringRef name) {
  return ViewOp::create(builder, NameLoc::get(builder.getStringAttr(name)), type, value,
                        builder.getMultiDimIdentityMap(type.getRank()), FloatAttr());
}

class Outliner {
public:
  explicit Outliner(ProgramOp program)
      : program(program), yield(program.getBody()->getTerminator()), builder(yield) {
    for (PortAttr port : program.getSignature().getResults())
      destinations.emplace_back(port, Value());
    for (auto [port, argument] :
         llvm::zip(program.getSignature().getParams(), program.getBody()->getArguments()))
      if (port.getMut())
        destinations.emplace_back(port, argument);
  }

  void run(function_ref<bool()> mayTakeBack, bool rewrites) {
    std::optional<bool> answer;
    auto mayEconomise = [&] { return answer ? *answer : answer.emplace(mayTakeBack()); };
    readResultsBack(program, mayEconomise);
    formChains(program, rewrites, mayEconomise);
    joinCompanions(program, mayEconomise);
    prepareScatters(program);
    separateResults();
    SmallVector<Part> parts = partition(program, mayEconomise);
    if (const SmallVector<Siblings> families = findSiblings(parts);
        !families.empty() && mayEconomise()) {
      llvm::for_each(families, joinSiblings);
      results.clear();
      results.insert_range(yield->getOperands());
      parts = partition(program, mayEconomise);
    }
    SmallVector<Operation *> ungrouped =
        llvm::to_vector(llvm::make_pointer_range(program.getBody()->without_terminator()));
    for (const Part &part : parts)
      outline(part);
    for (OpOperand &result : yield->getOpOperands())
      result.set(grouped.lookupOrDefault(result.get()));
    for (Operation *op : llvm::reverse(ungrouped))
      op->erase();
    joinStages(program, mayEconomise);
    const auto fixed = llvm::to_vector(program.getOps<FixedGroupOp>());
    for (FixedGroupOp group : llvm::reverse(fixed))
      if (group.getBase())
        secureBase(group);
    for (auto [result, destination] : llvm::zip(yield->getOpOperands(), destinations))
      if (destination.second && !canUpdateInPlace(destination.second, result.get()))
        copyLast(result, destination.first);
    storeCatsInPlace(program, mayEconomise);
  }

private:
  /// Gives each result a value of its own, of the type in which it is stored.
  void separateResults() {
    for (auto [result, destination] : llvm::zip(yield->getOpOperands(), destinations)) {
      Value value = result.get();
      auto [port, parameter] = destination;
      if (value == parameter)
        continue;
      if (isa<BlockArgument>(value) || value.getType() != port.getType() ||
          results.contains(value) || (isNarrow(value) && !value.hasOneUse() && isStatistic(value)))
        result.set(copyOf(builder, value, port.getType(), port.getName()));
      results.insert(result.get());
    }
  }

  /// Names a kernel after its first reduction or product and its last op.
  std::string nameFor(const Part &part) {
    SetVector<StringRef> words;
    for (Operation *op : part.ops)
      if (isa<ReduceOp, ContractOp>(op) && (words.empty() || isa<ContractOp>(op))) {
        words.clear();
        words.insert(nameOf(op->getResult(0)));
      }
    words.insert(isa<SortOp>(part.ops.back()) ? "sort" : nameOf(part.stored.front()));
    words.remove("");
    std::string base = words.empty() ? "compute" : llvm::join(words, "_"), name = base;
    while (!names.insert(name).second)
      name = base + "_" + std::to_string(++suffixes[base] + 1);
    return name;
  }

  Operation *outline(const Part &part) {
    const bool isFixed = fuse::isFixed(part.ops.back());
    SmallVector<Type> types;
    for (Value value : part.stored) {
      TensorType type = typeOf(value);
      // A scatter's base and its result are one tensor, and its stores wrap integers around.
      auto scatter = value.getDefiningOp<ScatterOp>();
      bool narrow =
          results.contains(value) || isBase(value) || feedsChain(value) ||
          (scatter && (scatter.getBase() || fuse::isInteger(value))) ||
          (program.getUsual(type.getNumElements()) >= kMinNarrowElements && !isStatistic(value));
      types.push_back(narrow ? type : TensorType::get(type.getShape(), registerTypeOf(value)));
    }
    SmallVector<Value> inputs = llvm::map_to_vector(
        part.inputs, [&](Value input) { return grouped.lookupOrDefault(input); });
    const Location location = part.stored.front().getLoc();
    Operation *group = nullptr;
    if (isFixed)
      group = FixedGroupOp::create(builder, location, types, nameFor(part), inputs);
    else
      group =
          GroupOp::create(builder, location, types, nameFor(part), inputs, ScheduleAttr(),
                          part.declined.empty() ? nullptr : builder.getStringAttr(part.declined));

    Block &body = group->getRegion(0).emplaceBlock();
    IRMapping inside;
    for (auto [original, input] : llvm::zip(part.inputs, inputs))
      inside.map(original, body.addArgument(input.getType(), input.getLoc()));
    OpBuilder inner = OpBuilder::atBlockEnd(&body);
    for (Operation *op : part.ops) {
      // Another component of a reduction that is computed here may still come from memory.
      IRMapping operands = inside;
      for (auto [result, copy] :
           llvm::zip(op->getResults(), inner.clone(*op, operands)->getResults()))
        if (!part.inputs.contains(result))
          inside.map(result, copy);
    }
    if (isFixed)
      body.back().getResult(0).setType(types.front());
    else
      YieldOp::create(inner, location,
                      llvm::map_to_vector(part.stored, [&](Value v) { return inside.lookup(v); }));
    grouped.map(part.stored, group->getResults());
    return group;
  }

  /// Whether the group that computes `value` can write it over `parameter`: no later group reads
  /// the parameter, and this one reads each element only where it writes it. A schedule could
  /// repeat a reduction after the first stores, so none may read it.
  static bool canUpdateInPlace(Value parameter, Value value) {
    auto writer = value.getDefiningOp<GroupOp>();
    if (!writer)
      return firstBaseOf(value) == parameter;
    if (llvm::any_of(parameter.getUsers(),
                     [&](Operation *user) { return writer->isBeforeInBlock(user); }))
      return false;
    LoopGraph graph(writer);
    if (cast<OpResult>(value).getResultNumber() >= graph.stores.size())
      return false;
    const Store &store = graph.stores[cast<OpResult>(value).getResultNumber()];
    return llvm::all_of(writer.getBody()->getArguments(), [&](BlockArgument input) {
      return writer.getInputs()[input.getArgNumber()] != parameter ||
             (readsOnlyWhereItStores(graph, input, store) && !reduces(graph, input));
    });
  }

  /// A group at the end of the program, which copies `source`.
  Value copy(Value source, TensorType type, const Twine &name) {
    Value view = copyOf(builder, source, type, name.str());
    results.insert(view);
    Part part{.stored = {view}, .ops = {view.getDefiningOp()}};
    part.inputs.insert(source);
    grouped.clear();
    const Value copied = outline(part)->getResult(0);
    view.getDefiningOp()->erase();
    return copied;
  }

  /// Gives a scatter a copy of its base, if it must not write over that.
  void secureBase(FixedGroupOp group) {
    OpOperand &base = *group.getBase();
    Value update;
    for (auto [result, destination] : llvm::zip(yield->getOperands(), destinations))
      update = destination.second == base.get() ? result : update;
    if (canOverwriteBase(group, update))
      return;
    const Value own = copy(base.get(), typeOf(group.getResult(0)), "copy_" + nameOf(base.get()));
    own.getDefiningOp()->moveBefore(group);
    group.getInputsMutable().append(own);
    cast<ScatterOp>(group.getRoot())
        .getBaseMutable()
        .assign(group.getBody()->addArgument(own.getType(), own.getLoc()));
  }

  /// Sends an update through the workspace, and copies it once every reader is done.
  void copyLast(OpOperand &result, PortAttr port) {
    if (auto writer = result.get().getDefiningOp<GroupOp>())
      writer.setDeclined("the parameter that it updates is still being read");
    result.set(copy(result.get(), port.getType(), "update_" + port.getName()));
  }

  ProgramOp program;
  Operation *yield;
  OpBuilder builder;
  /// For each yielded value, its port and, if it is an update, the parameter.
  SmallVector<std::pair<PortAttr, Value>> destinations;
  DenseSet<Value> results;
  IRMapping grouped;
  llvm::StringSet<> names;
  llvm::StringMap<int> suffixes;
};

struct FormGroupsPass : PassWrapper<FormGroupsPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FormGroupsPass)

  explicit FormGroupsPass(std::function<bool()> mayTakeBack = {}, bool rewrites = true)
      : mayTakeBack(std::move(mayTakeBack)), rewrites(rewrites) {}

  StringRef getArgument() const override { return "fuse-form-groups"; }
  StringRef getDescription() const override { return "Fuse ops into groups, one for each kernel"; }

  void runOnOperation() override {
    for (ProgramOp program : getOperation().getOps<ProgramOp>())
      if (program.getOps<GroupOp>().empty() && program.getOps<FixedGroupOp>().empty())
        Outliner(program).run([&] { return !mayTakeBack || mayTakeBack(); }, rewrites);
  }

  std::function<bool()> mayTakeBack;
  bool rewrites;
};

} // namespace

std::unique_ptr<Pass> createFormGroupsPass(std::function<bool()> mayTakeBack, bool rewrites) {
  return std::make_unique<FormGroupsPass>(std::move(mayTakeBack), rewrites);
}

void registerGroupingPasses() { PassRegistration<FormGroupsPass>(); }

} // namespace fusec
