#include "Lowering/StagedLoop.h"

#include "Loops/Target.h"
#include "Lowering/Sweep.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

StagedLoop::StagedLoop(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
                       const StageLayout &stage, std::optional<Memory> packed)
    : thread(thread), variables(thread.variables), inputs(inputs), matrix(matrix), stage(stage),
      packed(std::move(packed)), planes(planesOf(wordFormOf(variables.graph))),
      warpgroups(Target::of(variables.graph.program().getArch()).warpgroups),
      flushes(needsFlushing(variables.graph) && !matrix.loops.empty()),
      starts(warpgroups && stage.live.empty() &&
             (flushes || (matrix.loops.empty() && stage.liveBatch.empty()))),
      serial(variables.select(setOf(matrix.loops), {Level::Serial})),
      passes(variables.select(setOf(matrix.loops), {Level::Pass})),
      fragments(thread, inputs, matrix, stage) {
  patch = thread.shared("patch", {variables.schedule.stages * planes, stage.slots, 4},
                        thread.builder.getF32Type());
  if (!warpgroups)
    return;
  descriptor = thread.apply("plainDescriptor", patch,
                            {stage.depthStride * kSlotBytes, stage.groupStride * kSlotBytes},
                            thread.builder.getIntegerType(64, false));
  descriptor.setLoc(thread.named("columns"));
}

void StagedLoop::fill(AffineExpr buffer, const Substitution &moved,
                      function_ref<void(Thread::Body, Thread::Body)> arrange) {
  const Node &operand = *matrix.columns.node;
  SmallVector<unsigned> directions;
  AffineExpr slot = variables.constant(0);
  for (auto [variable, stride] : stage.directions) {
    directions.push_back(variable);
    slot = slot + variables[variable] * stride;
  }
  directions = Footprint::byStep(variables.indicesOf(operand, stage.placement), directions);
  int64_t loads = variables.fixedTotal(matrix.pair);
  LoopGraph::walk(operand, [&](const Node &node) {
    loads *= std::max<int64_t>(static_cast<int64_t>(variables.graph.points(setOf(node.folded))), 1);
  });
  Sweep sweep(thread, directions, 1, arrange ? stage.slots : maxStaged(loads));
  Substitution all = sweep.substitution;
  all.insert_range(moved);
  SmallVector<unsigned> words = toRegisters(variables, matrix.word, "word", all);
  SmallVector<unsigned> pair = toRegisters(variables, matrix.pair, "member", all);
  SmallVector<unsigned> inner = llvm::to_vector(llvm::reverse(words));

  Evaluator evaluator(thread, inputs, substitute(stage.placement, all));
  evaluator.wanted = sweep.bounds;
  evaluator.maxHoisted = 0;
  // A slot that lies whole in memory comes ahead without passing through registers.
  const auto depth = llvm::to_vector(llvm::concat<const unsigned>(pair, words));
  const Access access = variables.place(operand.bounds, evaluator.placement);
  const bool copies =
      arrange && operand.kind == Node::Kind::Load && operand.fill == 0 &&
      llvm::all_of(variables.holes(stage.zeroed, evaluator.placement),
                   [&](const Bound &hole) { return llvm::is_contained(access, hole); }) &&
      isOneSlot(thread, inputs.at(operand.value), access, depth);
  auto slotIn = [&](int64_t plane) {
    return thread.slice(patch, {buffer * planes + plane, slot.replace(all)});
  };
  auto fetch = [&] {
    thread.comment(buffer == 0 ? "Fetch the columns." : "Fetch the next columns ahead.");
    if (!copies) {
      evaluator.prepare(operand,
                        llvm::to_vector(llvm::concat<const unsigned>(sweep.unrolled, depth)));
      thread.call("startLoads");
      return;
    }
    thread.loop(sweep.unrolled, [&] {
      thread.when(thread.holds(sweep.bounds),
                  [&] { copySlot(thread, slotIn(0), inputs.at(operand.value), access, depth); });
    });
    thread.call("copyCommit");
  };
  auto write = [&] {
    if (copies)
      thread.call("copyWait", {}, 0);
    if (copies && wordFormOf(variables.graph) == WordForm::Exact)
      return;
    thread.comment("Stage them in shared memory, four words of depth to a slot.");
    thread.loop(sweep.unrolled, [&] {
      Value values = thread.array("words", {planes, 4}), raw;
      if (copies) {
        raw = thread.array("raw", 4, !sweep.bounds.empty());
        thread.when(thread.holds(sweep.bounds),
                    [&] { thread.call("loadVector", {raw, slotIn(0)}, 4); });
      }
      thread.loop(inner, [&] {
        Value value = copies ? thread.load(raw, variables.count(words))
                             : elementsOf(evaluator, matrix.columns, stage.zeroed, pair);
        for (int64_t plane = 0; plane < planes; ++plane)
          thread.store(wordOf(thread, value, plane, false), values,
                       {variables.constant(plane), variables.count(words)});
      });
      thread.when(thread.holds(sweep.bounds), [&] {
        for (int64_t plane = 0; plane < planes; ++plane)
          thread.call("storeVector",
                      {slotIn(plane), thread.slice(values, variables.constant(plane))}, 4);
      });
    });
  };
  if (arrange) {
    arrange(fetch, write);
    return;
  }
  if (thread.repeats())
    thread.sync();
  thread.loop(sweep.rolled, [&] {
    fetch();
    write();
  });
  publish();
}

