#include "Lowering/PipedLoop.h"

#include "Loops/Target.h"

using namespace mlir;

namespace fusec::lowering {

using arith::CmpIPredicate;
using fuse::Level;

/// A row of a tile in the descriptor's units.
static constexpr int64_t kRowUnits = kTileRowBytes / kUnitBytes;
/// The producers that split columns: all but the warp that drives the copy engine.
static constexpr int64_t kSplitters = kWarpgroup - 32;

static bool tradesRegisters(const fuse::Schedule &schedule) {
  return schedule.threads() > kWarpgroup;
}

/// Whether `index` moves with the blocks that share a reduction. Each of those has to store its
/// partial state, even where it has no terms.
static bool spansPartials(const Variables &variables, AffineExpr index) {
  return setOf(index).intersects(setOf(variables.partialDigits()));
}

int64_t PipedLoop::threadsOf(const fuse::Schedule &schedule, const PipeLayout &pipe) {
  const bool isWide = tradesRegisters(schedule) || pipe.ragged || schedule.split != 0;
  return schedule.threads() + (isWide ? kWarpgroup : 32);
}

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
      init(full, 1 + (pipe.ragged ? kWarpgroup : 0));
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
      thread.call("claimRegisters", {}, kConsumerRegisters);
    thread.bindThreads();
    forEachTile(finish);
  };
  thread.when(
      thread.compare(CmpIPredicate::sge, variables[thread.number],
                     variables.constant(thread.workers)),
      [&] { produce(); }, consumer);
  if (schedule.cluster > 1) {
    thread.comment("No block leaves while another may still write to its barriers.");
    thread.call("syncCluster");
  }
}

void PipedLoop::forEachTile(Thread::Body body) {
  SmallVector<unsigned> grid = schedule.at(Level::Grid);
  int64_t multiprocessors = Target::of(variables.graph.program().getArch()).multiprocessors;
  thread.func.setBlocksAttr(thread.builder.getAttr<kernel::SizeAttr>(variables.total(grid)));
  thread.func.setMaxBlocks(multiprocessors / schedule.cluster * schedule.cluster);
  thread.func.setCluster(schedule.cluster);
  unsigned tile = variables.add("tile", variables.total(grid), Level::Serial);
  Value first = thread.builtin("blockIdx.x"), step = thread.builtin("gridDim.x");
  thread.loop(tile, first, step, [&] {
    thread.seal();
    thread.bindDigits(grid, variables[tile]);
    // The blocks of a cluster skip a tile beyond the operands together, or not at all.
    SmallVector<Bound> inside;
    for (const PipeLayout::Operand &operand : {pipe.rows, pipe.columns})
      inside.append({{operand.plane, operand.shape[0]}, {operand.row, operand.shape[1]}});
    llvm::erase_if(inside,
                   [&](const Bound &bound) { return spansPartials(variables, bound.index); });
    if (schedule.cluster > 1)
      for (Bound &bound : inside)
        bound.index = bound.index.replace(variables[grid.front()], variables.constant(0));
    thread.when(thread.holds(inside), [&] {
      thread.seal();
      body();
    });
  });
}

void PipedLoop::forEachStage(ArrayRef<unsigned> loops, Value barriers,
                             function_ref<void(AffineExpr)> body) {
  thread.loop(loops, [&] {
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
  });
}

void PipedLoop::produce() {
  thread.comment(pipe.ragged ? "One warpgroup fetches the operands."
                             : "One warp fetches the operands.");
  if (tradesRegisters(schedule))
    thread.call("releaseRegisters", {}, kProducerRegisters);
  auto filler = [&] {
    forEachTile([&] { forEachStage(matrix.loops, empty, [&](AffineExpr stage) { fill(stage); }); });
  };
  auto splitter = [&] {
    thread.comment("The others make the columns' cross terms.");
    forEachTile(
        [&] { forEachStage(matrix.loops, full, [&](AffineExpr stage) { splitColumns(stage); }); });
  };
  const Bound fills{variables[thread.number],
                    variables.constant(thread.workers + (pipe.ragged ? kWarpgroup : 32))};
  thread.when(thread.holds(fills), filler, schedule.split != 0 ? Thread::Body(splitter) : nullptr);
}

void PipedLoop::fill(AffineExpr stage) {
  const TileSources &sources = ring.sources;
  const AffineExpr producer = variables[thread.number] % kWarpgroup;
  auto barrier = [&] { return thread.slice(full, stage); };
  thread.when(thread.holds(Bound{producer, variables.constant(1)}), [&] {
    const int64_t rows =
        (pipe.ragged ? 0 : pipe.rows.rows) + std::ssize(sources.columns) * pipe.columns.rows;
    thread.call("barrierExpect", {barrier(), thread.integer(rows * kTileRowBytes)});
  });
  auto fetchColumns = [&] {
    for (auto [plane, memory] : llvm::enumerate(sources.columns))
      fetch(
          pipe.columns, memory,
          thread.slice(ring.columnTiles, {stage, variables.constant(static_cast<int64_t>(plane))}),
          schedule.cluster, barrier());
  };
  if (!pipe.ragged) {
    fetch(pipe.rows, sources.rows, thread.slice(ring.rowTiles, stage), 1, barrier());
    fetchColumns();
    return;
  }
  thread.when(thread.holds(Bound{producer, variables.constant(32)}), fetchColumns);
  ring.copy(pipe.rows, sources.rows, thread.slice(ring.rowTiles, stage), kWarpgroup);
  thread.call("announceTile", barrier()).setAligned(sources.rows.mayBeUnaligned());
}

