#include "Lowering/PipedLoop.h"

#include "Lowering/TileFeed.h"

using namespace mlir;

namespace fusec::lowering {

using arith::CmpIPredicate;
using fuse::Level;

/// A row of a tile in the descriptor's units.
static constexpr int64_t kRowUnits = kTileRowBytes / kUnitBytes;
static constexpr int64_t kSplitters = 32 * kSpareWarps;
/// The stages for which the tensor cores sum the small products of split floats. Their truncations
/// then come to less than one rounding of the total.
static constexpr int64_t kSmallRun = 64;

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

AffineExpr PipedLoop::nextTurn() {
  Value now = thread.load(turn);
  now.setLoc(thread.named("turn"));
  return variables[thread.define("turn", variables.constant(2 * schedule.stages), now)];
}

AffineExpr PipedLoop::takeStage(Value barriers) {
  const AffineExpr taken = nextTurn();
  thread.store(thread.index((taken + 1) % (2 * schedule.stages)), turn);
  const AffineExpr stage = taken % schedule.stages, round = taken.floorDiv(schedule.stages);
  // A stage was emptied in the round before.
  thread.call("barrierWait",
              {thread.slice(barriers, stage), thread.index(barriers == empty ? 1 - round : round)});
  return stage;
}

void PipedLoop::forEachStage(Value barriers, function_ref<void(AffineExpr)> body) {
  thread.loop(matrix.loops,
              [&] { thread.when(thread.holds(pipe.live), [&] { body(takeStage(barriers)); }); });
}

AffineExpr PipedLoop::stagesTaken() {
  return variables[thread.define("taken", variables.constant(INT32_MAX), thread.load(taken))];
}

void PipedLoop::countStage(int64_t run, Thread::Body afterRun) {
  thread.store(thread.index(stagesTaken() + 1), taken);
  if (!afterRun)
    return;
  thread.comment("The tensor cores truncate as they sum, so a long sum is set aside now and then.");
  thread.when(thread.holds(Bound{stagesTaken() % run, variables.constant(1)}), afterRun);
}

Value PipedLoop::hasTaken(int64_t least) {
  return thread.compare(CmpIPredicate::sge, stagesTaken(), variables.constant(least));
}

void PipedLoop::produce() {
  if (tradesRegisters(schedule))
    thread.call("releaseRegisters", {}, kProducerRegisters);
  const AffineExpr warp = thread.warp - thread.workers / 32;
  auto assign = [&](int64_t first, int64_t warps, const Twine &job, Value barriers,
                    function_ref<void(AffineExpr)> body) {
    thread.when(thread.holds(Bound{warp - first, variables.constant(warps)}), [&] {
      thread.comment(job);
      forEachTile([&] { forEachStage(barriers, body); });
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

void PipedLoop::releaseBefore(AffineExpr stage) {
  thread.when(hasTaken(1), [&] { release((stage + schedule.stages - 1) % schedule.stages); });
}

Value PipedLoop::loadRows(AffineExpr stage) {
  thread.comment("Take the rows into registers.");
  const Value words = ring.declareRows();
  const unsigned step = variables.add("step", ring.steps, Level::Register);
  // The copy engine has rounded what is not split.
  thread.loop(step, [&] { ring.loadRows(words, stage, variables[step]); });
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

void PipedLoop::issue(const Accumulators &sums, Value words, AffineExpr stage, AffineExpr step,
                      Term term, bool adds) {
  auto at = [&](Value descriptor, AffineExpr tile, AffineExpr quarter,
                const PipeLayout::Operand &operand) {
    // An instruction reads a quarter of each line, or of the lines.
    const int64_t units = kRowUnits * (operand.major == Major::Depth ? 1 : ring.width);
    return thread.advance(descriptor, (tile * operand.rows + operand.first) * kRowUnits +
                                          quarter * (units / 4));
  };
  const auto [plane, quarter] = ring.columnsAt(step, term.columns);
  const Value a = words ? ring.rowsAt(words, step, term.rows) : at(rows, stage, step, pipe.rows);
  const Value b = at(columns, stage * ring.planes + plane, quarter, pipe.columns);
  kernel::WgmmaOp::create(thread.builder, thread.named(), ring.wordType(), sums.operand(), a, b,
                          thread.truth(adds), rows && pipe.rows.major == Major::Across,
                          pipe.columns.major == Major::Across);
}

/// The products of first parts are summed for one stage, and then go on in registers. The others
/// are 256 times smaller, so their sums can run for far longer. All the while some are running.
void PipedLoop::consumeSplit(const Accumulators &total) {
  const Accumulators small(thread, matrix, "_small", true), large(thread, matrix, "_large", true);
  const Value words = ring.declareRows();
  const SmallVector<unsigned> rowParts = ring.partsOf(pipe.rows);
  const SmallVector<unsigned> nest = llvm::to_vector(llvm::reverse(matrix.accumulators));
  const SmallVector<Term> terms = termsOf(partsOf(WordForm::Split));
  auto wait = [&](int64_t pending) { thread.call("wgmmaWait", {}, pending); };
  auto takeSmall = [&] {
    wait(0);
    small.pin();
    total.with(small, "moveSums");
    small.pin();
  };
  const bool isShort =
      thread.isCertain({variables.count(matrix.loops), variables.constant(kSmallRun)});
  forEachStage(ready, [&](AffineExpr stage) {
    auto split = [&](int64_t number) {
      const AffineExpr step = variables.constant(number);
      ring.loadRows(words, stage, step);
      thread.loop(rowParts, [&] {
        thread.call("pinRegisters", thread.slice(words, {variables.count(rowParts), step}));
      });
      thread.call("wgmmaFence");
    };
    auto start = [&](const Accumulators &sums, int64_t step, Term term, bool adds) {
      thread.loop(nest, [&] { issue(sums, words, stage, variables.constant(step), term, adds); });
    };
    auto startSmall = [&](int64_t step) {
      for (Term term : ArrayRef(terms).drop_back())
        start(small, step, term, true);
      thread.call("wgmmaCommit");
      wait(1);
    };
    thread.comment("Split half of the rows at a time, while the other half is multiplied.");
    split(0);
    startSmall(0);
    releaseBefore(stage);
    split(1);
    for (int64_t step : {0, 1})
      start(large, step, terms.back(), step > 0);
    thread.call("wgmmaCommit");
    startSmall(1);
    large.pin();
    total.with(large, "addSums");
    large.pin();
    countStage(kSmallRun, isShort ? Thread::Body() : takeSmall);
  });
  takeSmall();
  releaseBefore(nextTurn());
}

void PipedLoop::consume(const Accumulators &sums) {
  auto finish = [&] {
    thread.call("wgmmaWait", {}, 0);
    sums.pin();
  };
  const int64_t run = maxRunOf(variables.graph) / ring.width;
  std::optional<Accumulators> aside;
  if (matrix.flushes)
    aside.emplace(thread, matrix, "_aside", false);
  auto setAside = [&] {
    finish();
    sums.with(*aside, "setAside", hasTaken(2 * run));
  };
  forEachStage(ready, [&](AffineExpr stage) {
    const Value words = rows ? Value() : loadRows(stage);
    const unsigned step = variables.add("step", ring.steps, Level::Register);
    // Instructions that read no registers may go on while the next stage's are started, and hold
    // their stage until then.
    sums.sumRun(
        [&](Term term, ArrayRef<unsigned> nest) {
          thread.loop(step, [&] {
            thread.loop(nest, [&] { issue(sums, words, stage, variables[step], term); });
          });
        },
        [] {}, words ? 0 : 1);
    rows ? releaseBefore(stage) : release(stage);
    countStage(run, aside ? setAside : Thread::Body());
  });
  if (rows) {
    finish();
    releaseBefore(nextTurn());
  }
  if (aside)
    thread.when(hasTaken(run), [&] { sums.with(*aside, "addAside"); });
}

Held PipedLoop::multiply() {
  columns = describe(ring.columnTiles, pipe.columns, "columns");
  rows = ring.loadsRows() ? Value() : describe(ring.rowTiles, pipe.rows, "rows");
  thread.comment("Multiply each stage as it comes in.");
  // Without zeros to start from, the assemblers of CUDA 12 run the instructions one at a time.
  const Accumulators total(thread, matrix, "", true);
  taken = thread.array("stages_taken", {}, true, thread.builder.getI32Type());
  if (matrix.flushes && ring.splits)
    consumeSplit(total);
  else
    consume(total);
  return total.held;
}

} // namespace fusec::lowering
