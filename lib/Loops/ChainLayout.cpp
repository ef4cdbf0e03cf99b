#include "Loops/ChainLayout.h"

using namespace mlir;

namespace fusec {

using fuse::Digit;
using fuse::Level;

/// The most lines of a box, and the registers that a step takes beside its arrays.
static constexpr int64_t kMaxLines = 256, kSpareRegisters = 24;

int64_t paddedExtent(const LoopGraph &graph, unsigned axis) {
  return llvm::divideCeilSigned(graph.usualExtent(axis), 16) * 16;
}

int64_t ChainLayout::consumerRegisters() const {
  constexpr int64_t kAlone[] = {248, 168, 128};
  if (!hasProducer)
    return shape.warpgroups * shape.residency < 3 ? 248 : 168;
  if (shape.warpgroups == 1)
    return kAlone[shape.residency - 1];
  return shape.warpgroups == 2 ? fusec::consumerRegisters(1) : 160;
}

std::optional<int64_t> ChainLayout::producerRegisters() const {
  if ((shape.warpgroups == 1 && shape.split == 0) || !hasProducer)
    return std::nullopt;
  return shape.warpgroups < 3 ? kProducerRegisters : 32;
}

int64_t ChainLayout::spareWarps() const {
  if (!producerRegisters())
    return 0;
  // A lone consumer leaves registers for one more warpgroup.
  return kSpareWarps + (shape.warpgroups == 1 ? kWarpgroup / 32 : 0);
}

/// Of the results of a block. Slabs end where the pieces of a tile do.
static int64_t columnsOf(const LoopGraph &graph, const Chain &chain, const ChainShape &shape) {
  if (!chain.column)
    return shape.step;
  const int64_t unit = shape.slabs > 1 ? ChainLayout::kWidth : 8;
  return llvm::divideCeilSigned(graph.usualExtent(*chain.column), unit * shape.slabs) * unit;
}

static fuse::Schedule scheduleOf(const LoopGraph &graph, const Chain &chain,
                                 const ChainShape &shape) {
  // The lanes of a row lie along the results' columns or, if there are none, along the stream.
  const unsigned across = chain.column.value_or(chain.stream);
  const int64_t columns = columnsOf(graph, chain, shape);
  fuse::Schedule schedule{.loop = fuse::MainLoop::Chained,
                          .residency = shape.residency,
                          .columns = columns,
                          .stages = shape.stages,
                          .split = shape.split,
                          .boxes = shape.boxes,
                          .turns = shape.turns};
  auto add = [&](Level level, unsigned axis, int64_t size, int64_t weight) {
    if (size != 1)
      schedule.digits.push_back({level, axis, size, weight});
  };
  add(Level::Register, across, 2, 1);
  add(Level::Register, chain.row, 2, 8);
  add(Level::Register, across, columns / 8, 8);
  if (chain.column)
    add(Level::Depth, chain.stream, shape.step, 1);
  add(Level::Lane, across, 4, 2);
  add(Level::Lane, chain.row, 8, 1);
  add(Level::Warp, chain.row, 4, 16);
  add(Level::Warp, chain.row, shape.warpgroups, 64);
  add(Level::Serial, chain.stream, Digit::kRest, shape.step);
  for (const Chain::Inner &inner : chain.inner)
    add(Level::Serial, inner.depth, Digit::kRest, 1);
  add(Level::Grid, chain.row, Digit::kRest, 64 * shape.warpgroups);
  add(Level::Grid, across, shape.slabs, columns);
  // Blocks that walk the same stream run together, and find it in L2.
  const IndexSet streamed = chain.inner.front().columns->axes;
  for (bool isStreamed : {false, true})
    for (unsigned axis = graph.axes.size(); axis-- > 0;)
      if (graph.storeAxes.test(axis) && axis != chain.row && axis != across &&
          streamed.test(axis) == isStreamed)
        add(Level::Grid, axis, Digit::kRest, 1);
  return schedule;
}

namespace {

/// One of a tile's two axes, and how much of it the tile has.
struct Span {
  unsigned axis;
  int64_t length;
};

/// Adds the tile of `load` that spans `depth` and `other`, unless it is there, and returns it.
ChainLayout::Tile &addTile(ChainLayout &layout, const LoopGraph &graph, const Chain &chain,
                           const Node &load, Span depth, Span other) {
  Sides box(graph, load.bounds);
  const bool isTransposed = box.adjacentAxis() != depth.axis;
  const auto [along, across] = isTransposed ? std::pair(other, depth) : std::pair(depth, other);
  Side *second = llvm::find_if(
      box.all, [&](const Side &side) { return side.index.isFunctionOfDim(across.axis); });
  std::rotate(box.all.begin() + 1, second, second + 1);
  for (auto [side, span] : llvm::zip(box.all, std::array{along, across})) {
    side.box = &side == box.all.begin() ? ChainLayout::kWidth : span.length;
    if (span.axis != chain.row && span.axis != chain.stream &&
        (span.axis != chain.column || layout.shape.slabs == 1))
      side.index = getAffineConstantExpr(0, graph.context());
  }
  auto *tile = llvm::find_if(layout.tiles, [&](const ChainLayout::Tile &known) {
    return known.load->value == load.value && known.box.offset == box.offset &&
           std::ranges::equal(known.box.all, box.all, [](const Side &a, const Side &b) {
             return a.index == b.index && a.size == b.size && a.stride == b.stride &&
                    a.box == b.box;
           });
  });
  if (tile == layout.tiles.end())
    tile = &layout.tiles.emplace_back(
        ChainLayout::Tile{&load, box, llvm::divideCeilSigned(along.length, ChainLayout::kWidth),
                          across.length, along.length});
  layout.operands[&load] = {static_cast<size_t>(tile - layout.tiles.begin()), isTransposed};
  return *tile;
}

void addTiles(ChainLayout &layout, const LoopGraph &graph, const Chain &chain) {
  const Span rows{chain.row, layout.rows()}, step{chain.stream, layout.shape.step};
  for (const Chain::Inner &inner : chain.inner) {
    const Span depth{inner.depth, paddedExtent(graph, inner.depth)};
    addTile(layout, graph, chain, *inner.rows, depth, rows).stays = true;
    addTile(layout, graph, chain, *inner.columns, depth, step).feedsInner = true;
  }
  const Span columns{chain.column.value_or(0),
                     llvm::divideCeilSigned(layout.schedule.columns, 16) * 16};
  for (const Chain::Outer &outer : chain.products())
    addTile(layout, graph, chain, *outer.values, step, columns).feedsOuter = true;
}

bool fitSharedMemory(ChainLayout &layout, const LoopGraph &graph, const Chain &chain) {
  const ChainShape &shape = layout.shape;
  auto bytesWith = [&](int64_t keptStages) {
    int64_t bytes = (4 + shape.split) * kSharedAlignment +
                    8 * (2 + shape.split) * layout.rings() * shape.stages +
                    shape.stages * ChainStrips::lengthFor(shape.step) * layout.strips.bytes();
    for (ChainLayout::Tile &tile : layout.tiles) {
      tile.stages = tile.stays ? keptStages : shape.stages;
      bytes += tile.stages * chain.planes * tile.elements() * 2;
    }
    return bytes;
  };
  const int64_t all = graph.target().sharedBytesOfEach(shape.residency);
  const int64_t boxes = shape.boxes * 4 * shape.warpgroups * BoxStore::kBytes;
  // With a second place, the next tile's rows come while this one's are in use.
  layout.bytes = bytesWith(layout.hasProducer && bytesWith(2) + boxes <= all ? 2 : 1);
  layout.room = all - layout.bytes;
  return layout.room >= boxes && llvm::all_of(layout.tiles, [](const ChainLayout::Tile &tile) {
           return tile.lines <= kMaxLines;
         });
}

bool isAbove(const Node &node, StringRef function) {
  bool found = false;
  LoopGraph::walk(node, [&](const Node &below) { found |= functionOf(below) == function; });
  return found;
}

/// A mask's branch takes a copy of a whole step. That replaces a product's results unless a later
/// step needs a value from before it, as the derivative of a cap on the scores does.
int64_t countKeptBesideMask(const Chain &chain) {
  auto isWhole = [&](const Node *node) { return node->axes == chain.inner.front().product->axes; };
  DenseMap<const Node *, int> users;
  for (const Node *node : chain.inside)
    for (Ref operand : node->operands)
      ++users[operand.node];
  return llvm::any_of(chain.inside, [&](const Node *node) {
    if (functionOf(*node) != "where" || !isWhole(node))
      return false;
    bool isKept = false;
    LoopGraph::walk(*node, [&](const Node &below) {
      isKept |=
          &below != node && isWhole(&below) && users.lookup(&below) > 1 && !isAbove(below, "where");
    });
    return isKept;
  });
}

bool fitRegisters(ChainLayout &layout, const Chain &chain) {
  const int64_t step = layout.shape.step;
  const auto products = static_cast<int64_t>(llvm::range_size(chain.products()));
  const int64_t sums = products * layout.schedule.columns / 2;
  const int64_t scores = (std::ssize(chain.inner) + countKeptBesideMask(chain)) * step / 2;
  const int64_t words = products * chain.planes * step / 4;
  int64_t loaded = 0;
  for (const Node *node : chain.inside)
    if ((node->kind == Node::Kind::Load || node->kind == Node::Kind::Gather) &&
        node->axes.test(chain.stream) && !layout.strips.covered.contains(node))
      loaded += node->axes.test(chain.row) ? step / 2 : step / 4;
  const bool hasPositions =
      llvm::any_of(chain.inside, [](const Node *node) { return node->kind == Node::Kind::Iota; });
  const int64_t spare = kSpareRegisters + (chain.top ? 8 : 0) +
                        2 * std::ssize(layout.strips.values) +
                        (hasPositions && chain.top ? 12 : 0) +
                        (!layout.hasProducer            ? 24
                         : layout.shape.warpgroups == 2 ? 0
                                                        : 8);
  const int64_t most = layout.consumerRegisters();
  // The words take the place of what they are made from. In parts, they are summed apart.
  const int64_t least =
      spare + sums + (chain.planes > 1 ? std::max(scores + words, words + sums) + 16 : scores);
  layout.loadsEarly = least + loaded <= most;
  layout.registers = least + (layout.loadsEarly ? loaded : loaded / 4);
  layout.overlaps =
      layout.hasProducer && chain.planes == 1 && products > 0 && layout.registers + words <= most;
  layout.registers += layout.overlaps ? words : 0;
  // The assembler holds one instruction to the registers that a block starts with.
  return layout.registers <= most &&
         (layout.shape.warpgroups < 3 || std::max(step, layout.schedule.columns) <= 192);
}

} // namespace

llvm::Expected<ChainLayout> ChainLayout::of(const LoopGraph &graph, const Chain &chain,
                                            const ChainShape &shape) {
  auto within = [](int64_t value, int64_t low, int64_t high) {
    return value >= low && value <= high;
  };
  const bool hasProducer = graph.target().hasCopyEngine;
  if (!within(shape.warpgroups, 1, 3) ||
      !within(shape.residency, 1, shape.warpgroups > 1 || shape.split != 0 ? 1 : 3) ||
      !within(shape.step, 16, 256) || shape.step % 16 != 0 ||
      !within(shape.stages, 2, hasProducer ? 8 : 2) || !within(shape.boxes, 0, 1) ||
      !within(shape.split, 0, hasProducer && chain.planes > 1 && shape.warpgroups < 3 ? 1 : 0) ||
      !within(shape.slabs, 1,
              chain.column && graph.usualExtent(*chain.column) > 2 * kWidth ? 2 : 1) ||
      !within(shape.turns, 0, hasProducer && shape.warpgroups > 1 ? 1 : 0))
    return llvm::createStringError("a setting is out of range");
  ChainLayout layout{shape, scheduleOf(graph, chain, shape), hasProducer};
  addTiles(layout, graph, chain);
  if (shape.split != 0 && llvm::any_of(layout.tiles, [](const Tile &tile) {
        return !fuse::typeOf(tile.load->value).getElementType().isF32();
      }))
    return llvm::createStringError("only floats are split as they land");
  if (layout.producerRegisters())
    layout.strips = ChainStrips(graph, chain);
  if (!fitSharedMemory(layout, graph, chain))
    return llvm::createStringError("it takes more shared memory than a block has");
  if (!fitRegisters(layout, chain))
    return llvm::createStringError("it takes more registers than a thread has");
  if (shape.boxes != 0) {
    const Variables variables(graph, layout.schedule);
    llvm::Expected<BoxStore> boxes =
        BoxStore::of(variables, MatrixLayout::ofChain(variables), layout.room);
    if (!boxes)
      return boxes.takeError();
    layout.boxes = std::move(*boxes);
  }
  return layout;
}

llvm::Expected<ChainLayout> ChainLayout::of(const LoopGraph &graph, const Chain &chain,
                                            const fuse::Schedule &schedule) {
  ChainShape shape{schedule.threads() / kWarpgroup,
                   0,
                   schedule.stages,
                   schedule.residency,
                   schedule.boxes,
                   schedule.turns,
                   schedule.split};
  for (const Digit &digit : schedule.digits)
    if (digit.axis == chain.stream && digit.level == Level::Serial)
      shape.step = digit.weight;
    else if (digit.axis == chain.column && digit.level == Level::Grid)
      shape.slabs = digit.size;
  llvm::Expected<ChainLayout> layout = of(graph, chain, shape);
  if (layout && layout->schedule != schedule)
    return llvm::createStringError("its digits are not those of a chain");
  return layout;
}

} // namespace fusec