void PipedLoop::fetch(const PipeLayout::Operand &operand, const Memory &memory, Value tile,
                      int64_t blocks, Value barrier) {
  const bool rounds = wordFormOf(variables.graph) == WordForm::Rounded;
  auto map = thread.builder.getAttr<kernel::TensorMapAttr>(
      rounds ? thread.builder.getTF32Type() : ring.element, operand.shape,
      ArrayRef<int64_t>{1, operand.rows / blocks, ring.width});
  // A tile past the last plane that is not skipped reads another plane, whose terms are left out.
  const AffineExpr plane =
      spansPartials(variables, operand.plane) ? ring.planeOf(operand) : operand.plane;
  thread
      .call("fetchTile",
            {tile, thread.argument(memory, false, kUnitBytes, map),
             thread.argument(memory, false, kUnitBytes), thread.index(operand.shape[1]),
             thread.index(operand.shape[2]), thread.narrow(plane), thread.narrow(operand.row),
             thread.narrow(operand.depth), barrier},
            {operand.rows, blocks, rounds ? 1 : 0})
      .setAligned(true);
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
  SmallVector<unsigned> nest = ring.partsOf(pipe.rows);
  const AffineExpr part = variables.count(nest);
  thread.comment(ring.planes > 1 ? "Split the rows in registers."
                                 : "Take the rows into registers.");
  Value rows = thread.array("rows", {variables.fixedTotal(nest), TileRing::kSteps, ring.planes, 4});
  const unsigned step = nest.emplace_back(variables.add("step", TileRing::kSteps, Level::Register));
  thread.loop(nest, [&] {
    ring.loadRows(thread.slice(rows, {part, variables[step]}), stage, variables[step]);
  });
  thread.call("pinRegisters", rows);
  return rows;
}

void PipedLoop::consume(const Accumulators &sums, ArrayRef<unsigned> loops) {
  auto describe = [&](Value tiles, const Twine &name) {
    Value descriptor =
        thread.apply("swizzledDescriptor", tiles, {}, thread.builder.getIntegerType(64, false));
    descriptor.setLoc(thread.named(name));
    return descriptor;
  };
  const int64_t planes = ring.planes;
  const bool inRegisters = planes > 1 || pipe.ragged;
  Value columns = describe(ring.columnTiles, "columns");
  Value rowDescriptor = inRegisters ? Value() : describe(ring.rowTiles, "rows");
  AffineExpr done = variables.count(llvm::to_vector(llvm::reverse(loops)));
  AffineExpr zero = variables.constant(0);
  forEachStage(loops, ready, [&](AffineExpr stage) {
    Value rows = inRegisters ? loadRows(stage) : Value();
    sums.pin();
    thread.call("wgmmaFence");
    unsigned step = variables.add("step", TileRing::kSteps, Level::Register);
    SmallVector<unsigned> nest{step};
    llvm::append_range(nest, llvm::reverse(matrix.accumulators));
    for (int64_t plane = planes - 1; plane >= 0; --plane)
      thread.loop(nest, [&] {
        auto at = [&](Value descriptor, AffineExpr tile, const PipeLayout::Operand &operand) {
          return thread.advance(descriptor, (tile * operand.rows + operand.first) * kRowUnits +
                                                variables[step] * 2);
        };
        Value a = rows ? thread.slice(rows, {variables.count(ring.partsOf(pipe.rows)),
                                             variables[step], variables.constant(plane)})
                       : at(rowDescriptor, stage, pipe.rows);
        thread.wgmma(ring.element.isF32() ? elementOfPlane(thread, plane) : ring.element,
                     sums.operand(), a, at(columns, stage * planes + plane, pipe.columns),
                     plane == planes - 1
                         ? thread.compare(CmpIPredicate::sgt, done + variables[step], zero)
                         : Value());
      });
    thread.call("wgmmaCommit");
    // Instructions that read no registers may go on while the next stage's are started.
    thread.call("wgmmaWait", {}, rows ? 0 : 1);
    sums.pin();
    if (rows)
      release(stage);
    else if (!loops.empty())
      thread.when(thread.compare(CmpIPredicate::sgt, done, zero),
                  [&] { release((stage + schedule.stages - 1) % schedule.stages); });
  });
  if (inRegisters)
    return;
  thread.call("wgmmaWait", {}, 0);
  sums.pin();
  unsigned next = thread.define("turn", variables.constant(2 * schedule.stages), thread.load(turn));
  release((variables[next] + schedule.stages - 1) % schedule.stages);
}

Held PipedLoop::multiply() {
  thread.comment("Multiply each stage as it comes in.");
  bool flushes = needsFlushing(variables.graph) && matrix.loops.size() > 1;
  Accumulators total(thread, matrix, "", flushes);
  if (!flushes) {
    consume(total, matrix.loops);
    return total.held;
  }
  thread.loop(ArrayRef(matrix.loops).drop_back(), [&] {
    Accumulators part(thread, matrix, "_part", false);
    consume(part, matrix.loops.back());
    total.add(part);
  });
  return total.held;
}

} // namespace fusec::lowering
