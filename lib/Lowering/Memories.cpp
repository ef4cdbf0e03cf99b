#include "Lowering/Memories.h"

#include "Fuse/Berth.h"
#include "Fuse/Constants.h"
#include "Loops/Overwrite.h"
#include "Lowering/Scratch.h"
#include "Plan/LaunchPlan.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::GroupOp;
using kernel::BufferAttr;

/// A smaller tensor keeps a place of its own, whose alignment is known.
static constexpr double kMinBorrowedBytes = 4 << 20;

static AffineExpr bytesOf(fuse::TensorType type) {
  return fuse::simplify(
      (type.getNumElements() * type.getElementBytes()).ceilDiv(kWorkspaceAlignment) *
      kWorkspaceAlignment);
}

/// A reduction's own name is left for the registers that compute it.
static std::string bufferName(const LoopGraph &graph, GroupOp group, Ref stored) {
  const std::string name = nameOf(*stored.node, stored.component);
  if (llvm::is_contained(graph.summaryNodes(), stored.node) ||
      !Variables(graph, group.getScheduleAttr().getValue()).partialDigits().empty())
    return name + "_partials";
  return stored.node->folds() ? name + "_buffer" : name;
}

static bool isLastUser(Operation *group, Value value) {
  return llvm::none_of(value.getUsers(),
                       [&](Operation *user) { return group->isBeforeInBlock(user); });
}

/// The last op that makes or reads `value`; null if there is none.
static Operation *endOf(Value value) {
  Operation *last = value.getDefiningOp();
  for (Operation *user : value.getUsers())
    last = !last || last->isBeforeInBlock(user) ? user : last;
  return last;
}

Memories::Memories(fuse::ProgramOp source, kernel::ProgramOp program)
    : program(program), constants(fuse::findConstants(source)) {
  placePorts(source);
  // Each part of a tensor is stored beside those before it.
  DenseMap<int64_t, Value> joined;
  for (GroupOp group : source.getOps<GroupOp>())
    if (const std::optional<fuse::Berth> berth = fuse::Berth::of(group))
      if (const Value before = std::exchange(joined[berth->tensor], group.getResult(0)))
        heirs[before] = group.getResult(0);
  for (GroupOp group : source.getOps<GroupOp>())
    if (!fuse::Berth::of(group))
      findHeirs(group);
  // What is prepared once must last for every call.
  for (Value value : constants)
    heirs.erase(value);
  for (fuse::FixedGroupOp group : source.getOps<fuse::FixedGroupOp>())
    if (OpOperand *base = group.getBase())
      heirs[base->get()] = group.getResult(0);
  findLoans(source);
}

void Memories::placePorts(fuse::ProgramOp source) {
  SmallVector<Memory> destinations;
  for (auto [index, port] : llvm::enumerate(source.getSignature().getResults()))
    destinations.push_back(
        {"result", static_cast<int64_t>(index), port.getName().str(), port.getType()});
  for (auto [index, port] : llvm::enumerate(source.getSignature().getParams())) {
    Memory memory{"param",        static_cast<int64_t>(index), port.getName().str(),
                  port.getType(), port.getByValue(),           port.getMut()};
    memories[source.getBody()->getArgument(index)] = memory;
    if (port.getMut())
      destinations.push_back(memory);
  }
  for (auto [value, memory] :
       llvm::zip(source.getBody()->getTerminator()->getOperands(), destinations))
    memories.try_emplace(value, memory);
}

void Memories::findHeirs(GroupOp group) {
  const LoopGraph graph(group);
  if (!canOverwrite(Variables(graph, group.getScheduleAttr().getValue())))
    return;
  for (auto [output, store] : llvm::zip(group.getOutputs(), graph.stores)) {
    if (memories.contains(output) && memories.at(output).updated)
      continue;
    const fuse::TensorType type = fuse::typeOf(output);
    SmallVector<std::pair<Value, Value>> inputs;
    for (auto [input, argument] : llvm::zip(group.getInputs(), group.getBody()->getArguments()))
      inputs.emplace_back(input, argument);
    std::ranges::stable_partition(inputs, [](auto pair) { return !isScratch(pair.first); });
    for (auto [input, argument] : inputs)
      if ((!memories.contains(input) || isScratch(input)) && isLastUser(group, input) &&
          llvm::count(group.getInputs(), input) == 1 &&
          fuse::typeOf(input).getElementType() == type.getElementType() &&
          fuse::simplify(fuse::typeOf(input).getNumElements() - type.getNumElements()) == 0 &&
          readsOnlyWhereItStores(graph, argument, store) && !multiplies(graph, argument) &&
          heirs.try_emplace(input, output).second)
        break;
  }
}

SmallVector<Value> Memories::lineOf(Value first) const {
  SmallVector<Value> line{first};
  while (Value heir = heirs.lookup(line.back()))
    line.push_back(heir);
  return line;
}

void Memories::assign(ArrayRef<Value> line, Memory memory) {
  for (Value value : line) {
    memory.type = fuse::typeOf(value);
    memories.try_emplace(value, memory);
  }
}

