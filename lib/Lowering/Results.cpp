#include "Lowering/Results.h"

#include "Loops/Footprint.h"
#include "Lowering/Sweep.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;
using fuse::LinearForm;

/// The conditions under which the store's element exists, in terms of axes.
static SmallVector<Bound> boundsOf(const Variables &variables, const Store &store) {
  const LoopGraph &graph = variables.graph;
  SmallVector<Bound> bounds(store.access);
  // An index's own bound covers the holes of its most significant axis.
  IndexSet inner = graph.storeAxes;
  for (const Bound &bound : store.access) {
    LinearForm form = LinearForm::of(bound.index);
    if (!form.terms.empty())
      inner = inner - setOf(llvm::max_element(form.terms, [](auto a, auto b) {
                              return a.weight < b.weight;
                            })->atom);
  }
  for (unsigned axis : inner)
    if (!variables.holes(setOf(axis), variables.scheduled).empty())
      bounds.push_back({getAffineDimExpr(axis, graph.context()), graph.axes[axis].extent});
  return bounds;
}

/// Where the store's element goes. Each block of a reduction that spans blocks has its own copy.
static AffineExpr positionOf(const Variables &variables, const Store &store,
                             const Placement &placement) {
  return variables.place(positionOf(store.access, variables.graph.context()), placement) +
         variables.count(variables.partialDigits()) * fuse::typeOf(store.value).getNumElements();
}

static void storeAll(Evaluator &evaluator, ArrayRef<Memory> outputs, ArrayRef<unsigned> registers,
                     ArrayRef<Bound> conditions) {
  const Variables &variables = evaluator.thread.variables;
  // Every input is read before an update of a `mut` parameter overwrites it.
  for (const Store &store : variables.graph.stores)
    evaluator.prepare(*store.source.node, registers);
  for (auto [store, output] : llvm::zip(variables.graph.stores, outputs)) {
    SmallVector<Bound> bounds = variables.place(boundsOf(variables, store), evaluator.placement);
    llvm::append_range(bounds, conditions);
    evaluator.thread.comment("Store " + output.name + ".");
    storeEach(evaluator.thread, output, positionOf(variables, store, evaluator.placement), bounds,
              registers, [&] { return evaluator.element(store.source); });
  }
}

