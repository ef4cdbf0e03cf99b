#include "Lowering/Fragments.h"

#include "Lowering/Accumulators.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

/// Whether the operand's values are 16-bit ones already.
static bool isNarrowLoad(const Node &operand) {
  return operand.kind == Node::Kind::Load && operand.fill == 0 &&
         fuse::typeOf(operand.value).getElementBytes() == 2;
}

static Value elementOrZero(Evaluator &evaluator, Ref operand, const IndexSet &zeroed) {
  Thread &thread = evaluator.thread;
  SmallVector<Bound> bounds = thread.variables.holes(zeroed, evaluator.placement);
  if (operand.node->kind == Node::Kind::Load && operand.node->fill == 0) {
    Access access = thread.variables.place(operand.node->bounds, evaluator.placement);
    llvm::erase_if(bounds, [&](const Bound &bound) { return llvm::is_contained(access, bound); });
  }
  Value value = evaluator.element(operand, evaluator.thread.builder.getF32Type());
  return thread.orElse(thread.holds(bounds), value, 0);
}

SmallVector<Value, 2> pairOf(Evaluator &evaluator, Ref operand, const IndexSet &zeroed,
                             ArrayRef<unsigned> pair) {
  Thread &thread = evaluator.thread;
  Value both = thread.array("pair", 2);
  thread.loop(pair, [&] {
    thread.store(elementOrZero(evaluator, operand, zeroed), both, thread.variables.count(pair));
  });
  return {thread.load(both, thread.variables.constant(0)),
          thread.load(both, thread.variables.constant(1))};
}

Value elementsOf(Evaluator &evaluator, Ref operand, const IndexSet &zeroed,
                 ArrayRef<unsigned> pair) {
  if (pair.empty())
    return elementOrZero(evaluator, operand, zeroed);
  StringRef packs = "nearestHalves";
  if (narrowTypeOf(evaluator.thread.variables.graph).isBF16())
    packs = isNarrowLoad(*operand.node) ? "pairOfBFloat16" : "nearestBFloat16s";
  return evaluator.thread.apply(packs, pairOf(evaluator, operand, zeroed, pair));
}

SmallVector<unsigned> toRegisters(Variables &variables, ArrayRef<unsigned> digits, StringRef name,
                                  Substitution &substitution) {
  return llvm::map_to_vector(digits, [&](unsigned digit) {
    unsigned variable = variables.add(name, variables.extents[digit], Level::Register);
    substitution[variables[digit]] = variables[variable];
    return variable;
  });
}

Value wordOf(Thread &thread, const MatrixLayout &matrix, Value value, bool isRow) {
  const bool isWord =
      !matrix.pair.empty() || isNarrowLoad(*(isRow ? matrix.rows : matrix.columns).node);
  return isWord ? value : thread.apply("roundTf32", value);
}

/// The axes as a fragment has them: the lanes that count columns in the results count depth here.
Placement Fragments::place() {
  Substitution depth = variables.spell(matrix.word, variables.count(matrix.t));
  words = {matrix.h.front(), toRegisters(variables, matrix.e, "half", depth).front()};
  pair = toRegisters(variables, matrix.pair, "member", depth);
  const Placement placement = substitute(matrix.placement, depth);

  auto indicesAt = [&](const Placement &at) {
    return stage.indicesOf(variables, *matrix.rows.node, at);
  };
  const SmallVector<AffineExpr> indices = indicesAt(placement);
  const IndexSet used = setOf(indices) - setOf(words) - setOf(pair) - setOf(stage.paired) -
                        setOf(matrix.t) - setOf(matrix.rowDigits());
  digits = llvm::to_vector(llvm::reverse(variables.select(
      used, {Level::Register, Level::Warp, Level::Pass, Level::Serial, Level::Grid})));
  registers = variables.select(used, {Level::Register});
  // Where windows overlap, several instructions take the same fragment.
  const SmallVector<unsigned> order = Footprint::byStep(indices, registers);
  const Footprint footprint =
      Footprint::ofPlaced(variables, placement, indicesAt, order,
                          variables.schedule.pack != 0 ? setOf(order) : IndexSet());
  for (auto [variable, subscript] : llvm::reverse(footprint.directions)) {
    made.push_back(variable);
    chosen.push_back(subscript);
  }
  return substitute(placement, footprint.substitution);
}

