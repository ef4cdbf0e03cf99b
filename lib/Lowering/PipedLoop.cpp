#include "Lowering/PipedLoop.h"

#include "Loops/Target.h"

using namespace mlir;

namespace fusec::lowering {

using arith::CmpIPredicate;
using fuse::Level;

/// A row of a tile in the descriptor's units.
static constexpr int64_t kRowUnits = kTileRowBytes / kUnitBytes;
/// What a producing warpgroup has beside the warp that drives the copy engine.
static constexpr int64_t kSpareWarps = 3, kSplitters = 32 * kSpareWarps;

static bool tradesRegisters(const fuse::Schedule &schedule) {
  return schedule.threads() > kWarpgroup;
}

/// Whether `index` moves with the blocks that share a reduction. Each of those has to store its
/// partial state, even where it has no terms.
static bool spansPartials(const Variables &variables, AffineExpr index) {
  return setOf(index).intersects(setOf(variables.partialDigits()));
}

int64_t PipedLoop::threadsOf(const fuse::Schedule &schedule, const PipeLayout &pipe) {
  const bool isWide = tradesRegisters(schedule) || pipe.feed.isRagged() || schedule.split != 0;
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
  if (tradesRegisters(schedule))
    thread.call("releaseRegisters", {}, kProducerRegisters);
  const AffineExpr warp = variables[thread.number].floorDiv(32) - thread.workers / 32;
  auto assign = [&](int64_t first, int64_t warps, const Twine &job, Value barriers,
                    function_ref<void(AffineExpr)> body) {
    thread.when(thread.holds(Bound{warp - first, variables.constant(warps)}), [&] {
      thread.comment(job);
      forEachTile([&] { forEachStage(matrix.loops, barriers, body); });
    });
  };
  assign(0, 1, "One warp drives the copy engine.", empty, [&](AffineExpr stage) { fill(stage); });
  if (schedule.split != 0)
    assign(1, kSpareWarps, "The others make the columns' cross terms.", full,
           [&](AffineExpr stage) { splitColumns(stage); });
  // One warp would take longer to start all the boxes than the stage takes to multiply.
  for (int64_t spare = 0; pipe.feed.isRagged() && spare < std::min(kSpareWarps, pipe.feed.classes);
       ++spare)
    assign(1 + spare, 1, "Another fetches some classes of rows.", empty, [&](AffineExpr stage) {
      for (int64_t number = spare; number < pipe.feed.classes; number += kSpareWarps)
        fetchClass(number, stage);
    });
}

void PipedLoop::fill(AffineExpr stage) {
  const TileSources &sources = ring.sources;
  thread.when(thread.holds(Bound{variables[thread.number] % 32, variables.constant(1)}), [&] {
    const int64_t bytes = pipe.rows.rows * pipe.feed.pitch() +
                          std::ssize(sources.columns) * pipe.columns.rows * kTileRowBytes;
    thread.call("barrierExpect", {thread.slice(full, stage), thread.integer(bytes)});
  });
  if (!pipe.feed.isRagged())
    fetch(boxOf(pipe.rows), sources.rows, thread.slice(ring.rowTiles, stage), 1, stage);
  for (auto [plane, memory] : llvm::enumerate(sources.columns))
    fetch(boxOf(pipe.columns), memory,
          thread.slice(ring.columnTiles, {stage, variables.constant(static_cast<int64_t>(plane))}),
          schedule.cluster, stage);
}

PipedLoop::Box PipedLoop::boxOf(const PipeLayout::Operand &operand) const {
  Box box{operand, ring.width};
  // A tile past the last plane that is not skipped reads another plane, whose terms are left out.
  if (spansPartials(variables, operand.plane))
    box.tile.plane = ring.planeOf(operand);
  return box;
}

void PipedLoop::fetchClass(int64_t number, AffineExpr stage) {
  const PipeLayout::Operand &rows = pipe.rows;
  const int64_t classes = pipe.feed.classes, slack = ring.rowPitch - ring.width;
  const int64_t length = cast<AffineConstantExpr>(rows.shape[2]).getValue();
  // The class starts at the last aligned place before its first element.
  const int64_t lead = number * length % slack;
  auto inClass = [&](AffineExpr count) {
    return variables.simplify((count + classes - 1 - number).floorDiv(classes));
  };
  Box box{rows, ring.rowPitch, number * length - lead, classes * length};
  box.tile.shape = {variables.constant(1), inClass(rows.shape[0] * rows.shape[1]),
                    variables.constant(length + lead)};
  box.tile.plane = variables.constant(0);
  box.tile.row = inClass(ring.startOf(rows));
  box.tile.rows /= classes;
  const AffineExpr first = variables.constant(number * box.tile.rows * ring.rowPitch);
  fetch(box, ring.sources.rows, thread.address(ring.rowTiles, {stage, first}), 1, stage);
}

void PipedLoop::fetch(const Box &box, const Memory &memory, Value to, int64_t blocks,
                      AffineExpr stage) {
  const PipeLayout::Operand &tile = box.tile;
  const bool rounds = wordFormOf(variables.graph) == WordForm::Rounded;
  const int64_t share = tile.rows / blocks;
  auto map = [&](bool isRemainder) {
    return thread.argument(memory, false, kUnitBytes,
                           thread.builder.getAttr<kernel::TensorMapAttr>(
                               rounds ? thread.builder.getTF32Type() : ring.element, tile.shape,
                               ArrayRef<int64_t>{1, share, box.width}, isRemainder, box.offset,
                               box.pitch));
  };
  const Value whole = map(false), remainder = map(fuse::simplify(tile.shape[1] % share) != 0);
  Value tensor = thread.argument(memory, false, kUnitBytes);
  if (box.offset != 0)
    tensor = thread.address(tensor, variables.constant(box.offset));
  thread
      .call("fetchTile",
            {to, whole, remainder, tensor, thread.index(tile.shape[1]), thread.index(tile.shape[2]),
             box.pitch != 0 ? thread.integer(box.pitch) : thread.index(tile.shape[2]),
             thread.narrow(tile.plane), thread.narrow(tile.row), thread.narrow(tile.depth),
             thread.slice(full, stage)},
            {tile.rows, box.width * kRowUnits / ring.width, blocks, rounds ? 1 : 0})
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
  const bool inRegisters = planes > 1 || pipe.feed.isRagged();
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
