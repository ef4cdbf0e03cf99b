#include "Lowering/Doubts.h"

#include <numeric>

using namespace mlir;

namespace fusec::lowering {
namespace {

using fuse::Level;

/// How many columns are redone at a time. They share their row's operand, which is worth more
/// registers where that comes from products itself.
constexpr int64_t kLoadedColumns = 4, kComputedColumns = 16;

/// Calls `function` on each instruction's sums and `other`.
void callOnEach(Thread &thread, StringRef function, const Held &sums, ValueRange other) {
  const auto outer = ArrayRef(sums.subscripts).drop_back();
  thread.loop(thread.variables.select(setOf(outer), {Level::Register}), [&] {
    SmallVector<Value> arguments{thread.slice(sums.parts.front(), outer)};
    llvm::append_range(arguments, other);
    thread.call(function, arguments);
  });
}

Value hasDoubts(Thread &thread, Value doubts) {
  return thread.apply("hasDoubts", doubts, {}, thread.builder.getI1Type());
}

/// Makes the doubt of each of a thread's two rows NaN, if one of its sums is not finite. Sums in
/// holes do not count: they come from whatever was left in shared memory.
void noteDoubts(Thread &thread, const Sums &sums, Value rows) {
  Variables &variables = thread.variables;
  const Value probes = thread.array("probes", 2, true);
  callOnEach(thread, "probeSums", sums.held, probes);
  thread.when(hasDoubts(thread, probes), [&] {
    thread.seal();
    thread.loop(variables.select(setOf(sums.held.subscripts), {Level::Register}), [&] {
      const Value sum =
          thread.orElse(thread.holds(variables.holes(sums.fold->axes, sums.placement)),
                        thread.load(sums.held.parts.front(), sums.held.subscripts), 0);
      const AffineExpr row = variables.count(sums.row);
      thread.store(thread.apply("fmaf", {sum, thread.real(0), thread.load(rows, row)}), rows, row);
    });
  });
}

void whenInDoubt(Thread &thread, Value isInDoubt, Thread::Body body) {
  thread.when(isInDoubt, [&] {
    thread.seal();
    thread.comment("Rarely: something was huge or not finite, so sum again without tensor cores.");
    body();
  });
}

Value isNoNumber(Thread &thread, Value value) {
  return thread.apply("isNoNumber", value, {}, thread.builder.getI1Type());
}

void multiply(Evaluator &evaluator, const Held &sums, Ref factor) {
  Thread &thread = evaluator.thread;
  thread.loop(thread.variables.select(setOf(sums.subscripts), {Level::Register}), [&] {
    const Value sum = thread.load(sums.parts.front(), sums.subscripts);
    thread.store(thread.apply("*", {sum, evaluator.element(factor, sum.getType())}),
                 sums.parts.front(), sums.subscripts);
  });
}

/// Computes a fold in rolled loops, a few of the thread's elements at a time, so that it takes
/// little code and few registers from the main loop.
class Redo {
public:
  Redo(Thread &thread, const MemoryMap &inputs, const Sums &sums, const StepTerms *step = nullptr)
      : thread(thread), variables(thread.variables), inputs(inputs), sums(sums) {
    int64_t folds = 0;
    LoopGraph::walk(*sums.fold, [&](const Node &node) { folds += node.folds() ? 1 : 0; });
    cutRegisters(folds > 1 && !step ? kComputedColumns : kLoadedColumns);
    placement = substitute(sums.placement, whileComputing);
    for (const auto [axis, place] : llvm::enumerate(placement))
      if (!sums.fold->axes.test(axis))
        place = rolled(axis);
    if (step)
      takeTerms(*step);
  }