void Fragments::prepare(ArrayRef<unsigned> outer) {
  evaluator.prepare(*matrix.rows.node, llvm::to_vector(llvm::concat<const unsigned>(
                                           outer, stage.paired, words, pair)));
}

Fragments::Fragments(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
                     const StageLayout &stage, Evaluator::Supply supply)
    : thread(thread), variables(thread.variables), matrix(matrix), stage(stage),
      splits(isSplit(wordFormOf(variables.graph))), steps(variables.fixedTotal(stage.paired)),
      planes(fragmentsOf(wordFormOf(variables.graph), steps)), evaluator(thread, inputs, place()) {
  evaluator.maxHoisted = 0;
  evaluator.supply = std::move(supply);
}

fuse::TensorType Fragments::packedType() const {
  return fuse::TensorType::get({variables.total(digits), variables.constant(packedPlanes()),
                                variables.constant(kWarpgroup), variables.constant(4)},
                               thread.builder.getF32Type());
}

Access Fragments::packedAccess(AffineExpr plane, AffineExpr word) const {
  ArrayRef<AffineExpr> shape = packedType().getShape();
  AffineExpr member =
      variables.count(llvm::to_vector(llvm::concat<const unsigned>(matrix.t, matrix.g, matrix.w)));
  return {
      {variables.count(digits), shape[0]}, {plane, shape[1]}, {member, shape[2]}, {word, shape[3]}};
}

void Fragments::pack(const Memory &packed) {
  for (unsigned digit : digits)
    variables.levels[digit] = Level::Grid;
  thread.bindDigits(llvm::to_vector(llvm::concat<const unsigned>(matrix.t, matrix.g, matrix.w)),
                    variables[thread.number]);
  thread.bindGrid(digits);
  SmallVector<unsigned> nest = llvm::to_vector(llvm::reverse(words));
  prepare({});
  const bool hasWords = variables.schedule.pack == 2;
  Value all = splits ? gather() : Value();
  if (splits && hasWords) {
    const Value values = std::exchange(all, thread.array("words", {planes, 4}));
    thread.call("splitSteps", {all, values});
  }
  for (int64_t plane = 0; plane < packedPlanes(); ++plane) {
    Access access = packedAccess(variables.constant(plane), variables.count(words));
    storeEach(thread, packed, positionOf(access, variables.graph.context()), {}, nest, [&] {
      if (splits)
        return thread.load(all, {variables.constant(plane), variables.count(words)});
      Value value = elementsOf(evaluator, matrix.rows, stage.zeroed, pair);
      return hasWords ? wordOf(thread, matrix, value, true) : value;
    });
  }
}

Value Fragments::gather() {
  const Value values = thread.array("values", {steps, 4});
  const AffineExpr step = stage.inPairs(variables, variables.count(stage.paired));
  SmallVector<unsigned> nest(stage.paired.begin(), stage.paired.end());
  llvm::append_range(nest, llvm::reverse(words));
  thread.loop(nest, [&] {
    thread.store(elementsOf(evaluator, matrix.rows, stage.zeroed), values,
                 {step, variables.count(words)});
  });
  return values;
}

int64_t Fragments::repeats() const {
  const SmallVector<AffineExpr> indices =
      stage.indicesOf(variables, *matrix.rows.node, evaluator.placement);
  const SmallVector<unsigned> all = llvm::to_vector(
      llvm::concat<const unsigned>(ArrayRef(words).take_front(), stage.paired, made));
  DenseSet<SmallVector<AffineExpr>> seen;
  int64_t bits = 0;
  for (int64_t number : llvm::seq(variables.fixedTotal(all))) {
    const Substitution at = variables.spell(all, variables.constant(number));
    const int64_t step = number / 2 % steps;
    const int64_t bit = 2 * (stage.pairsBackwards ? steps - 1 - step : step) + number % 2;
    auto place = [&](AffineExpr index) { return variables.simplify(index.replace(at)); };
    if (!seen.insert(llvm::map_to_vector(indices, place)).second && bit < 63)
      bits |= int64_t{1} << bit;
  }
  return bits;
}

