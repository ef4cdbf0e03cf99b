#include "Lowering/Evaluator.h"

#include "Loops/MatrixLayout.h"
#include "Lowering/Fold.h"
#include "Lowering/Indexing.h"
#include "Lowering/WarpScan.h"
#include "Scalar/Integers.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;
using Kind = Node::Kind;

std::string nameOf(const Node &node, unsigned component) {
  if (node.folds() && node.monoid().components.size() > 1)
    return node.monoid().components[component].str();
  StringRef name = fuse::nameOf(node.value);
  return name.empty() ? "value" : name.str();
}

/// The nodes that reach only results with a product in them, whose error hides a coarse form's.
/// The terms of a summary stay as fine as in the later kernels, which may compare them with it.
static DenseSet<const Node *> findCoarse(const LoopGraph &graph) {
  DenseSet<const Node *> multiplied, stored, coarse;
  for (const Node &node : graph.nodes) {
    coarse.insert(&node);
    if (node.kind == Kind::Contract ||
        llvm::any_of(node.operands, [&](Ref ref) { return multiplied.contains(ref.node); }))
      multiplied.insert(&node);
  }
  SmallVector<const Node *> fine = graph.summaryNodes();
  for (const Store &store : llvm::concat<const Store>(graph.stores, graph.riders))
    if (multiplied.contains(store.source.node))
      stored.insert(store.source.node);
    else
      LoopGraph::walk(*store.source.node, [&](const Node &node) { coarse.erase(&node); });
  while (!fine.empty())
    if (const Node *node = fine.pop_back_val(); !stored.contains(node) && coarse.erase(node))
      for (Ref operand : node->operands)
        fine.push_back(operand.node);
  return coarse;
}

/// Whether the node has 16 bits, whose rounding hides the error of its coarse form.
static bool isCoarseAnywhere(const Node &node) {
  if (node.kind != Kind::Map)
    return false;
  auto map = cast<fuse::MapOp>(node.op());
  return map.getType().getElementBytes() == 2 && map.getScalarFunction().coarseSuits16Bits;
}

Evaluator::Evaluator(Thread &thread, const MemoryMap &inputs, Placement placed, const Node *given,
                     const IndexSet &givenVariables)
    : thread(thread), inputs(inputs), placement(std::move(placed)) {
  const LoopGraph &graph = thread.variables.graph;
  for (const Node &node : graph.nodes) {
    Facts own{.aboveFold = node.folds(), .isCoarse = isCoarseAnywhere(node)};
    for (Ref operand : node.operands) {
      Facts &below = facts[operand.node];
      ++below.users;
      own.aboveFold |= below.aboveFold;
      if (!node.folds())
        own.variables |= below.variables;
    }
    if (node.folds())
      for (unsigned axis : node.axes)
        own.variables |= setOf(thread.variables.simplify(placement[axis]));
    else
      for (const Bound &bound : node.bounds)
        own.variables |= setOf(thread.variables.place(bound.index, placement));
    if (&node == given)
      own.variables = givenVariables;
    facts[&node] = own;
  }
  if (hasCoarseProduct(graph))
    for (const Node *node : findCoarse(graph))
      facts[node].isCoarse = true;
}

IndexSet Evaluator::variablesOf(const Node &node) { return facts[&node].variables; }

SmallVector<unsigned> Evaluator::registersOf(const Node &node) {
  return thread.variables.select(variablesOf(node), {Level::Register});
}

Value Evaluator::apply(const ScalarFunction &function, ValueRange operands, bool isCoarse) {
  const Type type = operands.back().getType();
  const Type result = function.gives == Gives::Same ? type : thread.builder.getI32Type();
  if (type.isInteger()) {
    const StringRef name = findIntegerFunction(function.name)->device;
    return name.empty() ? operands.front() : thread.apply(name, operands, {}, result);
  }
  StringRef name = isCoarse ? function.deviceCoarse : "";
  // The device library overloads the exact forms for float64.
  if (type.isF64() || thread.variables.graph.program().getPrecision() == fuse::Precision::IEEE)
    name = function.deviceExact;
  if (name.empty())
    name = function.device;
  return name.empty() ? operands.front() : thread.apply(name, operands, {}, result);
}

Held Evaluator::declare(ArrayRef<std::string> names, ArrayRef<unsigned> registers, Type type) {
  Held held;
  SmallVector<int64_t> shape;
  for (unsigned variable : registers) {
    held.subscripts.push_back(thread.variables[variable]);
    shape.push_back(thread.variables.sizeOf(variable));
  }
  for (const std::string &name : names)
    held.parts.push_back(thread.array(name, shape, false, type));
  return held;
}

void Evaluator::assume(const Node &node, const Held &held) {
  facts[&node].arrays.emplace_back(thread.block(), held);
}

std::optional<Held> Evaluator::find(const Node &node) {
  for (const auto &[block, held] : facts[&node].arrays)
    if (thread.sees(block, scopeOf(node)))
      return held;
  return std::nullopt;
}

