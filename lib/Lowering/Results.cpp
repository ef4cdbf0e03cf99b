#include "Lowering/Results.h"

#include "Loops/RelayLayout.h"
#include "Lowering/Fold.h"
#include "Lowering/Sweep.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

/// Where the store's element goes. Each block of a reduction that spans blocks has its own copy.
static AffineExpr positionOf(const Variables &variables, const Store &store,
                             const Placement &placement) {
  return variables.place(positionOf(store.access, variables.graph.context()), placement) +
         variables.count(variables.partialDigits()) * fuse::typeOf(store.value).getNumElements();
}

static void storeAll(Evaluator &evaluator, ArrayRef<Store> stores, ArrayRef<Memory> outputs,
                     ArrayRef<unsigned> registers, ArrayRef<Bound> conditions) {
  const Variables &variables = evaluator.thread.variables;
  // Every input is read before an update of a `mut` parameter overwrites it.
  for (const Store &store : stores)
    evaluator.prepare(*store.source.node, registers);
  for (auto [store, output] : llvm::zip(stores, outputs)) {
    SmallVector<Bound> bounds = variables.place(boundsOf(variables, store), evaluator.placement);
    llvm::append_range(bounds, conditions);
    evaluator.thread.comment("Store " + output.name + ".");
    storeEach(evaluator.thread, output, positionOf(variables, store, evaluator.placement), bounds,
              registers, [&] { return evaluator.element(store.source); });
  }
}

/// Passes a value through shared memory, a chunk at a time, and finishes the results there with
/// adjacent threads on adjacent elements.
static void storeRelaid(Evaluator &evaluator, const RelayLayout &relay, const Node &crossing,
                        ArrayRef<Store> stores, ArrayRef<Memory> outputs) {
  Thread &thread = evaluator.thread;
  Variables &variables = thread.variables;
  const unsigned components = crossing.folds() ? crossing.monoid().components.size() : 1;

  int64_t width = 1;
  if (!relay.directions.empty()) {
    int64_t length = variables.sizeOf(relay.directions.front());
    AffineExpr position = positionOf(variables, stores.front(), relay.placement);
    width = vectorWidth(
        outputs.front(), variables.simplify(position - variables[relay.directions.front()]),
        std::min(length & -length, std::max<int64_t>(relay.words / thread.workers, 1)));
  }
  Sweep sweep(thread, relay.directions, width, 16 / width);

  thread.comment("Cross shared memory, so that each warp stores whole lines.");
  Value tile = thread.shared("relaid", {components, relay.words}, typeOf(crossing), true);
  auto finish = [&] {
    Placement swept = substitute(relay.placement, sweep.substitution);
    Evaluator relaid(thread, evaluator.inputs, swept, &crossing,
                     setOf(positionOf(variables, stores.front(), swept)) | setOf(sweep.unrolled));
    relaid.maxHoisted = 0;
    relaid.meaningful = sweep.bounds;
    auto names = llvm::map_to_vector(llvm::seq(components),
                                     [&](unsigned part) { return nameOf(crossing, part); });
    Held taken = relaid.declare(names, sweep.unrolled, typeOf(crossing));
    thread.loop(sweep.unrolled, [&] {
      for (auto [component, part] : llvm::enumerate(taken.parts)) {
        part.getDefiningOp<kernel::ArrayOp>().setZeroed(!sweep.bounds.empty());
        thread.when(thread.holds(sweep.bounds), [&] {
          thread.store(thread.load(tile, {variables.constant(static_cast<int64_t>(component)),
                                          relay.read.replace(sweep.substitution)}),
                       part, taken.subscripts);
        });
      }
    });
    relaid.assume(crossing, taken);
    thread.sealFor([&] { storeAll(relaid, stores, outputs, sweep.unrolled, sweep.bounds); });
  };
  thread.loop(relay.chunks, [&] {
    thread.bindDigits(relay.turns, variables.count(relay.chunks));
    thread.when(thread.holds(variables.firstCopy(storeDigits(variables))), [&] {
      thread.loop(llvm::to_vector(llvm::reverse(relay.together)), [&] {
        for (unsigned component = 0; component < components; ++component)
          thread.store(evaluator.element({&crossing, component}), tile,
                       {variables.constant(component), relay.written});
      });
    });
    thread.sync();
    thread.loop(sweep.rolled, finish);
    thread.sync();
  });
}