Value Fragments::operand(AffineExpr instruction, int64_t part) const {
  SmallVector<AffineExpr> place(chosen);
  if (splits)
    place.push_back(variables.simplify(instruction * partsOf(WordForm::Split) + part));
  return thread.slice(array, place);
}

void Fragments::makeWords(const std::optional<Held> &raw, unsigned plane) {
  auto place = llvm::map_to_vector(made, [&](unsigned loop) { return variables[loop]; });
  auto copy = [&](Value to, ArrayRef<AffineExpr> at, function_ref<Value()> word) {
    SmallVector<unsigned> nest = llvm::to_vector(llvm::reverse(words));
    SmallVector<AffineExpr> all(at);
    if (splits) {
      nest.insert(nest.begin(), plane);
      all.push_back(variables.count(plane));
    }
    all.push_back(variables.count(words));
    thread.loop(nest, [&] { thread.store(word(), to, all); });
  };
  auto fetched = [&] { return thread.load(raw->parts.front(), raw->subscripts); };
  if (variables.schedule.pack == 2) {
    copy(array, place, fetched);
  } else if (!splits) {
    copy(array, place, [&] {
      return wordOf(thread, matrix,
                    raw ? fetched() : elementsOf(evaluator, matrix.rows, stage.zeroed, pair), true);
    });
  } else {
    const Value values = raw ? thread.array("values", {steps, 4}) : gather();
    if (raw)
      copy(values, {}, fetched);
    thread.call("splitSteps", {thread.slice(array, place), values}, raw ? 0 : repeats());
  }
}

void Fragments::load(const std::optional<Memory> &packed, Thread::Body afterLoads) {
  IndexSet scope = setOf(digits) - setOf(registers);
  bool hoisted =
      thread.isInvariant(scope) && variables.fixedTotal(registers) * planes * 4 <=
                                       maxHoistedOperand(!matrix.product->bounds.empty());
  SmallVector<Bound> live = llvm::filter_to_vector(
      stage.live, [&](const Bound &bound) { return setOf(digits).contains(setOf(bound.index)); });
  auto make = [&] {
    if (!evaluator.supply.node)
      thread.comment("The rows go straight to registers.");
    unsigned plane = variables.add("plane", packedPlanes(), Level::Register);
    std::optional<Held> raw;
    if (packed)
      raw = loadHeld(thread, *packed,
                     packedAccess(variables.simplify(variables[plane]), variables.count(words)), 0);
    else
      prepare(made);
    if (!packed)
      thread.call("startLoads");
    if (!packed && !hoisted && !evaluator.supply.node)
      LoopGraph::walk(*matrix.rows.node, [&](const Node &node) {
        if (node.kind == Node::Kind::Load)
          thread.orderLoads(evaluator.inputs.at(node.value));
      });
    if (!hoisted)
      afterLoads();

    SmallVector<int64_t> shape =
        llvm::map_to_vector(made, [&](unsigned loop) { return variables.sizeOf(loop); });
    if (splits)
      shape.push_back(planes);
    shape.push_back(4);
    array = thread.array("rows", shape);
    thread.loop(made, [&] { makeWords(raw, plane); });
    // Those that no instruction takes are left for the compiler to drop.
    if (live.empty()) {
      thread.call("pinRegisters", array);
      return;
    }
    thread.loop(registers, [&] {
      thread.when(thread.holds(live),
                  [&] { thread.call("pinRegisters", thread.slice(array, chosen)); });
    });
  };
  if (!hoisted) {
    make();
    return;
  }
  thread.hoist(scope, make);
  afterLoads();
}

} // namespace fusec::lowering
