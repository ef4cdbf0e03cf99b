#include "Lowering/TileStore.h"

#include "Loops/RelayLayout.h"
#include "Lowering/TileFeed.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

TileStore::TileStore(Thread &thread, const MatrixLayout &matrix, const BoxStore &layout,
                     Type element)
    : thread(thread), variables(thread.variables), matrix(matrix), layout(layout),
      buffers(thread.shared(
          "result_boxes",
          {variables.schedule.threads() / 32, layout.buffers, BoxStore::kRows * layout.width},
          element)) {}

void TileStore::storeBox(Evaluator &evaluator, Ref source, const Memory &output,
                         AffineExpr box) const {
  const AffineExpr number = variables.count(matrix.accumulators) * layout.boxes + box;
  const Value buffer = thread.slice(
      buffers, {variables.count(variables.schedule.at(Level::Warp)), number % layout.buffers});
  thread.call("awaitBoxes", {}, layout.buffers - 1);
  const unsigned group = variables.add("group", layout.width / 8, Level::Register);
  const AffineExpr place = box * (layout.width / 8) + variables[group];
  auto put = [&] {
    thread.bindDigits(matrix.j, place);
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

void TileStore::run(Evaluator &evaluator, ArrayRef<Memory> outputs) const {
  const SmallVector<unsigned> registers =
      variables.select(storeDigits(variables), {Level::Register});
  // Every input is read before an update of a `mut` parameter overwrites it.
  for (const Store &store : variables.graph.stores)
    evaluator.prepare(*store.source.node, registers);
  for (auto [store, output] : llvm::zip(variables.graph.stores, outputs)) {
    thread.comment("Each warp stores its rows of " + output.name + " as boxes.");
    SmallVector<unsigned> nest = llvm::to_vector(llvm::reverse(matrix.accumulators));
    const unsigned box = nest.emplace_back(variables.add("box", layout.boxes, Level::Register));
    thread.loop(nest, [&] {
      storeBox(evaluator, store.source, output, variables.simplify(variables[box]));
    });
  }
}

} // namespace fusec::lowering