static void storeStates(Evaluator &evaluator, ArrayRef<Held> states, ArrayRef<Memory> outputs) {
  Thread &thread = evaluator.thread;
  const Variables &variables = thread.variables;
  const LoopGraph &graph = variables.graph;
  // A state is also stored along the axes that it does not vary with.
  const IndexSet axes = graph.storeAxes - setOf(graph.summary()->folded);
  const IndexSet digits = variables.digitsOf(axes);
  thread.comment("Store this tile's partial states.");
  size_t next = 0;
  for (const Held &state : states)
    for (Value part : state.parts) {
      Access access = variables.summaryTile();
      llvm::append_range(access,
                         variables.place(graph.summaries[next].access, evaluator.placement));
      SmallVector<Bound> bounds(access);
      llvm::append_range(bounds, variables.holes(axes, evaluator.placement));
      llvm::append_range(bounds, variables.firstCopy(digits));
      storeEach(thread, outputs[next++], positionOf(access, graph.context()), bounds,
                variables.select(digits, {Level::Register}),
                [&] { return thread.load(part, state.subscripts); });
    }
}

void storeSummary(Evaluator &evaluator, ArrayRef<Memory> outputs) {
  storeStates(evaluator, foldSummaries(evaluator, [](function_ref<void()> take) { take(); }),
              outputs);
}

void storeRiders(Evaluator &evaluator, ArrayRef<Memory> outputs) {
  const Variables &variables = evaluator.thread.variables;
  for (auto [rider, output] : llvm::zip_equal(variables.graph.riders, outputs)) {
    const IndexSet axes = axesOf(rider), digits = variables.digitsOf(axes);
    const SmallVector<unsigned> registers = variables.select(digits, {Level::Register});
    SmallVector<Bound> bounds = variables.holes(axes, evaluator.placement);
    // It may be a slice of the rows.
    for (const Bound &bound : variables.place(rider.access, evaluator.placement))
      if (!llvm::is_contained(bounds, bound))
        bounds.push_back(bound);
    llvm::append_range(bounds, variables.firstCopy(digits));
    for (unsigned digit : variables.select(storeDigits(variables) - digits,
                                           {Level::Grid, Level::Pass, Level::Serial}))
      bounds.push_back({variables[digit], variables.constant(1)});
    evaluator.prepare(*rider.source.node, registers);
    evaluator.thread.comment("Store " + output.name + ", once for each row.");
    storeEach(evaluator.thread, output, positionOf(variables, rider, evaluator.placement), bounds,
              registers, [&] { return evaluator.element(rider.source); });
  }
}

/// Rolled loops over digits of the stores. A trip is skipped if even its first element, with the
/// digits `inner` at 0, lies in a hole.
static void forEachTrip(Thread &thread, ArrayRef<unsigned> loops, ArrayRef<unsigned> inner,
                        Thread::Body trip) {
  const Variables &variables = thread.variables;
  Substitution first;
  for (unsigned digit : variables.withinBlock(storeDigits(variables)))
    first[variables[digit]] = variables.constant(0);
  for (unsigned digit : inner)
    first[variables[digit]] = variables.constant(0);
  SmallVector<Bound> exists =
      variables.holes(variables.graph.storeAxes, substitute(variables.scheduled, first));
  llvm::erase_if(exists,
                 [&](const Bound &bound) { return !setOf(bound.index).intersects(setOf(loops)); });
  thread.loop(loops, [&] { thread.when(thread.holds(exists), trip); });
}

void storeTile(Evaluator &evaluator, ArrayRef<Memory> outputs) {
  Variables &variables = evaluator.thread.variables;
  const IndexSet digits = storeDigits(variables);
  const ArrayRef<Store> stores = variables.graph.stores;
  const SmallVector<unsigned> registers = variables.select(digits, {Level::Register});
  if (variables.schedule.relayout == 0) {
    storeAll(evaluator, stores, outputs, registers, variables.firstCopy(digits));
    return;
  }
  const RelayLayout relay(variables);
  for (const RelayLayout::Crossing &crossing : relay.crossings)
    evaluator.prepare(*crossing.node, registers);
  for (const RelayLayout::Crossing &crossing : relay.crossings)
    storeRelaid(evaluator, relay, *crossing.node, crossing.among(stores), crossing.among(outputs));
}

void storeResults(Evaluator &evaluator, ArrayRef<Memory> outputs) {
  Thread &thread = evaluator.thread;
  const Variables &variables = thread.variables;
  const IndexSet digits = storeDigits(variables);
  const SmallVector<unsigned> loops = variables.select(digits, {Level::Pass, Level::Serial});
  const SmallVector<unsigned> carried = variables.carriedLoops();
  const ArrayRef<Memory> partials = outputs.drop_front(variables.graph.stores.size());
  auto walk = [&](function_ref<void()> take) {
    forEachTrip(thread, carried, {}, [&] {
      take();
      storeTile(evaluator, outputs);
    });
  };
  forEachTrip(thread, ArrayRef(loops).drop_back(carried.size()), carried, [&] {
    if (!carried.empty())
      return storeStates(evaluator, foldSummaries(evaluator, walk), partials);
    if (variables.graph.summary())
      storeSummary(evaluator, partials);
    else
      storeRiders(evaluator, partials);
    storeTile(evaluator, outputs);
  });
}

} // namespace fusec::lowering