  /// `isDoubtful` gets the thread's row and its old value there.
  void run(ArrayRef<Stack::Layer> earlier, function_ref<Value(AffineExpr, Value)> isDoubtful) {
    thread.loop(turns, [&] {
      thread.seal();
      Evaluator evaluator = evaluatorAfter(redoLayers(earlier));
      for (Ref factor : factors)
        evaluator.prepare(*factor.node, {});
      const Held fresh = evaluator.hold(*sums.fold);
      for (Ref factor : factors)
        multiply(evaluator, fresh, factor);
      const SmallVector<AffineExpr> at = substitute(sums.held.subscripts, whileStoring);
      const AffineExpr row = variables.simplify(variables[sums.row].replace(whileStoring));
      auto replace = [&] {
        const Value old = sums.held.parts.front();
        thread.when(isDoubtful(row, thread.load(old, at)), [&] {
          thread.store(thread.load(fresh.parts.front(), fresh.subscripts), old, at);
        });
      };
      // Only constant subscripts keep the sums in registers.
      thread.loop(places, [&] {
        thread.when(thread.compare(arith::CmpIPredicate::eq, variables.count(places),
                                   variables.count(turns)),
                    [&] { thread.loop(columns, replace); });
      });
    });
  }

  /// What the sums are multiplied by, while they are still float64.
  ArrayRef<Ref> factors;

private:
  /// Narrows the fold to one step, whose terms each lane of a row gathers in local memory.
  void takeTerms(const StepTerms &step) {
    const Value rows = thread.array("row_terms", {2, step.length});
    thread.call("gatherRows", {rows, step.array});
    const unsigned axis = sums.fold->folded.front();
    const Axis &whole = variables.graph.axes[axis];
    const unsigned first = thread.define("first", whole.extent, thread.index(step.first));
    const AffineExpr place = variables[variables.add(whole.name, step.length, Level::Serial)];
    placement[axis] = variables[first] + place;
    const Held held{{rows},
                    {variables.simplify(variables[sums.row].replace(whileComputing)), place}};
    given = {step.node, [held](Evaluator &) { return held; }};
  }

  void cutRegisters(int64_t room) {
    const SmallVector<unsigned> digits =
        variables.select(setOf(sums.held.subscripts), {Level::Register});
    for (unsigned digit : llvm::reverse(digits)) {
      const std::string name = variables.names[digit];
      const int64_t size = variables.sizeOf(digit),
                    unrolled = digit == sums.row ? 1 : std::gcd(size, room);
      room /= unrolled;
      columns.push_back(variables.add(name, unrolled, Level::Register));
      turns.push_back(variables.add(name + "_turn", size / unrolled, Level::Serial));
      places.push_back(variables.add(name + "_place", size / unrolled, Level::Register));
      whileComputing[variables[digit]] = variables.count({columns.back(), turns.back()});
      whileStoring[variables[digit]] = variables.count({columns.back(), places.back()});
    }
  }

  /// One loop runs along the axis, or several through the block's share of it.
  AffineExpr rolled(unsigned axis) {
    const IndexSet digits = setOf(sums.placement[axis]);
    const Axis &whole = variables.graph.axes[axis];
    if (variables.select(digits, {Level::Grid}).empty())
      return variables[variables.add(whole.name, whole.extent, Level::Serial)];
    Substitution own;
    for (unsigned digit : digits)
      if (variables.levels[digit] != Level::Grid)
        own[variables[digit]] = variables[variables.add(std::string(variables.names[digit]),
                                                        variables.extents[digit], Level::Serial)];
    return sums.placement[axis].replace(own);
  }

  Evaluator evaluatorAfter(Evaluator::Supply before) const {
    Evaluator evaluator(thread, inputs, placement);
    evaluator.isRedoing = true;
    evaluator.maxHoisted = 0;
    evaluator.supply = std::move(before);
    return evaluator;
  }