bool Evaluator::leavesLoop(const Node &node) {
  return thread.isInvariant(scopeOf(node)) &&
         (node.folds() ||
          fuse::asConstant(thread.variables.total(registersOf(node))) <= maxHoisted);
}

void Evaluator::prepareOperands(const Node &node, ArrayRef<unsigned> nest,
                                DenseSet<const Node *> &seen) {
  // Reductions come first, so that what is loaded for later holds no registers while they run.
  for (bool aboveFold : {true, false})
    for (Ref operand : node.operands)
      if (facts[operand.node].aboveFold == aboveFold)
        prepare(*operand.node, nest, seen);
}

void Evaluator::prepare(const Node &node, ArrayRef<unsigned> nest, DenseSet<const Node *> &seen) {
  if (node.kind == Kind::Constant || !seen.insert(&node).second || find(node))
    return;
  if (node.kind == Kind::Load || node.kind == Kind::Gather || node.folds() ||
      &node == supply.node || registersOf(node).size() < nest.size() || leavesLoop(node))
    hold(node);
  else
    prepareOperands(node, nest, seen);
}

void Evaluator::prepare(const Node &node, ArrayRef<unsigned> nest) {
  DenseSet<const Node *> seen;
  prepare(node, nest, seen);
}

Held Evaluator::hold(const Node &node) {
  std::optional<Held> held = find(node);
  if (held)
    return *held;
  auto run = [&] {
    held = computeAll(node);
    assume(node, *held);
  };
  if (leavesLoop(node))
    thread.hoist(scopeOf(node), run);
  else
    run();
  return std::move(held).value_or(Held());
}

Held Evaluator::computeAll(const Node &node) {
  if (&node == supply.node)
    return supply.take(*this);
  if (node.kind == Kind::Load)
    return loadHeld(thread, inputs.at(node.value), thread.variables.place(node.bounds, placement),
                    node.fill, wanted);
  if (node.kind == Kind::Gather)
    return gather(*this, node);
  if (node.kind == Kind::Contract && multiply)
    return multiply();
  if (node.kind == Kind::Scan)
    return scanInWarp(*this, node);
  if (node.folds())
    return fold(*this, node);
  SmallVector<unsigned> registers = registersOf(node);
  DenseSet<const Node *> seen;
  prepareOperands(node, registers, seen);
  Held held = declare(nameOf(node), registers, typeOf(node));
  thread.loop(registers, [&] { thread.store(compute(node), held.parts[0], held.subscripts); });
  return held;
}

Value Evaluator::element(Ref ref) {
  const Node &node = *ref.node;
  if (node.kind == Kind::Constant)
    return thread.real(node.fill, typeOf(node));
  if (std::optional<Held> held = find(node))
    return thread.load(held->parts[ref.component], held->subscripts);
  for (auto [block, value] : facts[&node].scalars)
    if (thread.sees(block, variablesOf(node)))
      return value;
  Value value = compute(node);
  if (facts[&node].users > 1)
    value.setLoc(thread.named(nameOf(node)));
  facts[&node].scalars.emplace_back(thread.block(), value);
  return value;
}

Value Evaluator::computeMap(const Node &node) {
  auto map = cast<fuse::MapOp>(node.op());
  SmallVector<Value> operands;
  for (Ref operand : node.operands)
    operands.push_back(operands.empty() && map.getFunction() == "where"
                           ? element(operand)
                           : element(operand, fuse::computingTypeOf(map)));
  const Value value =
      thread.convert(apply(map.getScalarFunction(), operands, facts[&node].isCoarse), typeOf(node));
  // A register holds a byte as an `int`.
  const ElementType type = fuse::elementTypeOf(map.getType());
  const IntegerFunction *function = findIntegerFunction(map.getFunction());
  if ((type != ElementType::U8 && type != ElementType::I8) || !function || !function->overflows)
    return value;
  return thread.apply(type == ElementType::U8 ? "wrapToU8" : "wrapToI8", value, {}, typeOf(node));
}

Value Evaluator::compute(const Node &node) {
  SmallVector<Bound> bounds = thread.variables.place(node.bounds, placement);
  switch (node.kind) {
  case Kind::Map:
    return computeMap(node);
  case Kind::Pad: {
    const Value inside = element(node.operands[0], typeOf(node));
    return thread.orElse(thread.holds(bounds), inside, node.fill);
  }
  case Kind::Check:
    return checkIndex(*this, node);
  case Kind::Iota:
    return thread.convert(thread.index(bounds[0].index), typeOf(node));
  case Kind::Random:
    return thread.apply("uniformRandom",
                        {thread.seed(), thread.integer(cast<fuse::RandomOp>(node.op()).getStream()),
                         thread.index(bounds[0].index)});
  case Kind::Constant:
    return thread.real(node.fill, typeOf(node));
  default:
    llvm::reportFatalInternalError("an element of a load or reduction that was not prepared");
  }
}

} // namespace fusec::lowering