/// Passes `crossing` through shared memory, a chunk at a time, and finishes the results there with
/// adjacent threads on adjacent elements.
static void storeRelaid(Evaluator &evaluator, ArrayRef<Memory> outputs, const Node &crossing,
                        const IndexSet &digits) {
  Thread &thread = evaluator.thread;
  Variables &variables = thread.variables;
  const LoopGraph &graph = variables.graph;
  Held held = evaluator.hold(crossing);

  // Digits fold into one direction only if nothing that is left to do tells them apart.
  SmallVector<AffineExpr> indices;
  for (const Store &store : graph.stores)
    llvm::append_range(indices,
                       variables.indicesOf(*store.source.node, evaluator.placement, &crossing));
  for (const Access &bounds :
       {boundsOf(variables, graph.stores.front()), graph.stores.front().access})
    for (const Bound &bound : variables.place(bounds, evaluator.placement))
      indices.push_back(bound.index);
  SmallVector<unsigned> inside = Footprint::byStep(
      indices, variables.select(digits, {Level::Register, Level::Lane, Level::Warp}));
  SmallVector<unsigned> registers, chunks, turns;
  Substitution byTurns;
  for (unsigned digit : inside)
    if (variables.levels[digit] == Level::Register) {
      bool fits =
          chunks.empty() && variables.fixedTotal(registers) * variables.sizeOf(digit) <= kMaxRelaid;
      (fits || registers.empty() ? registers : chunks).push_back(digit);
    }
  for (unsigned digit : chunks) {
    turns.push_back(
        variables.add(std::string(variables.names[digit]), variables.extents[digit], Level::Pass));
    byTurns[variables[digit]] = variables[turns.back()];
    llvm::erase(inside, digit);
  }
  Footprint footprint(variables, indices, inside);
  Placement boxed = substitute(substitute(evaluator.placement, footprint.substitution), byTurns);

  // Rows a little more than a multiple of 32 words apart meet no bank twice.
  SmallVector<unsigned> directions;
  AffineExpr written = variables.constant(0), read = written;
  int64_t words = 1;
  for (auto [variable, subscript] : footprint.directions) {
    if (words % 16 == 0 && (directions.size() == 1 || words % 32 == 0))
      words += variables.schedule.loop != fuse::MainLoop::Direct &&
                       setOf(footprint.directions.front().subscript)
                           .test(variables.schedule.at(Level::Lane).front())
                   ? 8
                   : 4;
    directions.push_back(variable);
    written = written + subscript * words;
    read = read + variables[variable] * words;
    words *= variables.sizeOf(variable);
  }
  int64_t width = 1;
  if (!directions.empty()) {
    int64_t length = variables.sizeOf(directions.front());
    AffineExpr position = positionOf(variables, graph.stores.front(), boxed);
    width =
        vectorWidth(outputs.front(), variables.simplify(position - variables[directions.front()]),
                    std::min(length & -length, std::max<int64_t>(words / thread.workers, 1)));
  }
  Sweep sweep(thread, directions, width, 16 / width);

  thread.comment("Cross shared memory, so that each warp stores whole lines.");
  Value tile =
      thread.shared("relaid", {std::ssize(held.parts), words}, thread.builder.getF32Type(), true);
  auto finish = [&] {
    Placement swept = substitute(boxed, sweep.substitution);
    Evaluator relaid(thread, evaluator.inputs, swept, &crossing,
                     setOf(positionOf(variables, graph.stores.front(), swept)) |
                         setOf(sweep.unrolled));
    relaid.maxHoisted = 0;
    SmallVector<std::string> names(held.parts.size(), nameOf(crossing));
    Held taken = relaid.declare(names, sweep.unrolled);
    thread.loop(sweep.unrolled, [&] {
      for (auto [component, part] : llvm::enumerate(taken.parts)) {
        part.getDefiningOp<kernel::ArrayOp>().setZeroed(!sweep.bounds.empty());
        thread.when(thread.holds(sweep.bounds), [&] {
          thread.store(thread.load(tile, {variables.constant(static_cast<int64_t>(component)),
                                          read.replace(sweep.substitution)}),
                       part, taken.subscripts);
        });
      }
    });
    thread.seal();
    relaid.assume(crossing, taken);
    storeAll(relaid, outputs, sweep.unrolled, sweep.bounds);
  };
  thread.loop(chunks, [&] {
    thread.bindDigits(turns, variables.count(chunks));
    thread.when(thread.holds(variables.firstCopy(digits)), [&] {
      thread.loop(llvm::to_vector(llvm::reverse(registers)), [&] {
        for (auto [component, part] : llvm::enumerate(held.parts))
          thread.store(thread.load(part, held.subscripts), tile,
                       {variables.constant(static_cast<int64_t>(component)), written});
      });
    });
    thread.sync();
    thread.loop(sweep.rolled, finish);
    thread.sync();
  });
}

void storeResults(Evaluator &evaluator, ArrayRef<Memory> outputs) {
  Thread &thread = evaluator.thread;
  const Variables &variables = thread.variables;
  IndexSet digits;
  for (unsigned axis : variables.graph.storeAxes)
    digits |= setOf(evaluator.placement[axis]);
  thread.loop(variables.select(digits, {Level::Pass, Level::Serial}), [&] {
    if (variables.schedule.relayout)
      storeRelaid(evaluator, outputs, *variables.graph.crossing(), digits);
    else
      storeAll(evaluator, outputs, variables.select(digits, {Level::Register}),
               variables.firstCopy(digits));
  });
}

} // namespace fusec::lowering
