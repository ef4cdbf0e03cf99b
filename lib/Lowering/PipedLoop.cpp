#include "Lowering/PipedLoop.h"

#include "Loops/Target.h"

using namespace mlir;

namespace fusec::lowering {

using arith::CmpIPredicate;
using fuse::Level;

/// A row of a tile in the descriptor's units of 16 bytes, and the instructions that it feeds.
static constexpr int64_t kRowUnits = kTileRowBytes / 16, kSteps = kRowUnits / 2;

static bool tradesRegisters(const fuse::Schedule &schedule) {
  return schedule.threads() > kWarpgroup;
}

/// Whether `index` moves with the blocks that share a reduction. Each of those has to store its
/// partial state, even where it has no terms.
static bool spansPartials(const Variables &variables, AffineExpr index) {
  return setOf(index).intersects(setOf(variables.partialDigits()));
}

int64_t PipedLoop::threadsOf(const fuse::Schedule &schedule) {
  return schedule.threads() + (tradesRegisters(schedule) ? kWarpgroup : 32);
}

void PipedLoop::packCrossTerms(Thread &thread, const Memory &columns, const Memory &cross) {
  Variables &variables = thread.variables;
  AffineExpr size = fuse::simplify(columns.type.getNumElements());
  unsigned lane = variables.add("i", 4, Level::Register);
  unsigned block =
      variables.add("run", fuse::simplify(size.ceilDiv(4 * thread.workers)), Level::Grid);
  thread.bindGrid(block);
  Bound place{variables.count({lane, thread.number, block}), size};
  Held held = loadHeld(thread, columns, {place}, 0);
  storeEach(thread, cross, place.index, place, lane, [&] {
    return thread.apply("crossOfTruncated", thread.load(held.parts.front(), held.subscripts));
  });
}

PipedLoop::PipedLoop(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
                     const PipeLayout &pipe, std::optional<Memory> cross)
    : thread(thread), variables(thread.variables), schedule(variables.schedule), inputs(inputs),
      matrix(matrix), pipe(pipe), cross(std::move(cross)),
      element(fuse::typeOf(pipe.rows.load->value).getElementType()),
      planes(planesOf(wordFormOf(variables.graph))), width(schedule.sizeOf(Level::Depth)) {
  thread.workers = schedule.threads();
  Type barrier = thread.builder.getIntegerType(64, false);
  rowTiles = thread.shared("row_tiles", {schedule.stages, pipe.rows.rows * width}, element);
  columnTiles =
      thread.shared("column_tiles", {schedule.stages, planes, pipe.columns.rows * width}, element);
  full = thread.shared("full", schedule.stages, barrier);
  empty = thread.shared("empty", schedule.stages, barrier);
}

void PipedLoop::run(Thread::Body finish) {
  AffineExpr number = variables[thread.number];
  thread.comment(
      "A stage is full when its bytes are in, and empty when each warp is done with it.");
  thread.when(thread.holds(Bound{number, variables.constant(1)}), [&] {
    unsigned stage = variables.add("stage", schedule.stages, Level::Register);
    thread.loop(stage, [&] {
      thread.call("barrierInit", {thread.slice(full, variables[stage]), thread.integer(1)});
      thread.call("barrierInit", {thread.slice(empty, variables[stage]),
                                  thread.integer(thread.workers / 32 * schedule.cluster)});
    });
    thread.call("publishShared");
  });
  thread.call(schedule.cluster > 1 ? "syncCluster" : "__syncthreads");
  turn = kernel::ArrayOp::create(thread.builder, thread.named("next_turn"),
                                 MemRefType::get({}, thread.builder.getI32Type()), true);
  auto consumer = [&] {
    if (tradesRegisters(schedule))
      thread.call("claimRegisters", {}, kConsumerRegisters);
    thread.bindThreads();
    forEachTile(finish);
  };
  auto producer = [&] {
    thread.comment("One warp fetches the operands.");
    if (tradesRegisters(schedule))
      thread.call("releaseRegisters", {}, kProducerRegisters);
    thread.when(thread.holds(Bound{number, variables.constant(thread.workers + 32)}),
                [&] { forEachTile([&] { produce(); }); });
  };
  thread.when(thread.compare(CmpIPredicate::sge, number, variables.constant(thread.workers)),
              producer, consumer);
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

AffineExpr PipedLoop::takeTurn() {
  Value now = thread.load(turn);
  now.setLoc(thread.named("turn"));
  AffineExpr taken = variables[thread.define("turn", variables.constant(2 * schedule.stages), now)];
  thread.store(thread.index((taken + 1) % (2 * schedule.stages)), turn);
  return taken;
}

void PipedLoop::fetch(const PipeLayout::Operand &operand, const Memory &memory, Value tile,
                      int64_t blocks, Value barrier) {
  bool rounds = element.isF32() && planes == 1;
  auto map = thread.builder.getAttr<kernel::TensorMapAttr>(
      rounds ? thread.builder.getTF32Type() : element, operand.shape,
      ArrayRef<int64_t>{1, operand.rows / blocks, width});
  // A tile past the last plane that is not skipped reads another plane, whose terms are left out.
  AffineExpr plane = operand.plane;
  if (spansPartials(variables, plane) && !thread.isCertain({plane, operand.shape[0]}))
    plane = plane % operand.shape[0];
  thread
      .call("fetchTile",
            {tile, thread.argument(memory, false, 16, map), thread.argument(memory, false, 16),
             thread.index(operand.shape[1]), thread.index(operand.shape[2]), thread.narrow(plane),
             thread.narrow(operand.row), thread.narrow(operand.depth), barrier},
            {operand.rows, blocks, rounds ? 1 : 0})
      .setAligned(true);
}

void PipedLoop::produce() {
  thread.loop(matrix.loops, [&] {
    AffineExpr taken = takeTurn(), stage = taken % schedule.stages;
    thread.call("barrierWait",
                {thread.slice(empty, stage), thread.index(1 - taken.floorDiv(schedule.stages))});
    thread.when(thread.holds(Bound{variables[thread.number] % 32, variables.constant(1)}), [&] {
      thread.call("barrierExpect",
                  {thread.slice(full, stage),
                   thread.integer((pipe.rows.rows + planes * pipe.columns.rows) * kTileRowBytes)});
    });
    fetch(pipe.rows, inputs.at(pipe.rows.load->value), thread.slice(rowTiles, stage), 1,
          thread.slice(full, stage));
    for (int64_t plane = 0; plane < planes; ++plane)
      fetch(pipe.columns, plane == 1 && cross ? *cross : inputs.at(pipe.columns.load->value),
            thread.slice(columnTiles, {stage, variables.constant(plane)}), schedule.cluster,
            thread.slice(full, stage));
  });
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

Value PipedLoop::splitRows(AffineExpr stage) {
  SmallVector<unsigned> tiles = variables.select(setOf(pipe.rows.first), {Level::Register});
  unsigned step = variables.add("step", kSteps, Level::Register);
  unsigned word = variables.add("word", 4, Level::Register);
  thread.comment("Split the rows in registers.");
  Value rows = thread.array("rows", {variables.fixedTotal(tiles), kSteps, planes, 4});
  thread.loop(llvm::to_vector(llvm::concat<const unsigned>(tiles, ArrayRef(step))), [&] {
    Value raw = thread.array("raw", 4);
    AffineExpr row = pipe.rows.first + variables.count(matrix.w) * 16;
    thread.call("loadFragment", {raw, thread.address(rowTiles, {stage, row * width}),
                                 thread.index(variables[step])});
    thread.loop(word, [&] {
      for (auto [plane, function] : {std::pair(0, "roundTf32"), std::pair(1, "crossHighLow")})
        thread.store(
            thread.apply(function, thread.load(raw, variables[word])), rows,
            {variables.count(tiles), variables[step], variables.constant(plane), variables[word]});
    });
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
  Value columns = describe(columnTiles, "columns");
  Value rowDescriptor = planes == 1 ? describe(rowTiles, "rows") : Value();
  AffineExpr done = variables.count(llvm::to_vector(llvm::reverse(loops)));
  AffineExpr zero = variables.constant(0);
  thread.loop(loops, [&] {
    AffineExpr taken = takeTurn(), stage = taken % schedule.stages;
    thread.call("barrierWait",
                {thread.slice(full, stage), thread.index(taken.floorDiv(schedule.stages))});
    Value rows = planes > 1 ? splitRows(stage) : Value();
    sums.pin();
    thread.call("wgmmaFence");
    unsigned step = variables.add("step", kSteps, Level::Register);
    SmallVector<unsigned> nest{step};
    llvm::append_range(nest, llvm::reverse(matrix.accumulators));
    for (int64_t plane = planes - 1; plane >= 0; --plane)
      thread.loop(nest, [&] {
        auto at = [&](Value descriptor, AffineExpr tile, const PipeLayout::Operand &operand) {
          return thread.advance(descriptor, (tile * operand.rows + operand.first) * kRowUnits +
                                                variables[step] * 2);
        };
        Value a = rows ? thread.slice(rows, {variables.count(variables.select(
                                                 setOf(pipe.rows.first), {Level::Register})),
                                             variables[step], variables.constant(plane)})
                       : at(rowDescriptor, stage, pipe.rows);
        thread.wgmma(element.isF32() ? elementOfPlane(thread, plane) : element, sums.operand(), a,
                     at(columns, stage * planes + plane, pipe.columns),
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
                  [&] { release((taken + schedule.stages - 1) % schedule.stages); });
  });
  if (planes > 1)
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