  /// Each layer's row goes to local memory, or the work would multiply from layer to layer.
  Evaluator::Supply redoLayers(ArrayRef<Stack::Layer> layers) {
    int64_t widths[2] = {};
    for (const auto [number, layer] : llvm::enumerate(layers))
      widths[number % 2] = std::max(widths[number % 2], variables.graph.usualExtent(layer.column));
    SmallVector<Value, 2> rows;
    for (int64_t width : ArrayRef(widths).take_front(layers.size()))
      rows.push_back(thread.array("layer", width));
    Evaluator::Supply before = given;
    for (const auto [number, layer] : llvm::enumerate(layers)) {
      const Held row{{rows[number % 2]}, {placement[layer.column]}};
      Evaluator evaluator = evaluatorAfter(before);
      thread.loop(variables.select(setOf(row.subscripts), {Level::Serial}), [&] {
        const Held sum = evaluator.hold(*layer.product);
        thread.store(thread.load(sum.parts[0], sum.subscripts), row.parts[0], row.subscripts);
      });
      before = {layer.product, [row](Evaluator &) { return row; }};
    }
    return before;
  }

  Thread &thread;
  Variables &variables;
  const MemoryMap &inputs;
  const Sums &sums;
  /// Each register digit is cut in two: a part for the columns of one turn, and one that `turns`
  /// count in rolled loops, and `places` in unrolled ones.
  SmallVector<unsigned> columns, turns, places;
  Substitution whileComputing, whileStoring;
  Placement placement;
  Evaluator::Supply given;
};

void settle(Thread &thread, const MemoryMap &inputs, const Sums &sums, const StepTerms *step) {
  const Value rows = thread.array("doubts", 2, true);
  noteDoubts(thread, sums, rows);
  // The usual scaling comes last, where it can fuse with an addition.
  const Value isScaled = thread.array("is_scaled", {}, false, thread.builder.getI1Type());
  thread.store(thread.truth(true), isScaled);
  const Value isInDoubt =
      step ? thread.call("warpHasDoubts", rows, {}, thread.builder.getI1Type()).getResult()
           : hasDoubts(thread, rows);
  whenInDoubt(thread, isInDoubt, [&] {
    callOnEach(thread, "unscale", sums.held, {});
    thread.store(thread.truth(false), isScaled);
    Redo(thread, inputs, sums, step).run({}, [&](AffineExpr /*row*/, Value old) {
      return isNoNumber(thread, old);
    });
  });
  callOnEach(thread, "unscale", sums.held, thread.load(isScaled));
}

} // namespace

void settleProduct(Thread &thread, const MemoryMap &inputs, const Sums &sums) {
  settle(thread, inputs, sums, nullptr);
}

void settleStep(Thread &thread, const MemoryMap &inputs, const Sums &sums, const StepTerms &terms) {
  settle(thread, inputs, sums, &terms);
}

void scaleSums(Evaluator &results, const Sums &sums, ArrayRef<Ref> factors, const Held &top) {
  Thread &thread = results.thread;
  const Value rows = thread.array("doubts", 2, true);
  noteDoubts(thread, sums, rows);
  thread.loop(sums.row, [&] {
    thread.when(isNoNumber(thread, thread.load(top.parts.front(), top.subscripts)),
                [&] { thread.store(thread.real(0), rows, top.subscripts); });
  });
  for (Ref factor : factors) {
    results.hold(*factor.node);
    multiply(results, sums.held, factor);
  }
  whenInDoubt(thread, hasDoubts(thread, rows), [&] {
    Redo redo(thread, results.inputs, sums);
    redo.factors = factors;
    redo.run({}, [&](AffineExpr /*row*/, Value old) { return isNoNumber(thread, old); });
  });
}

Doubts::Doubts(Thread &thread, const MemoryMap &inputs)
    : thread(thread), inputs(inputs), rows(thread.array("doubts", 2, true)) {}

void Doubts::take(const Sums &sums) const {
  noteDoubts(thread, sums, rows);
  callOnEach(thread, "unscale", sums.held, {});
}

void Doubts::redoRows(const Sums &last, ArrayRef<Stack::Layer> earlier) const {
  thread.call("shareDoubts", rows);
  whenInDoubt(thread, hasDoubts(thread, rows), [&] {
    Redo(thread, inputs, last).run(earlier, [&](AffineExpr row, Value /*old*/) {
      return isNoNumber(thread, thread.load(rows, row));
    });
  });
}

} // namespace fusec::lowering
