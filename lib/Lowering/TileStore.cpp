#include "Lowering/TileStore.h"

#include "Loops/RelayLayout.h"
#include "Lowering/TileFeed.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

/// The registers that sums, and what is loaded to finish them, can take together.
static constexpr int64_t kMostHeld = 200;

TileStore::TileStore(Thread &thread, const MatrixLayout &matrix, const BoxStore &layout,
                     Type element)
    : thread(thread), variables(thread.variables), matrix(matrix), layout(layout),
      buffers(thread.shared(
          "result_boxes",
          {variables.schedule.threads() / 32, layout.buffers, BoxStore::kRows * layout.width},
          element)) {}

void TileStore::storeBox(Evaluator &evaluator, Ref source, const Memory &output, AffineExpr box,
                         AffineExpr number, Binder bind) const {
  const Value buffer = thread.slice(
      buffers, {variables.count(variables.schedule.at(Level::Warp)), number % layout.buffers});
  thread.call("awaitBoxes", {}, layout.buffers - 1);
  const unsigned group = variables.add("group", layout.width / 8, Level::Register);
  const AffineExpr place = box * (layout.width / 8) + variables[group];
  auto put = [&] {
    bind(place);
    thread.loop(matrix.h, [&] {
      const Value pair = thread.array("pair", 2);
      thread.loop(matrix.r, [&] {
        thread.store(evaluator.element(source), pair, variables.count(matrix.r));
      });
      thread.call("putPair",
                  {buffer, thread.index(variables.count(layout.rows)),
                   thread.index(variables[group] * 8 + variables.count(matrix.t) * 2), pair});
    });
  };
  thread.loop(group,
              [&] { thread.when(thread.holds(Bound{place, variables.total(matrix.j)}), put); });
  Substitution corner = variables.spell(matrix.columnDigits(), box * layout.width);
  corner.insert_range(variables.spell(layout.rows, variables.constant(0)));
  const auto map = mapOf(layout.box, output.type.getElementType());
  SmallVector<Value> arguments{thread.argument(output, true, kUnitBytes, map), buffer};
  for (const Side &side : layout.box.all)
    arguments.push_back(thread.narrow(side.index.replace(corner)));
  thread.call("storeBox", arguments).setAligned(true);
}

int64_t TileStore::boxesAtOnce() const {
  const LoopGraph &graph = variables.graph;
  if (llvm::count_if(graph.nodes, std::mem_fn(&Node::folds)) > 1 ||
      variables.schedule.columns % layout.width != 0)
    return layout.boxes;
  // What several results share is held as floats.
  int64_t bytes = 0;
  for (const Node &node : graph.nodes)
    if (node.kind == Node::Kind::Load && node.axes == graph.storeAxes)
      bytes += graph.stores.size() > 1 ? 4 : fuse::typeOf(node.value).getElementBytes();
  const int64_t sums = variables.fixedTotal(matrix.accumulators) * variables.schedule.columns / 2;
  int64_t count = layout.boxes;
  while (count > 1 &&
         (layout.boxes % count != 0 || sums + sums * count / layout.boxes * bytes / 4 > kMostHeld))
    --count;
  return count;
}

void TileStore::runInTurns(Evaluator &whole, ArrayRef<Memory> outputs, int64_t count) const {
  const Node &product = *matrix.product;
  const Held sums = whole.hold(product);
  const int64_t groups = count * layout.width / 8;
  const unsigned turn = variables.add("turn", layout.boxes / count, Level::Register);
  thread.comment("Registers hold what the results need for only some boxes at a time.");
  thread.loop(turn, [&] {
    thread.seal();
    const AffineExpr now =
        variables[thread.define("turn", variables.extents[turn], thread.index(variables[turn]))];
    const unsigned group = variables.add("part", groups, Level::Register);
    const Substitution narrowed = variables.spell(matrix.j, now * groups + variables[group]);
    Evaluator evaluator(thread, whole.inputs, substitute(whole.placement, narrowed));
    evaluator.assume(product, {sums.parts, substitute(sums.subscripts, narrowed)});
    storeBoxes(evaluator, outputs, evaluator.registersOf(product), now * count, count,
               [&](AffineExpr place) { thread.bindDigits(group, place - now * groups); });
  });
}

void TileStore::storeBoxes(Evaluator &evaluator, ArrayRef<Memory> outputs,
                           ArrayRef<unsigned> registers, AffineExpr first, int64_t count,
                           Binder bind) const {
  // Every input is read before an update of a `mut` parameter overwrites it.
  for (const Store &store : variables.graph.stores)
    evaluator.prepare(*store.source.node, registers);
  const int64_t each = variables.fixedTotal(matrix.accumulators) * count;
  const auto stores = std::ssize(variables.graph.stores);
  for (auto [place, store, output] :
       llvm::enumerate(variables.graph.stores, outputs.take_front(stores))) {
    thread.comment("Each warp stores its rows of " + output.name + " as boxes.");
    SmallVector<unsigned> nest = llvm::to_vector(llvm::reverse(matrix.accumulators));
    const unsigned counter = nest.emplace_back(variables.add("box", count, Level::Register));
    const AffineExpr box = variables.simplify(variables[counter]);
    // The buffers are used in the order of the stores.
    const AffineExpr number =
        (first.floorDiv(count) * stores + static_cast<int64_t>(place)) * each +
        variables.count(matrix.accumulators) * count + box;
    thread.loop(nest, [&] {
      storeBox(evaluator, store.source, output, first + box, variables.simplify(number), bind);
    });
  }
}

void TileStore::run(Evaluator &evaluator, ArrayRef<Memory> outputs) const {
  if (const int64_t count = boxesAtOnce(); count < layout.boxes)
    return runInTurns(evaluator, outputs, count);
  storeBoxes(evaluator, outputs, variables.select(storeDigits(variables), {Level::Register}),
             variables.constant(0), layout.boxes,
             [&](AffineExpr place) { thread.bindDigits(matrix.j, place); });
}

} // namespace fusec::lowering
