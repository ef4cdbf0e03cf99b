#include "Lowering/PipedLoop.h"

#include "Lowering/TileFeed.h"

using namespace mlir;

namespace fusec::lowering {

using arith::CmpIPredicate;
using fuse::Level;

/// A row of a tile in the descriptor's units.
static constexpr int64_t kRowUnits = kTileRowBytes / kUnitBytes;
static constexpr int64_t kSplitters = 32 * kSpareWarps;
/// The stages whose high parts the tensor cores sum, before those go on in registers.
static constexpr int64_t kStagesOfRun = 2;

PipedLoop::PipedLoop(const TileRing &ring)
    : ring(ring), thread(ring.thread), variables(ring.variables), schedule(variables.schedule),
      matrix(ring.matrix), pipe(ring.pipe) {
  thread.workers = schedule.threads();
  Type barrier = thread.builder.getIntegerType(64, false);
  full = thread.shared("full", schedule.stages, barrier);
  ready = schedule.split != 0 ? thread.shared("ready", schedule.stages, barrier) : full;
  empty = thread.shared("empty", schedule.stages, barrier);
}

void PipedLoop::initBarriers() {
  thread.comment(
      "A stage is full when its bytes are in, and empty when each warp is done with it.");
  thread.when(thread.holds(Bound{variables[thread.number], variables.constant(1)}), [&] {
    const unsigned stage = variables.add("stage", schedule.stages, Level::Register);
    auto init = [&](Value barriers, int64_t arrivals) {
      thread.call("barrierInit",
                  {thread.slice(barriers, variables[stage]), thread.integer(arrivals)});
    };
    thread.loop(stage, [&] {
      init(full, 1);
      if (ready != full)
        init(ready, kSplitters);
      init(empty, thread.workers / 32 * schedule.cluster);
    });
    thread.call("publishShared");
  });
  thread.call(schedule.cluster > 1 ? "syncCluster" : "__syncthreads");
}

void PipedLoop::run(Thread::Body finish) {
  initBarriers();
  turn = kernel::ArrayOp::create(thread.builder, thread.named("next_turn"),
                                 MemRefType::get({}, thread.builder.getI32Type()), true);
  auto consumer = [&] {
    if (tradesRegisters(schedule))
      thread.call("claimRegisters", {}, consumerRegisters(schedule.residency));
    thread.bindThreads();
    forEachTile(finish);
    if (schedule.boxes != 0)
      thread.call("awaitBoxes", {}, 0);
  };
  thread.when(
      thread.compare(CmpIPredicate::sge, thread.warp, variables.constant(thread.workers / 32)),
      [&] { produce(); }, consumer);
  if (schedule.cluster > 1) {
    thread.comment("No block leaves while another may still write to its barriers.");
    thread.call("syncCluster");
  }
}

void PipedLoop::forEachTile(Thread::Body body) {
  SmallVector<unsigned> grid = schedule.at(Level::Grid);
  int64_t multiprocessors = variables.graph.target().multiprocessors;
  thread.func.setBlocksAttr(thread.builder.getAttr<kernel::SizeAttr>(variables.total(grid)));
  thread.func.setMaxBlocks(multiprocessors / schedule.cluster * schedule.cluster *
                           schedule.residency);
  thread.func.setResidency(schedule.residency);
  thread.func.setCluster(schedule.cluster);
  unsigned tile = variables.add("tile", variables.total(grid), Level::Serial);
  Value first = thread.builtin("blockIdx.x"), step = thread.builtin("gridDim.x");
  thread.loop(tile, first, step, [&] {
    thread.seal();
    thread.bindDigits(grid, variables[tile]);
    // The blocks of a cluster skip a tile in a hole together, or not at all. Each block that
    // shares a reduction has to store its partial state, even where it has no terms.
    Substitution corner;
    for (unsigned digit : variables.withinBlock(variables.digitsOf(matrix.product->axes)))
      corner[variables[digit]] = variables.constant(0);
    if (schedule.cluster > 1)
      corner[variables[grid.front()]] = variables.constant(0);
    const SmallVector<Bound> inside = variables.holes(
        matrix.product->axes & variables.graph.storeAxes, substitute(variables.scheduled, corner));
    thread.when(thread.holds(inside), [&] {
      thread.seal();
      body();
    });
  });
}

void PipedLoop::forEachStage(ArrayRef<unsigned> loops, Value barriers,
                             function_ref<void(AffineExpr)> body) {
  auto take = [&] {
    Value now = thread.load(turn);
    now.setLoc(thread.named("turn"));
    const AffineExpr taken =
        variables[thread.define("turn", variables.constant(2 * schedule.stages), now)];
    thread.store(thread.index((taken + 1) % (2 * schedule.stages)), turn);
    const AffineExpr stage = taken % schedule.stages, round = taken.floorDiv(schedule.stages);
    // A stage was emptied in the round before.
    thread.call("barrierWait", {thread.slice(barriers, stage),
                                thread.index(barriers == empty ? 1 - round : round)});
    body(stage);
  };
  thread.loop(loops, [&] { thread.when(thread.holds(pipe.live), take); });
}

void PipedLoop::produce() {
  if (tradesRegisters(schedule))
    thread.call("releaseRegisters", {}, kProducerRegisters);
  const AffineExpr warp = thread.warp - thread.workers / 32;
  auto assign = [&](int64_t first, int64_t warps, const Twine &job, Value barriers,
                    function_ref<void(AffineExpr)> body) {
    thread.when(thread.holds(Bound{warp - first, variables.constant(warps)}), [&] {
      thread.comment(job);
      forEachTile([&] { forEachStage(matrix.loops, barriers, body); });
    });
  };
  assign(0, 1, "One warp drives the copy engine.", empty,
         [&](AffineExpr stage) { TileFeed(ring, full, stage).fill(); });
  if (schedule.split != 0)
    assign(1, kSpareWarps, "The others split the columns.", full,
           [&](AffineExpr stage) { splitColumns(stage); });
  // One warp would take longer to start all the boxes than the stage takes to multiply.
  for (int64_t spare = 0; pipe.feed.isRagged() && spare < std::min(kSpareWarps, pipe.feed.classes);
       ++spare)
    assign(1 + spare, 1, "Another fetches some classes of rows.", empty, [&](AffineExpr stage) {
      for (int64_t number = spare; number < pipe.feed.classes; number += kSpareWarps)
        TileFeed(ring, full, stage).fetchClass(number);
    });
}

void PipedLoop::splitColumns(AffineExpr stage) {
  auto plane = [&](int64_t number) {
    return thread.slice(ring.columnTiles, {stage, variables.constant(number)});
  };
  thread.call("splitTile", {plane(1), plane(0)}, {pipe.columns.rows, kSplitters});
  thread.call("barrierArrive", thread.slice(ready, stage));
}

void PipedLoop::release(AffineExpr stage) {
  AffineExpr lane = variables[thread.number] % 32;
  thread.when(thread.holds(Bound{lane, variables.constant(schedule.cluster)}), [&] {
    if (schedule.cluster > 1)
      thread.call("barrierArriveAt", {thread.slice(empty, stage), thread.index(lane)});
    else
      thread.call("barrierArrive", thread.slice(empty, stage));
  });
}

Value PipedLoop::loadRows(AffineExpr stage) {
  const SmallVector<unsigned> nest = ring.partsOf(pipe.rows);
  const AffineExpr part = variables.count(nest);
  thread.comment(ring.planes > 1 ? "Split the rows in registers."
                                 : "Take the rows into registers.");
  Value words =
      thread.array("rows", {variables.fixedTotal(nest), TileRing::kSteps, ring.planes, 4});
  const unsigned step = variables.add("step", TileRing::kSteps, Level::Register);
  thread.loop(nest, [&] {
    // The copy engine has rounded what is not split.
    thread.loop(step, [&] {
      ring.loadRaw(thread.slice(words, {part, variables[step], variables.constant(0)}), stage,
                   variables[step]);
    });
    if (ring.planes > 1)
      thread.call("splitRows", thread.slice(words, part));
  });
  if (ring.planes > 1)
    thread.call("__syncwarp");
  thread.call("pinRegisters", words);
  return words;
}

Value PipedLoop::describe(Value tiles, const PipeLayout::Operand &operand, StringRef name) {
  Value descriptor =
      thread.apply(operand.major == Major::Depth ? "swizzledDescriptor" : "transposedDescriptor",
                   tiles, {}, thread.builder.getIntegerType(64, false));
  descriptor.setLoc(thread.named(name));
  return descriptor;
}

void PipedLoop::issue(const Accumulators &sums, Value words, AffineExpr stage, Term term,
                      AffineExpr earlier) {
  const unsigned step = variables.add("step", TileRing::kSteps, Level::Register);
  SmallVector<unsigned> nest{step};
  llvm::append_range(nest, llvm::reverse(matrix.accumulators));
  auto at = [&](Value descriptor, AffineExpr tile, const PipeLayout::Operand &operand) {
    // A step is a part of each line, or that part of the lines.
    const int64_t units = kRowUnits * (operand.major == Major::Depth ? 1 : ring.width);
    return thread.advance(descriptor, (tile * operand.rows + operand.first) * kRowUnits +
                                          variables[step] * (units / TileRing::kSteps));
  };
  thread.loop(nest, [&] {
    const Value a = words ? thread.slice(words, {variables.count(ring.partsOf(pipe.rows)),
                                                 variables[step], variables.constant(term.rows)})
                          : at(rows, stage, pipe.rows);
    const Value b = at(columns, stage * ring.planes + term.columns, pipe.columns);
    const Value accumulate = earlier ? thread.compare(CmpIPredicate::sgt, earlier + variables[step],
                                                      variables.constant(0))
                                     : thread.truth(true);
    kernel::WgmmaOp::create(thread.builder, thread.named(), ring.wordType(), sums.operand(), a, b,
                            accumulate, rows && pipe.rows.major == Major::Across,
                            pipe.columns.major == Major::Across);
  });
}

void PipedLoop::consumeSplit(const Accumulators &total) {
  thread.comment("The small cross terms have sums of their own, so that no stage waits twice.");
  const Accumulators cross(thread, matrix, "_cross", true), part(thread, matrix, "_part", true);
  const Value taken = thread.array("stages_taken", {}, true, thread.builder.getI32Type());
  auto count = [&] {
    return variables[thread.define("taken", variables.constant(kStagesOfRun), thread.load(taken))];
  };
  const ArrayRef<ArrayRef<Term>> phases = phasesOf(wordFormOf(variables.graph));
  forEachStage(matrix.loops, ready, [&](AffineExpr stage) {
    const Value words = loadRows(stage);
    cross.pin();
    part.pin();
    thread.call("wgmmaFence");
    for (Term term : phases.front())
      issue(cross, words, stage, term, nullptr);
    issue(part, words, stage, phases.back().front(), count());
    thread.call("wgmmaCommit");
    thread.call("wgmmaWait", {}, 0);
    cross.pin();
    part.pin();
    release(stage);
    thread.store(thread.index((count() + 1) % kStagesOfRun), taken);
    thread.when(thread.holds(Bound{count(), variables.constant(1)}), [&] { total.add(part); });
  });
  if (!pipe.live.empty() || variables.total(matrix.loops) % kStagesOfRun != 0)
    thread.when(thread.compare(CmpIPredicate::sgt, count(), variables.constant(0)),
                [&] { total.add(part); });
  total.with(cross, "addCross");
}

void PipedLoop::consume(const Accumulators &sums) {
  auto declare = [&](StringRef name, Type type) -> Value {
    return kernel::ArrayOp::create(thread.builder, thread.named(name), MemRefType::get({}, type),
                                   true);
  };
  const Value taken = declare("stages_taken", thread.builder.getI32Type());
  auto count = [&] {
    return variables[thread.define("taken", variables.constant(INT32_MAX), thread.load(taken))];
  };
  auto isAtLeast = [&](AffineExpr number, int64_t least) {
    return thread.compare(CmpIPredicate::sge, number, variables.constant(least));
  };
  // Instructions that read no registers hold their stage until the next one's have started.
  auto releaseBefore = [&](AffineExpr stage) {
    thread.when(isAtLeast(count(), 1),
                [&] { release((stage + schedule.stages - 1) % schedule.stages); });
  };
  auto finish = [&] {
    thread.call("wgmmaWait", {}, 0);
    sums.pin();
  };
  const int64_t run = maxRunOf(variables.graph) / ring.width;
  std::optional<Accumulators> aside;
  if (matrix.flushes)
    aside.emplace(thread, matrix, "_aside", false);
  forEachStage(matrix.loops, ready, [&](AffineExpr stage) {
    const Value words = rows ? Value() : loadRows(stage);
    // Instructions that read no registers may go on while the next stage's are started.
    sums.inPhases([&](Term term) { issue(sums, words, stage, term, nullptr); }, [] {},
                  words ? 0 : 1);
    rows ? releaseBefore(stage) : release(stage);
    thread.store(thread.index(count() + 1), taken);
    if (!aside)
      return;
    thread.comment(
        "The tensor cores truncate as they sum, so a long sum is set aside now and then.");
    thread.when(thread.holds(Bound{count() % run, variables.constant(1)}), [&] {
      finish();
      sums.with(*aside, "setAside", isAtLeast(count(), 2 * run));
    });
  });
  if (rows) {
    finish();
    releaseBefore(variables[thread.define("turn", variables.constant(2 * schedule.stages),
                                          thread.load(turn))]);
  }
  if (aside)
    thread.when(isAtLeast(count(), run), [&] { sums.with(*aside, "addAside"); });
}

Held PipedLoop::multiply() {
  columns = describe(ring.columnTiles, pipe.columns, "columns");
  rows = ring.loadsRows() ? Value() : describe(ring.rowTiles, pipe.rows, "rows");
  thread.comment("Multiply each stage as it comes in.");
  // Without zeros to start from, the assemblers of CUDA 12 run the instructions one at a time.
  const Accumulators total(thread, matrix, "", true);
  if (matrix.flushes && ring.planes > 1)
    consumeSplit(total);
  else
    consume(total);
  return total.held;
}

} // namespace fusec::lowering