void StagedLoop::publish() {
  if (warpgroups)
    thread.call("publishShared");
  thread.sync();
}

void StagedLoop::batch(const Accumulators &sums, AffineExpr buffer, Thread::Body whileRunning) {
  thread.comment(planes == 1 ? "Multiply."
                             : "Multiply: the small cross terms, and then the high parts.");
  if (warpgroups) {
    sums.pin();
    thread.call("wgmmaFence");
  }
  SmallVector<unsigned> nest = llvm::to_vector(llvm::reverse(matrix.steps));
  llvm::append_range(nest, llvm::reverse(matrix.accumulators));
  for (int64_t plane = planes - 1; plane >= 0; --plane)
    thread.loop(nest, [&] {
      thread.when(thread.holds(stage.live), [&] {
        const Type element =
            matrix.pair.empty() ? elementOfPlane(thread, plane) : narrowTypeOf(variables.graph);
        if (!warpgroups) {
          thread.call("warpProduct",
                      {sums.operand(), fragments.operand(plane),
                       thread.slice(patch, {buffer * planes + plane, stage.start})},
                      {stage.depthStride, stage.groupStride, warpWordsOf(element)});
          return;
        }
        Value accumulate;
        if (starts && plane == planes - 1)
          accumulate = matrix.steps.empty()
                           ? thread.truth(false)
                           : thread.compare(arith::CmpIPredicate::sgt,
                                            variables.count(matrix.steps), variables.constant(0));
        thread.wgmma(
            element, sums.operand(), fragments.operand(plane),
            thread.advance(descriptor, (buffer * planes + plane) * stage.slots + stage.start),
            accumulate);
      });
    });
  if (warpgroups)
    thread.call("wgmmaCommit");
  whileRunning();
  if (warpgroups) {
    thread.call("wgmmaWait", {}, 0);
    sums.pin();
  }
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
  fill(variables.constant(0), first, [&](Thread::Body fetch, Thread::Body write) {
    fetch();
    write();
  });
  publish();
  unsigned step = variables.add("step", variables.total(digits), Level::Serial);
  thread.loop(step, [&] {
    thread.bindDigits(digits, variables[step]);
    thread.bindDigits(next, variables[step] + 1);
    fill((variables[step] + 1) % 2, ahead, [&](Thread::Body fetch, Thread::Body write) {
      multiply(total, variables[step] % 2, fetch, write);
    });
    publish();
  });
}

Held StagedLoop::run() {
  Accumulators total(thread, matrix, "", flushes || !starts);
  if (variables.schedule.stages > 1 && !serial.empty()) {
    runAhead(total);
    return total.held;
  }
  IndexSet needed = setOf(variables.indicesOf(*matrix.columns.node, stage.placement));
  for (const Bound &hole : variables.holes(stage.zeroed, stage.placement))
    needed |= setOf(hole.index);
  needed = setOf(variables.select(needed, {Level::Serial}));
  // A reduction that is broadcast back runs the product in a loop of its own, which restages the
  // patch. What was staged outside that loop would be gone.
  bool isRestaged = false;
  for (const Node &node : variables.graph.nodes)
    for (unsigned axis : node.folded)
      isRestaged |= node.broadcastsBack && needed.intersects(setOf(variables.scheduled[axis]));
  auto stageColumns = [&] { fill(variables.constant(0), Substitution()); };
  thread.loop(serial, [&] {
    if (isRestaged)
      stageColumns();
    else
      thread.hoist(needed, stageColumns);
    multiply(total, variables.constant(0), [] {}, [] {});
  });
  return total.held;
}

} // namespace fusec::lowering