void Memories::findLoans(fuse::ProgramOp source) {
  SmallVector<Vacancy> vacancies;
  for (Value parameter : llvm::make_filter_range(source.getBody()->getArguments(), isScratch)) {
    if (memories.contains(lineOf(parameter).back()))
      heirs.erase(parameter);
    const SmallVector<Value> line = lineOf(parameter);
    assign(line, memories.at(parameter));
    Vacancy &vacancy = vacancies.emplace_back(memories.at(parameter));
    if (Operation *end = endOf(line.back()))
      vacancy.stays.push_back({nullptr, end});
  }
  // A result is free until the first tensor of its line is made.
  DenseSet<Value> seen;
  SmallVector<Value> guests;
  for (Operation &op : *source.getBody())
    for (Value value : op.getResults()) {
      const Value last = lineOf(value).back();
      if (!seen.insert(last).second)
        continue;
      if (!memories.contains(last))
        guests.push_back(value);
      else if (memories.at(last).source == "result")
        vacancies.push_back({memories.at(last), {{&op, source.getBody()->getTerminator()}}});
    }
  std::ranges::stable_sort(vacancies, {}, [&](const Vacancy &vacancy) {
    return source.getUsual(vacancy.memory.type.getNumElements());
  });
  // The largest tensors choose first.
  std::ranges::stable_sort(guests, std::greater(), fuse::usualBytesOf);
  for (Value guest : guests)
    borrow(lineOf(guest), vacancies);
}

void Memories::borrow(ArrayRef<Value> line, MutableArrayRef<Vacancy> vacancies) {
  const fuse::TensorType type = fuse::typeOf(line.front());
  Operation *start = line.front().getDefiningOp(), *end = endOf(line.back());
  if (fuse::usualBytesOf(line.front()) < kMinBorrowedBytes || constants.contains(line.front()) ||
      llvm::any_of(line, [](Value value) {
        return !value.getDefiningOp<GroupOp>() ||
               !llvm::all_of(value.getUsers(), llvm::IsaPred<GroupOp>);
      }))
    return;
  auto isApart = [&](Stay stay) {
    return (stay.first && end->isBeforeInBlock(stay.first)) || stay.last->isBeforeInBlock(start);
  };
  for (auto &[memory, stays] : vacancies) {
    const AffineExpr slack = fuse::simplify(memory.type.getNumElements() - type.getNumElements());
    if (memory.type.getElementType() != type.getElementType() || fuse::rangeOf(slack, {}).low < 0 ||
        !llvm::all_of(stays, isApart))
      continue;
    stays.push_back({start, end});
    loans[line.back()] = memory;
    return;
  }
}

void Memories::place(Value output, const Twine &name) {
  const SmallVector<Value> line = lineOf(output);
  if (memories.contains(line.back()))
    return assign(line, memories.at(line.back()));
  const auto loan = loans.find(line.back());
  assign(line, loan == loans.end()
                   ? allocate(name, fuse::typeOf(output))
                   : Memory{loan->second.source, loan->second.index, name.str(), {}});
}

void Memories::enter(fuse::FixedGroupOp group) {
  for (Value output : group.getOutputs())
    // A sort's starts are found only if they are needed.
    if (!memories.contains(output) && !output.use_empty())
      place(output, fuse::nameOf(output).empty() ? "folded" : fuse::nameOf(output));
}

void Memories::enter(GroupOp group, const LoopGraph &graph) {
  for (auto [output, store] :
       llvm::zip(group.getOutputs(),
                 llvm::concat<const Store>(graph.stores, graph.summaries, graph.riders)))
    if (!memories.contains(output))
      place(output, bufferName(graph, group, store.source));
  for (Value input : group.getInputs())
    memories[input].updated |= heirs.contains(input) && heirs.at(input).getDefiningOp() == group;
}

Memory Memories::allocateForGroup(const Twine &name, fuse::TensorType type) {
  return prepared.emplace_back(allocate(name, type));
}

void Memories::leave(Operation *group) {
  for (const Memory &memory : std::exchange(prepared, {}))
    release(memory);
  for (Value input : SetVector<Value>(llvm::from_range, group->getOperands()))
    if (isLastUser(group, input) && !heirs.contains(input))
      release(memories.at(input));
}

/// Whether a tensor of `type` always fits in the bytes of `place`, and can fill over half of them.
static bool fitsSnugly(fuse::TensorType type, fuse::TensorType place) {
  const AffineExpr needed = type.getNumElements() * type.getElementBytes();
  const AffineExpr slack = place.getNumElements() * place.getElementBytes() - needed;
  return fuse::rangeOf(fuse::simplify(slack), {}).low >= 0 &&
         fuse::rangeOf(fuse::simplify(needed - slack), {}).high > 0;
}

Memory Memories::allocate(const Twine &name, fuse::TensorType type) {
  Builder builder(program);
  AffineExpr offset = program.getWorkspace().getValue();
  auto *spare = llvm::find_if(
      released, [&](BufferAttr buffer) { return bytesOf(buffer.getType()) == bytesOf(type); });
  // A chain of slices would otherwise add a place for each, and a term to every later offset.
  if (spare == released.end())
    spare = llvm::find_if(released,
                          [&](BufferAttr buffer) { return fitsSnugly(type, buffer.getType()); });
  if (spare == released.end()) {
    program.setWorkspaceAttr(
        builder.getAttr<kernel::SizeAttr>(fuse::simplify(offset + bytesOf(type))));
  } else {
    offset = spare->getOffset();
    released.erase(spare);
  }
  SmallVector<Attribute> buffers(program.getBuffers().getValue());
  buffers.push_back(builder.getAttr<BufferAttr>(name.str(), type, offset));
  program.setBuffersAttr(builder.getArrayAttr(buffers));
  return {"buffer", std::ssize(buffers) - 1, name.str(), type};
}

void Memories::release(const Memory &memory) {
  if (memory.source == "buffer")
    released.push_back(cast<BufferAttr>(program.getBuffers()[memory.index]));
}

} // namespace fusec::lowering
