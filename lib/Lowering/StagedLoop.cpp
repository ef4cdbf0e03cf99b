#include "Lowering/StagedLoop.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

StagedLoop::StagedLoop(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
                       const StageLayout &stage, std::optional<Memory> packed,
                       Evaluator::Supply supply)
    : thread(thread), variables(thread.variables), inputs(inputs), matrix(matrix), stage(stage),
      packed(std::move(packed)), form(wordFormOf(variables.graph)),
      readsShared(variables.graph.target().instruction.readsShared), flushes(matrix.flushes),
      starts(readsShared && stage.live.empty() &&
             (flushes || (matrix.loops.empty() && stage.liveBatch.empty()))),
      serial(variables.select(setOf(matrix.loops), {Level::Serial})),
      passes(variables.select(setOf(matrix.loops), {Level::Pass})),
      steps(llvm::filter_to_vector(
          matrix.steps, [&](unsigned step) { return !llvm::is_contained(stage.paired, step); })),
      fragments(thread, inputs, matrix, stage, std::move(supply)) {
  patch = thread.shared("patch", {variables.schedule.stages * partsOf(form), stage.slots, 4},
                        thread.builder.getF32Type());
  if (!readsShared)
    return;
  auto describe = [&](int64_t depthStride, StringRef name) {
    Value made = thread.apply("plainDescriptor", patch,
                              {depthStride * kSlotBytes, stage.groupStride * kSlotBytes},
                              thread.builder.getIntegerType(64, false));
    made.setLoc(thread.named(name));
    return made;
  };
  descriptor = describe(stage.depthStride, "columns");
  if (!isSplit(form))
    return;
  twiceDescriptor = describe(0, "one_part_twice");
  endsDescriptor = describe(2 * stage.slots, "first_and_third_part");
}

PatchFill StagedLoop::fillOf(AffineExpr buffer, const Substitution &moved, bool ahead) const {
  return {thread, inputs, matrix, stage, patch, buffer, moved, ahead};
}

void StagedLoop::restage() {
  PatchFill fill = fillOf(variables.constant(0), Substitution(), false);
  if (thread.repeats())
    thread.sync();
  thread.loop(fill.turns(), [&] {
    fill.fetch();
    fill.write();
  });
  publish();
}

void StagedLoop::publish() {
  if (readsShared)
    thread.call("publishShared");
  thread.sync();
}

void StagedLoop::issue(const Accumulators &sums, AffineExpr buffer, Term term, AffineExpr pair,
                       bool isLone, bool isFirst) {
  const Type element = wordTypeOf(variables.graph, !matrix.pair.empty());
  int64_t depthStride = stage.depthStride;
  Value described = descriptor;
  // A lone step's first two parts both meet one of the columns'. Its third and first meet their
  // first and third.
  if (isLone) {
    const bool takesEnds = term.columns == 2;
    depthStride = takesEnds ? 2 * stage.slots : 0;
    described = takesEnds ? endsDescriptor : twiceDescriptor;
    term = takesEnds ? Term{1, 0} : term;
  }
  const AffineExpr plane = buffer * partsOf(form) + term.columns;
  const AffineExpr start =
      stage.start.replace(variables.spell(stage.paired, stage.inPairs(variables, 2 * pair)));
  const Value rows = fragments.operand(pair, term.rows);
  if (!readsShared) {
    thread.call("warpProduct", {sums.operand(), rows, thread.slice(patch, {plane, start})},
                {depthStride, stage.groupStride, warpWordsOf(element)});
    return;
  }
  Value accumulate;
  if (const AffineExpr earlier = variables.simplify(variables.count(steps) + pair);
      starts && isFirst)
    accumulate = isa<AffineConstantExpr>(earlier)
                     ? thread.truth(earlier != 0)
                     : thread.compare(arith::CmpIPredicate::sgt, earlier, variables.constant(0));
  thread.wgmma(element, sums.operand(), rows,
               thread.advance(described, plane * stage.slots + start), accumulate);
}

void StagedLoop::batch(const Accumulators &sums, AffineExpr buffer, Thread::Body whileRunning) {
  const int64_t paired = variables.fixedTotal(stage.paired);
  bool isFirst = true;
  auto multiplyTerm = [&](Term term, ArrayRef<unsigned> nest) {
    auto forAll = [&](AffineExpr pair, bool isLone) {
      thread.loop(nest, [&] {
        thread.when(thread.holds(stage.live),
                    [&] { issue(sums, buffer, term, pair, isLone, isFirst); });
      });
    };
    if (!isSplit(form))
      return forAll(variables.constant(0), false);
    if (paired > 1) {
      const unsigned pair = variables.add("pair", paired / 2, Level::Register);
      thread.loop(pair, [&] { forAll(variables.count(pair), false); });
    }
    // A lone step takes the terms of the rows' later parts along with those of their first.
    if (paired % 2 != 0 && term.rows == 0)
      forAll(variables.constant(paired / 2), true);
  };
  sums.sumRun(
      [&](Term term, ArrayRef<unsigned> nest) {
        if (paired == 1 && term.rows > 0)
          return;
        thread.loop(llvm::to_vector(llvm::reverse(steps)), [&] { multiplyTerm(term, nest); });
        isFirst = false;
      },
      whileRunning);
}

void StagedLoop::multiply(const Accumulators &total, AffineExpr buffer, Thread::Body afterLoads,
                          Thread::Body whileRunning) {
  auto nothing = [] {};
  const bool single = passes.empty() && stage.liveBatch.empty();
  if (!single)
    afterLoads();
  thread.loop(passes, [&] {
    thread.when(thread.holds(stage.liveBatch), [&] {
      fragments.load(packed, single ? afterLoads : nothing);
      std::optional<Accumulators> part;
      if (flushes)
        part.emplace(thread, matrix, "_part", !starts);
      batch(part ? *part : total, buffer, single ? whileRunning : nothing);
      if (part)
        total.add(*part);
    });
  });
  if (!single)
    whileRunning();
}

void StagedLoop::runAhead(const Accumulators &total) {
  SmallVector<unsigned> digits = llvm::to_vector(llvm::reverse(serial)), next;
  Substitution first, ahead;
  for (unsigned digit : digits) {
    // After the last step, the next one lies outside the operand, and its loads are skipped.
    AffineExpr extent = variables.extents[digit] + (digit == digits.back() ? 1 : 0);
    next.push_back(variables.add("next_" + variables.names[digit], extent, Level::Serial));
    first[variables[digit]] = variables.constant(0);
    ahead[variables[digit]] = variables[next.back()];
  }
  // The barrier that ends each step also frees the first buffer for the next tile.
  PatchFill fill = fillOf(variables.constant(0), first, true);
  fill.fetch();
  fill.write();
  publish();
  unsigned step = variables.add("step", variables.total(digits), Level::Serial);
  thread.loop(step, [&] {
    thread.bindDigits(digits, variables[step]);
    thread.bindDigits(next, variables[step] + 1);
    PatchFill later = fillOf((variables[step] + 1) % 2, ahead, true);
    multiply(total, variables[step] % 2, [&] { later.fetch(); }, [&] { later.write(); });
    publish();
  });
}

Held StagedLoop::run() {
  Accumulators total(thread, matrix, "", flushes || !starts);
  if (variables.schedule.stages > 1 && !serial.empty()) {
    runAhead(total);
    return total.held;
  }
  thread.loop(serial, [&] {
    if (stage.refillLoops)
      thread.hoist(*stage.refillLoops, [&] { restage(); });
    else
      restage();
    multiply(total, variables.constant(0), [] {}, [] {});
  });
  return total.held;
}

} // namespace fusec::lowering
