#include "Lowering/StagedLoop.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

StagedLoop::StagedLoop(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
                       const StageLayout &stage, std::optional<Memory> packed,
                       Evaluator::Supply supply)
    : thread(thread), variables(thread.variables), inputs(inputs), matrix(matrix), stage(stage),
      packed(std::move(packed)), planes(planesOf(wordFormOf(variables.graph))),
      readsShared(variables.graph.target().instruction.readsShared), flushes(matrix.flushes),
      starts(readsShared && stage.live.empty() &&
             (flushes || (matrix.loops.empty() && stage.liveBatch.empty()))),
      serial(variables.select(setOf(matrix.loops), {Level::Serial})),
      passes(variables.select(setOf(matrix.loops), {Level::Pass})),
      fragments(thread, inputs, matrix, stage, std::move(supply)) {
  patch = thread.shared("patch", {variables.schedule.stages * planes, stage.slots, 4},
                        thread.builder.getF32Type());
  if (!readsShared)
    return;
  descriptor = thread.apply("plainDescriptor", patch,
                            {stage.depthStride * kSlotBytes, stage.groupStride * kSlotBytes},
                            thread.builder.getIntegerType(64, false));
  descriptor.setLoc(thread.named("columns"));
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

void StagedLoop::issue(const Accumulators &sums, AffineExpr buffer, Term term, bool isFirst) {
  const Type element = variables.fixedTotal(matrix.pair) > 1 ? narrowTypeOf(variables.graph)
                                                             : Type(thread.builder.getTF32Type());
  const AffineExpr plane = buffer * planes + term.columns;
  if (!readsShared) {
    thread.call(
        "warpProduct",
        {sums.operand(), fragments.operand(term.rows), thread.slice(patch, {plane, stage.start})},
        {stage.depthStride, stage.groupStride, warpWordsOf(element)});
    return;
  }
  Value accumulate;
  if (starts && isFirst)
    accumulate = matrix.steps.empty()
                     ? thread.truth(false)
                     : thread.compare(arith::CmpIPredicate::sgt, variables.count(matrix.steps),
                                      variables.constant(0));
  thread.wgmma(element, sums.operand(), fragments.operand(term.rows),
               thread.advance(descriptor, plane * stage.slots + stage.start), accumulate);
}

void StagedLoop::batch(const Accumulators &sums, AffineExpr buffer, Thread::Body whileRunning) {
  SmallVector<unsigned> nest = llvm::to_vector(llvm::reverse(matrix.steps));
  llvm::append_range(nest, llvm::reverse(matrix.accumulators));
  bool isFirst = true;
  sums.inPhases(
      [&](Term term) {
        thread.loop(nest, [&] {
          thread.when(thread.holds(stage.live), [&] { issue(sums, buffer, term, isFirst); });
        });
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
