#include "Lowering/ChainRing.h"

#include "Lowering/TileFeed.h"

using namespace mlir;

namespace fusec::lowering {

using arith::CmpIPredicate;
using fuse::Level;

static constexpr int64_t kLineUnits = kTileRowBytes / kUnitBytes;

Value ChainRing::stripBarrierOf(Value barriers) {
  return thread.slice(barriers, {variables.constant(layout.rings() - 1), streamed.stage});
}

Value ChainRing::barrierOf(Value barriers, const Tile &tile, AffineExpr stage) {
  return thread.slice(barriers, {variables.constant(&tile - layout.tiles.begin()), stage});
}

void ChainRing::initBarriers() {
  const Type barrier = thread.builder.getIntegerType(64, false);
  const int64_t shape[] = {layout.rings(), layout.shape.stages};
  full = thread.shared("full", shape, barrier);
  ready = layout.shape.split != 0 ? thread.shared("ready", shape, barrier) : full;
  empty = thread.shared("empty", shape, barrier);
  if (layout.shape.turns != 0)
    turns = thread.shared("turns", layout.shape.warpgroups, barrier);
  thread.comment("A tile is full when its bytes are in, and empty when each warp is done with it.");
  thread.when(thread.holds(Bound{variables[thread.number], variables.constant(1)}), [&] {
    const unsigned tile = variables.add("ring", std::ssize(layout.tiles), Level::Register);
    const unsigned stage = variables.add("stage", shape[1], Level::Register);
    auto init = [&](AffineExpr ring, int64_t arrivals) {
      for (auto [barriers, warps] : {std::pair(full, int64_t{1}), {empty, thread.workers / 32}})
        thread.call("barrierInit", {thread.slice(barriers, {ring, variables[stage]}),
                                    thread.integer(warps * arrivals)});
    };
    thread.loop({tile, stage}, [&] {
      init(variables[tile], 1);
      if (ready != full)
        thread.call("barrierInit", {thread.slice(ready, {variables[tile], variables[stage]}),
                                    thread.integer(32 * layout.spareWarps())});
    });
    // Threads write and read the strips themselves, so each lane arrives.
    if (!strips.empty())
      thread.loop(stage, [&] { init(variables.constant(layout.rings() - 1), 32); });
    const unsigned group = variables.add("group", layout.shape.warpgroups, Level::Register);
    if (turns)
      thread.loop(group, [&] {
        thread.call("barrierInit", {thread.slice(turns, variables[group]), thread.integer(4)});
      });
    thread.call("publishShared");
  });
  thread.call("__syncthreads");
}

void ChainRing::produce() {
  const std::optional<int64_t> given = layout.producerRegisters();
  if (given)
    thread.call("releaseRegisters", {}, *given);
  const AffineExpr warp = thread.warp - thread.workers / 32, one = variables.constant(1);
  auto stays = [](const Tile &tile) { return tile.stays; };
  auto drive = [&] {
    thread.comment("One warp drives the copy engine.");
    forEachTile([&] {
      fetch(stays);
      forEachStep([&] { fetch(std::not_fn(stays)); });
    });
  };
  auto prepare = [&] {
    thread.comment(
        strips.empty()
            ? "The others split the tiles as they land."
            : "The others prepare what all rows of a step share, each in stages of its own.");
    forEachTile([&] {
      split(stays);
      forEachStep([&] {
        if (!strips.empty())
          thread.when(
              thread.compare(CmpIPredicate::eq, streamed.stage % layout.spareWarps(), warp - 1),
              [&] { fillStrips(); });
        split(std::not_fn(stays));
      });
    });
  };
  thread.when(given ? thread.holds(Bound{warp, one}) : Value(), drive,
              strips.empty() && ready == full ? Thread::Body() : prepare);
}

void ChainRing::run(Thread::Body consume) {
  for (const Node *node : layout.strips.values)
    strips.push_back(thread.shared(nameOf(*node) + "_strip",
                                   {layout.shape.stages, ChainStrips::lengthFor(layout.shape.step)},
                                   typeOf(*node)));
  initBarriers();
  for (const Tile &tile : layout.tiles)
    (tile.stays ? kept : streamed).stages = tile.stages;
  const Type word = thread.builder.getI32Type();
  kept.next = thread.array("next_place", {}, true, word);
  streamed.next = thread.array("next_turn", {}, true, word);
  auto consumer = [&] {
    if (layout.producerRegisters())
      thread.call("claimRegisters", {}, layout.consumerRegisters());
    thread.bindThreads();
    if (turns)
      turnsTaken = thread.array("turns_taken", {}, true, word);
    forEachTile(consume);
    if (layout.shape.boxes != 0)
      thread.call("awaitBoxes", {}, 0);
  };
  thread.when(
      thread.compare(CmpIPredicate::sge, thread.warp, variables.constant(thread.workers / 32)),
      [&] { produce(); }, consumer);
}

void ChainRing::advance(Counter &counter, StringRef name) {
  Value now = thread.load(counter.next);
  now.setLoc(thread.named(name));
  const AffineExpr taken =
      variables[thread.define(name, variables.constant(2 * counter.stages), now)];
  thread.store(thread.index((taken + 1) % (2 * counter.stages)), counter.next);
  counter.stage = variables.simplify(taken % counter.stages);
  counter.round = taken.floorDiv(counter.stages);
}

void ChainRing::forEachTile(Thread::Body body) {
  SmallVector<unsigned> grid = layout.schedule.at(Level::Grid);
  const AffineExpr blocks = variables.extents[rowDigit];
  const bool pairs = !masks.dead.empty() && blocks != 1;
  if (pairs)
    grid.front() = variables.add("pair", fuse::simplify(blocks.ceilDiv(2)), Level::Grid);
  thread.func.setBlocksAttr(thread.builder.getAttr<kernel::SizeAttr>(variables.total(grid)));
  thread.func.setMaxBlocks(variables.graph.target().multiprocessors * layout.shape.residency);
  auto take = [&] {
    thread.seal();
    advance(kept, "place");
    body();
  };
  const unsigned tile = variables.add("tile", variables.total(grid), Level::Serial);
  thread.loop(tile, thread.builtin("blockIdx.x"), thread.builtin("gridDim.x"), [&] {
    thread.seal();
    thread.bindDigits(grid, variables[tile]);
    if (!pairs)
      return take();
    thread.comment("Rows from both ends go together, so that a mask leaves each pair alike.");
    const unsigned end = variables.add("end", 2, Level::Serial);
    const AffineExpr pair = variables[grid.front()];
    thread.loop(end, [&] {
      thread.when(thread.holds(Bound{2 * pair + variables[end], blocks}), [&] {
        thread.bind(rowDigit, arith::SelectOp::create(
                                  thread.builder, thread.named(variables.names[rowDigit]),
                                  thread.holds(Bound{variables[end], variables.constant(1)}),
                                  thread.narrow(blocks - 1 - pair), thread.narrow(pair)));
        take();
      });
    });
  });
}

void ChainRing::forEachStep(Thread::Body body) {
  const Value hasBegun = startWalk();
  thread.loop(stepDigit, [&] {
    whenStepHasTerms(hasBegun, [&] {
      advance(streamed, "turn");
      body();
    });
  });
}

void ChainRing::fetch(Filter tiles) {
  for (auto [tile, ring, planes] : llvm::zip_equal(layout.tiles, rings, sources)) {
    if (!tiles(tile))
      continue;
    const Counter &counter = counterOf(tile);
    // A stage was emptied in the round before.
    thread.call("barrierWait",
                {barrierOf(empty, tile, counter.stage), thread.index(1 - counter.round)});
    // Floats land in the first two planes, each with half of a piece's line.
    const bool landsFloats = layout.shape.split != 0;
    const int64_t boxes = landsFloats ? 2 : chain.planes;
    Sides box = tile.box;
    box.all.front().box /= landsFloats ? 2 : 1;
    thread.when(thread.holds(Bound{thread.lane(), variables.constant(1)}), [&] {
      thread.call("barrierExpect", {barrierOf(full, tile, counter.stage),
                                    thread.integer(2 * boxes * tile.elements())});
    });
    const unsigned counted = variables.add("piece", tile.pieces, Level::Register);
    const AffineExpr along = variables.simplify(variables[counted]) * ChainLayout::kWidth;
    thread.loop(counted, [&] {
      for (int64_t plane = 0; plane < boxes; ++plane) {
        const Memory &memory = planes[landsFloats ? 0 : plane];
        const AffineExpr first = along + (landsFloats ? plane * box.all.front().box : 0);
        SmallVector<Value> arguments{
            thread.address(ring, {counter.stage, variables.constant(plane), along * tile.lines}),
            thread.argument(memory, false, kUnitBytes, mapOf(box, memory.type.getElementType())),
            barrierOf(full, tile, counter.stage), thread.integer(0)};
        for (auto [side, start] : llvm::enumerate(cornerOf(tile)))
          arguments.push_back(thread.narrow(side == 0 ? start + first : start));
        (landsFloats ? thread.call("fetchFloats", arguments)
                     : thread.call("fetchBox", arguments, {1, 0}))
            .setAligned(true);
      }
    });
  }
}

void ChainRing::split(Filter tiles) {
  for (auto [tile, ring] : llvm::zip_equal(layout.tiles, rings)) {
    if (layout.shape.split == 0 || !tiles(tile))
      continue;
    const Counter &counter = counterOf(tile);
    thread.call("barrierWait", {barrierOf(full, tile, counter.stage), thread.index(counter.round)});
    thread.call("splitLines", thread.slice(ring, {counter.stage, variables.constant(0)}),
                {tile.pieces * tile.lines, chain.planes, 32 * layout.spareWarps()});
    thread.call("barrierArrive", barrierOf(ready, tile, counter.stage));
  }
}

void ChainRing::fillStrips() {
  thread.seal();
  thread.call("barrierWait", {stripBarrierOf(empty), thread.index(1 - streamed.round)});
  const unsigned lane = thread.define("lane", variables.constant(32), thread.index(thread.lane()));
  const unsigned part =
      variables.add("part", ChainStrips::lengthFor(layout.shape.step) / 32, Level::Register);
  const AffineExpr place = variables.simplify(variables.count({lane, part}));
  Placement placement = variables.scheduled;
  placement[chain.stream] = firstPlace() + place;
  Evaluator evaluator(thread, inputs, placement);
  for (const Node *node : layout.strips.values)
    evaluator.prepare(*node, part);
  thread.loop(part, [&] {
    for (auto [node, strip] : llvm::zip_equal(layout.strips.values, strips))
      thread.store(evaluator.element({node}), strip, {streamed.stage, place});
  });
  thread.call("barrierArrive", stripBarrierOf(full));
}

void ChainRing::awaitStrips(Evaluator &evaluator) {
  if (strips.empty())
    return;
  thread.call("barrierWait", {stripBarrierOf(full), thread.index(streamed.round)});
  const AffineExpr place = variables.simplify(evaluator.placement[chain.stream] - firstPlace());
  for (auto [node, strip] : llvm::zip_equal(layout.strips.values, strips))
    evaluator.assume(*node, {{strip}, {streamed.stage, place}});
}

void ChainRing::releaseStrips() {
  if (!strips.empty())
    thread.call("barrierArrive", stripBarrierOf(empty));
}

void ChainRing::await(Filter tiles) {
  for (const Tile &tile : llvm::make_filter_range(layout.tiles, tiles))
    thread.call("barrierWait", {barrierOf(ready, tile, counterOf(tile).stage),
                                thread.index(counterOf(tile).round)});
}

void ChainRing::release(Filter tiles, int64_t back) {
  if (llvm::none_of(layout.tiles, tiles))
    return;
  thread.when(thread.holds(Bound{thread.lane(), variables.constant(1)}), [&] {
    for (const Tile &tile : llvm::make_filter_range(layout.tiles, tiles)) {
      const Counter &counter = counterOf(tile);
      AffineExpr stage = counter.stage;
      // Outside a step, only the counter knows where the ring stands.
      if (back > 0)
        stage = (variables[thread.define("next", variables.constant(2 * tile.stages),
                                         thread.load(counter.next))] +
                 (2 * tile.stages - back)) %
                tile.stages;
      thread.call("barrierArrive", barrierOf(empty, tile, stage));
    }
  });
}

Value ChainRing::describe(const Node &load, int64_t plane, AffineExpr depth) {
  const auto [number, isTransposed] = layout.operands.at(&load);
  const Tile &tile = layout.tiles[number];
  const auto warps = layout.schedule.at(Level::Warp);
  const AffineExpr group =
      variables.count(ArrayRef(warps).drop_front(tile.stays ? 1 : warps.size()));
  // In lines, and then in units within a line.
  AffineExpr units = (counterOf(tile).stage * chain.planes + plane) * tile.pieces * tile.lines;
  if (isTransposed)
    units = (units + group * tile.lines + depth * 16) * kLineUnits;
  else
    units = (units + depth.floorDiv(4) * tile.lines + group * 64) * kLineUnits + depth % 4 * 2;
  const Type wide = thread.builder.getIntegerType(64, false);
  return thread.advance(isTransposed
                            ? thread.apply("transposedDescriptor", rings[number], tile.lines, wide)
                            : thread.apply("swizzledDescriptor", rings[number], {}, wide),
                        units);
}

void ChainRing::takeTurn() {
  if (!turns)
    return;
  const AffineExpr group = variables[layout.schedule.at(Level::Warp).back()];
  const AffineExpr taken =
      variables[thread.define("taken", variables.constant(2), thread.load(turnsTaken))];
  // The first warpgroup waits for the last one's turn before, which a new barrier counts as over.
  const AffineExpr isFirst = 1 - (group + 2).floorDiv(3);
  thread.call("barrierWait", {thread.slice(turns, group), thread.index((taken + isFirst) % 2)});
  thread.store(thread.index(1 - taken), turnsTaken);
}

void ChainRing::giveTurn() {
  if (!turns)
    return;
  const AffineExpr group = variables[layout.schedule.at(Level::Warp).back()];
  thread.when(thread.holds(Bound{thread.lane(), variables.constant(1)}), [&] {
    thread.call("barrierArrive", thread.slice(turns, (group + 1) % layout.shape.warpgroups));
  });
}

} // namespace fusec::lowering
