#include "Lowering/PatchFill.h"

using namespace mlir;

namespace fusec::lowering {

static Sweep sweepOf(Thread &thread, const MatrixLayout &matrix, const StageLayout &stage,
                     bool ahead) {
  const Variables &variables = thread.variables;
  const LoopGraph &graph = variables.graph;
  const Node &operand = *matrix.columns.node;
  const auto directions = llvm::map_to_vector(
      stage.directions, [](const StageLayout::Direction &direction) { return direction.variable; });
  int64_t loads = variables.fixedTotal(isSplit(wordFormOf(graph)) ? matrix.e : matrix.pair);
  auto bytesOf = [&](const Node &load) { return graph.bytesReached(load.value, load.axes); };
  const Node *largest = nullptr;
  LoopGraph::walk(operand, [&](const Node &node) {
    loads *= std::max<int64_t>(static_cast<int64_t>(graph.points(setOf(node.folded))), 1);
    if (node.kind == Node::Kind::Load && (!largest || bytesOf(node) > bytesOf(*largest)))
      largest = &node;
  });
  // The last indices decide the order, so that adjacent threads go along the largest input.
  SmallVector<AffineExpr> indices = variables.indicesOf(operand, stage.placement);
  if (largest)
    indices.append(variables.indicesOf(*largest, stage.placement));
  return {thread, Footprint::byStep(indices, directions), 1,
          ahead ? stage.slots : maxStaged(loads)};
}

PatchFill::PatchFill(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
                     const StageLayout &stage, Value patch, AffineExpr buffer,
                     const Substitution &moved, bool ahead)
    : thread(thread), variables(thread.variables), matrix(matrix), stage(stage),
      operand(*matrix.columns.node), patch(patch), buffer(buffer),
      form(wordFormOf(variables.graph)), sweep(sweepOf(thread, matrix, stage, ahead)),
      evaluator(thread, inputs, place(moved)),
      access(variables.place(operand.bounds, evaluator.placement)), copies(ahead && canCopy()) {
  evaluator.wanted = sweep.bounds;
  evaluator.maxHoisted = 0;
}

Placement PatchFill::place(const Substitution &moved) {
  Substitution all = sweep.substitution;
  all.insert_range(moved);
  words = toRegisters(variables, matrix.word, "word", all);
  pair = toRegisters(variables, matrix.pair, "member", all);
  if (isSplit(form))
    halves = toRegisters(variables, matrix.e, "half", all);
  depth = llvm::to_vector(llvm::concat<const unsigned>(pair, words));
  slot = variables.constant(0);
  for (auto [variable, stride] : stage.directions)
    slot = slot + variables[variable] * stride;
  slot = slot.replace(all);
  return substitute(stage.placement, all);
}

bool PatchFill::canCopy() const {
  return operand.kind == Node::Kind::Load && operand.fill == 0 &&
         llvm::all_of(variables.holes(stage.zeroed, evaluator.placement),
                      [&](const Bound &hole) { return llvm::is_contained(access, hole); }) &&
         isOneSlot(thread, evaluator.inputs.at(operand.value), access, depth);
}

Value PatchFill::slotIn(AffineExpr plane) const {
  return thread.slice(patch, {buffer * partsOf(form) + plane, slot});
}

void PatchFill::fetch() {
  thread.comment(buffer == 0 ? "Fetch the columns." : "Fetch the next columns ahead.");
  if (!copies) {
    evaluator.prepare(operand,
                      llvm::to_vector(llvm::concat<const unsigned>(sweep.unrolled, halves, depth)));
    thread.call("startLoads");
    return;
  }
  thread.loop(sweep.unrolled, [&] {
    thread.when(thread.holds(sweep.bounds), [&] {
      thread.loop(halves, [&] {
        copySlot(thread, slotIn(variables.count(halves)), evaluator.inputs.at(operand.value),
                 access, depth);
      });
    });
  });
  thread.call("copyCommit");
}

void PatchFill::writeWords() {
  Value values = thread.array("words", {1, 4}), raw;
  const AffineExpr zero = variables.constant(0);
  if (copies) {
    raw = thread.array("raw", 4, !sweep.bounds.empty());
    thread.when(thread.holds(sweep.bounds),
                [&] { thread.call("loadVector", {raw, slotIn(zero)}, 4); });
  }
  thread.loop(llvm::to_vector(llvm::reverse(words)), [&] {
    Value value = copies ? thread.load(raw, variables.count(words))
                         : elementsOf(evaluator, matrix.columns, stage.zeroed, pair);
    thread.store(wordOf(thread, matrix, value, false), values, {zero, variables.count(words)});
  });
  thread.when(thread.holds(sweep.bounds),
              [&] { thread.call("storeVector", {slotIn(zero), thread.slice(values, zero)}, 4); });
}

void PatchFill::writeParts() {
  const Value values = thread.array("values", {2, 4}, copies && !sweep.bounds.empty());
  const AffineExpr half = variables.count(halves);
  thread.loop(halves, [&] {
    if (copies)
      thread.when(thread.holds(sweep.bounds), [&] {
        thread.call("loadVector", {thread.slice(values, half), slotIn(half)}, 4);
      });
    else
      thread.loop(llvm::to_vector(llvm::reverse(words)), [&] {
        thread.store(elementsOf(evaluator, matrix.columns, stage.zeroed), values,
                     {half, variables.count(words)});
      });
  });
  const Value parts = thread.array("parts", {partsOf(form), 4});
  thread.call("splitSlot", {parts, values});
  thread.when(thread.holds(sweep.bounds), [&] {
    for (int64_t part = 0; part < partsOf(form); ++part)
      thread.call("storeVector",
                  {slotIn(variables.constant(part)), thread.slice(parts, variables.constant(part))},
                  4);
  });
}

void PatchFill::write() {
  if (copies)
    thread.call("copyWait", {}, 0);
  if (copies && !pair.empty())
    return;
  thread.comment("Stage them in shared memory, four words of depth to a slot.");
  thread.loop(sweep.unrolled, [&] { isSplit(form) ? writeParts() : writeWords(); });
}

} // namespace fusec::lowering
