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

Value elementsOf(Evaluator &evaluator, Ref operand, const IndexSet &zeroed,
                 ArrayRef<unsigned> pair) {
  if (pair.empty())
    return elementOrZero(evaluator, operand, zeroed);
  Thread &thread = evaluator.thread;
  Value both = thread.array("pair", 2);
  thread.loop(pair, [&] {
    thread.store(elementOrZero(evaluator, operand, zeroed), both, thread.variables.count(pair));
  });
  StringRef packs = "nearestHalves";
  if (narrowTypeOf(thread.variables.graph).isBF16())
    packs = isNarrowLoad(*operand.node) ? "pairOfBFloat16" : "nearestBFloat16s";
  return thread.apply(packs, {thread.load(both, thread.variables.constant(0)),
                              thread.load(both, thread.variables.constant(1))});
}

SmallVector<unsigned> toRegisters(Variables &variables, ArrayRef<unsigned> digits, StringRef name,
                                  Substitution &substitution) {
  return llvm::map_to_vector(digits, [&](unsigned digit) {
    unsigned variable = variables.add(name, variables.extents[digit], Level::Register);
    substitution[variables[digit]] = variables[variable];
    return variable;
  });
}

Value wordOf(Thread &thread, const MatrixLayout &matrix, Value value, int64_t plane, bool isRow) {
  const WordForm form = wordFormOf(thread.variables.graph);
  const bool isWord =
      !matrix.pair.empty() ||
      (!isSplit(form) && isNarrowLoad(*(isRow ? matrix.rows : matrix.columns).node));
  return isWord ? value : thread.apply(converterOf(form, plane), value);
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
  const IndexSet used =
      setOf(indices) - setOf(words) - setOf(pair) - setOf(matrix.t) - setOf(matrix.rowDigits());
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
  evaluator.prepare(*matrix.rows.node,
                    llvm::to_vector(llvm::concat<const unsigned>(outer, words, pair)));
}

Fragments::Fragments(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
                     const StageLayout &stage, Evaluator::Supply supply)
    : thread(thread), variables(thread.variables), matrix(matrix), stage(stage),
      planes(planesOf(wordFormOf(variables.graph))), evaluator(thread, inputs, place()) {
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
  for (int64_t plane = 0; plane < packedPlanes(); ++plane) {
    Access access = packedAccess(variables.constant(plane), variables.count(words));
    storeEach(thread, packed, positionOf(access, variables.graph.context()), {}, nest, [&] {
      Value value = elementsOf(evaluator, matrix.rows, stage.zeroed, pair);
      return variables.schedule.pack == 2 ? wordOf(thread, matrix, value, plane, true) : value;
    });
  }
}

SmallVector<AffineExpr> Fragments::withPlane(ArrayRef<AffineExpr> place, int64_t plane) const {
  SmallVector<AffineExpr> all(place);
  if (planes > 1)
    all.push_back(variables.constant(plane));
  return all;
}

Value Fragments::operand(int64_t plane) const {
  return thread.slice(array, withPlane(chosen, plane));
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
    SmallVector<unsigned> inner = llvm::to_vector(llvm::reverse(words));
    unsigned plane = variables.add("plane", packedPlanes(), Level::Register);
    Held raw;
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
    if (planes > 1)
      shape.push_back(planes);
    shape.push_back(4);
    array = thread.array("rows", shape);
    auto word = [&](int64_t at) {
      if (!packed)
        return wordOf(thread, matrix, elementsOf(evaluator, matrix.rows, stage.zeroed, pair), at,
                      true);
      Substitution chosen{{variables[plane], variables.constant(at % packedPlanes())}};
      Value value = thread.load(raw.parts.front(), substitute(raw.subscripts, chosen));
      return variables.schedule.pack == 2 ? value : wordOf(thread, matrix, value, at, true);
    };
    const auto current = llvm::map_to_vector(made, [&](unsigned loop) { return variables[loop]; });
    thread.loop(llvm::to_vector(llvm::concat<const unsigned>(made, inner)), [&] {
      for (int64_t at = 0; at < planes; ++at) {
        SmallVector<AffineExpr> place = withPlane(current, at);
        place.push_back(variables.count(words));
        thread.store(word(at), array, place);
      }
    });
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
