#include "Lowering/MaskTables.h"

#include "Loops/Box.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

/// Each warp has a word in each entry, and each thread takes runs of this many elements.
static constexpr int64_t kWarps = MaskTable::kThreads / 32, kRun = 16;
/// The bits of such a word.
static constexpr int64_t kSomeHolds = 1, kSomeFails = 2;

MaskTable::MaskTable(const Variables &variables, const Chain &chain, const ChainLayout &layout,
                     const Node &mask)
    : chain(chain), layout(layout), mask(mask) {
  for (unsigned axis : mask.axes - setOf(chain.stream))
    axes.push_back(axis);
  axes.push_back(chain.stream);
  for (unsigned axis : axes) {
    AffineExpr index = variables.scheduled[axis];
    if (axis == chain.row || axis == chain.stream)
      index =
          variables[layout.schedule.at(axis == chain.row ? Level::Grid : Level::Serial).front()];
    entry.push_back(
        {index, fuse::simplify(variables.graph.axes[axis].extent.ceilDiv(lengthAlong(axis)))});
  }
}

int64_t MaskTable::lengthAlong(unsigned axis) const {
  return axis == chain.row ? layout.rows() : axis == chain.stream ? layout.shape.step : 1;
}

fuse::TensorType MaskTable::type() const {
  auto shape = llvm::map_to_vector(entry, [](const Bound &bound) { return bound.size; });
  MLIRContext *context = mask.value.getContext();
  shape.push_back(getAffineConstantExpr(kWarps, context));
  return fuse::TensorType::get(shape, IntegerType::get(context, 32));
}

void MaskTable::fill(Thread &thread, const MemoryMap &inputs) const {
  Variables &variables = thread.variables;
  const LoopGraph &graph = variables.graph;
  Placement placement(graph.axes.size(), variables.constant(0));
  SmallVector<unsigned> grid;
  Access own;
  for (auto [axis, bound] : llvm::zip(axes, entry)) {
    const AffineExpr tile =
        variables[grid.emplace_back(variables.add(graph.axes[axis].name, bound.size, Level::Grid))];
    own.push_back({tile, bound.size});
    placement[axis] = tile * lengthAlong(axis);
  }
  thread.bindGrid(llvm::to_vector(llvm::reverse(grid)));

  unsigned along = chain.stream, across = chain.row;
  LoopGraph::walk(mask, [&](const Node &node) {
    if (node.kind == Node::Kind::Load && Sides(graph, node.bounds).adjacentAxis() == across &&
        node.axes.test(along) && along == chain.stream)
      std::swap(along, across);
  });
  const unsigned member = variables.add("i", kRun, Level::Register);
  const unsigned run = variables.add("run", lengthAlong(along) / kRun, Level::Serial);
  const unsigned line =
      variables.add("line", mask.axes.test(across) ? lengthAlong(across) : 1, Level::Serial);
  placement[along] = placement[along] + variables.count({member, run});
  placement[across] = variables.simplify(placement[across] + variables[line]);
  const AffineExpr runs = variables.total({run, line});
  const unsigned trip =
      variables.add("trip", fuse::simplify(runs.ceilDiv(kThreads)), Level::Serial);

  const Type word = thread.builder.getI32Type();
  const Value seen = thread.array("seen", {}, true, word);
  thread.loop(trip, [&] {
    const AffineExpr number = variables.count({thread.number, trip});
    thread.when(thread.holds(Bound{number, runs}), [&] {
      thread.seal();
      thread.bindDigits({run, line}, number);
      Evaluator evaluator(thread, inputs, placement);
      evaluator.prepare(mask, member);
      thread.loop(member, [&] {
        Value holds = evaluator.element({&mask});
        if (!fuse::isInteger(mask.value))
          holds = evaluator.apply(*findScalarFunction("ne"),
                                  {holds, thread.real(-HUGE_VAL, holds.getType())});
        const Value bit =
            evaluator.apply(*findScalarFunction("where"),
                            {holds, thread.integer(kSomeHolds), thread.integer(kSomeFails)});
        const Value counted =
            thread.orElse(thread.holds(variables.holes(mask.axes, placement)), bit, 0);
        thread.store(
            evaluator.apply(*findScalarFunction("bitwise_or"), {thread.load(seen), counted}), seen);
      });
    });
  });
  Value bits = thread.call("bitsOfWarp", thread.load(seen), {}, word).getResult();
  bits.setLoc(thread.named("bits"));
  own.push_back({thread.warp, variables.constant(kWarps)});
  storeEach(thread, memory, positionOf(own, graph.context()),
            Bound{thread.lane(), variables.constant(1)}, {}, [&] { return bits; });
}

std::array<Value, 2> MaskTable::read(Thread &thread) const {
  Variables &variables = thread.variables;
  const unsigned warp = variables.add("finder", kWarps, Level::Register);
  Access access = entry;
  access.push_back({variables[warp], variables.constant(kWarps)});
  const Value words = loadHeld(thread, memory, access, 0).parts.front();
  const Type word = thread.builder.getI32Type();
  return {thread.call("holdsForAll", words, {}, word).getResult(),
          thread.call("holdsForAny", words, {}, word).getResult()};
}

} // namespace fusec::lowering
