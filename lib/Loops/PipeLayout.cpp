#include "Loops/PipeLayout.h"

#include <numeric>

using namespace mlir;

namespace fusec {

using fuse::Level;

/// The most rows of a tile, and the most boxes that one warp starts in the time of a stage.
static constexpr int64_t kMaxRows = 256, kMaxPieces = 8;
/// The swizzle repeats after this many lines.
static constexpr int64_t kSwizzledLines = 8;

RowFeed::RowFeed(int64_t alignment, Presplit columns, const fuse::Schedule &schedule,
                 bool hasCopyEngine)
    : padsColumns(schedule.pack > 0 || alignment < kUnitBytes ||
                  (schedule.split == 0 && columns == Presplit::Padded)),
      padsRows(schedule.pack > 1) {
  constexpr int64_t kMaxClasses = 8;
  if (padsRows || alignment >= kUnitBytes)
    return;
  slack = hasCopyEngine ? std::min(kSectorBytes, kMaxClasses * alignment) : kUnitBytes;
  classes = hasCopyEngine ? slack / alignment : 1;
}

bool isPlainMatrix(const LoopGraph &graph, const Node &operand) {
  const Node &product = *graph.contraction();
  if (product.folded.size() != 1 || !product.bounds.empty() || operand.kind != Node::Kind::Load ||
      operand.fill != 0 || operand.bounds.size() < 2)
    return false;
  const unsigned depth = product.folded.front();
  ArrayRef<Bound> bounds = operand.bounds;
  SmallVector<AffineExpr> extents = graph.extents();
  std::optional<int64_t> width = fuse::asConstant(bounds.back().size);
  return bounds.back() == Bound{getAffineDimExpr(depth, graph.context()), extents[depth]} &&
         width > 0 && width <= kMaxCopiedExtent &&
         llvm::all_of(bounds.drop_back(), [&](const Bound &bound) {
           return !bound.index.isFunctionOfDim(depth) && bound.size != 0 &&
                  fuse::isWithin(bound.index, bound.size, extents);
         });
}

static int64_t elementBytesOf(const Node &load) {
  return fuse::typeOf(load.value).getElementBytes();
}

/// Whether `operand` lies in memory as the product multiplies it.
static bool isCopied(const LoopGraph &graph, const Node &operand) {
  if (operand.kind != Node::Kind::Load || operand.fill != 0)
    return false;
  const Type type = fuse::typeOf(operand.value).getElementType();
  return narrowTypeOf(graph) ? type == narrowTypeOf(graph) : type.isF32();
}

bool hasPlainOperands(const LoopGraph &graph) {
  return llvm::all_of(graph.contraction()->operands, [&](Ref operand) {
    return isPlainMatrix(graph, *operand.node) && isCopied(graph, *operand.node);
  });
}

/// How far the first of `sides` is shifted against its axis.
static AffineExpr shiftOf(const LoopGraph &graph, const Sides &sides, unsigned axis) {
  return fuse::simplify(sides.all.front().index - getAffineDimExpr(axis, graph.context()),
                        graph.extents());
}

Presplit presplitOf(const LoopGraph &graph, const Node &operand) {
  if (!isSplit(wordFormOf(graph)))
    return Presplit::AsItLies;
  const Sides sides(graph, operand.bounds);
  const std::optional<unsigned> axis = sides.adjacentAxis();
  if (axis && sides.alignment(4) >= 4 * kSplitGroup &&
      sides.all.front().size.getLargestKnownDivisor() % kSplitGroup == 0 &&
      shiftOf(graph, sides, *axis).getLargestKnownDivisor() % kSplitGroup == 0)
    return Presplit::AsItLies;
  const auto [index, size] = operand.bounds.back();
  const auto last = dyn_cast<AffineDimExpr>(index);
  return last && isa<AffineConstantExpr>(size) && size == graph.axes[last.getPosition()].extent
             ? Presplit::Padded
             : Presplit::Impossible;
}

std::optional<Major> majorOf(const LoopGraph &graph, const Node &operand, bool isRows) {
  if (hasPlainOperands(graph))
    return Major::Depth;
  if (!isCopied(graph, operand) || !graph.target().hasCopyEngine)
    return std::nullopt;
  const Sides sides(graph, operand.bounds);
  const std::optional<unsigned> axis = sides.adjacentAxis();
  if (!axis || sides.alignment(elementBytesOf(operand)) < kUnitBytes)
    return std::nullopt;
  // A box starts at a whole unit, so nothing may shift the axis by less.
  const AffineExpr shift = shiftOf(graph, sides, *axis);
  if (shift.isFunctionOfDim(*axis) ||
      shift.getLargestKnownDivisor() * elementBytesOf(operand) % kUnitBytes != 0)
    return std::nullopt;
  const Node &product = *graph.contraction();
  if (llvm::is_contained(product.folded, *axis))
    return Major::Depth;
  const bool isShared =
      llvm::all_of(product.operands, [&](Ref ref) { return ref.node->axes.test(*axis); });
  if (isShared || (!isRows && !(narrowTypeOf(graph) && graph.target().instruction.readsAcross)))
    return std::nullopt;
  return Major::Across;
}

int64_t rowAlignmentOf(const LoopGraph &graph) {
  int64_t alignment = kTileRowBytes;
  for (Ref operand : graph.contraction()->operands) {
    const Node &load = *operand.node;
    const int64_t bytes = elementBytesOf(load);
    alignment = std::gcd(alignment, hasPlainOperands(graph)
                                        ? graph.program().getUsual(load.bounds.back().size) * bytes
                                        : Sides(graph, load.bounds).alignment(bytes));
  }
  return alignment;
}

namespace {

class PipeBuilder {
public:
  PipeBuilder(const Variables &variables, const MatrixLayout &matrix)
      : variables(variables), graph(variables.graph), schedule(variables.schedule), matrix(matrix),
        hasCopyEngine(graph.target().hasCopyEngine), isPlain(hasPlainOperands(graph)),
        width(schedule.sizeOf(Level::Depth)) {}

  llvm::Expected<PipeLayout> run() {
    const std::optional<Major> rows = majorOf(graph, *matrix.rows.node, true);
    const std::optional<Major> columns = majorOf(graph, *matrix.columns.node, false);
    if (!rows || !columns || width * elementBytesOf(*matrix.rows.node) != kTileRowBytes)
      return llvm::createStringError("the piped loop cannot feed this product");
    const Presplit presplit = presplitOf(graph, *matrix.columns.node);
    if (presplit == Presplit::Impossible && schedule.split == 0)
      return llvm::createStringError("these columns can only be split as they land");
    PipeLayout pipe{{matrix.rows.node, *rows},
                    {matrix.columns.node, *columns},
                    RowFeed(rowAlignmentOf(graph), presplit, schedule, hasCopyEngine)};
    if (llvm::Error flaw = checkSettings(pipe.feed))
      return flaw;
    // Rows that are read one by one can lie in any order.
    const bool isRagged = pipe.feed.isRagged();
    order(pipe.rows, matrix.rowDigits(),
          isRagged || (*rows == Major::Across && !narrowTypeOf(graph)));
    order(pipe.columns, matrix.columnDigits(), false);
    if (!place(pipe.rows, pipe.feed.padsRows, hasCopyEngine && !isRagged, 1) ||
        !place(pipe.columns, pipe.feed.padsColumns, hasCopyEngine, schedule.cluster))
      return llvm::createStringError("a tile is no box of its tensor");
    if (llvm::Error flaw = findLive(pipe))
      return flaw;
    pipe.bytes =
        schedule.stages * (pipe.rows.rows * pipe.feed.pitch() +
                           columnPlanesOf(wordFormOf(graph)) * pipe.columns.rows * kTileRowBytes) +
        (2 + schedule.split) * kSharedAlignment;
    return pipe;
  }

private:
  llvm::Error checkSettings(const RowFeed &feed) const {
    if (schedule.stages < 2 || schedule.threads() * schedule.residency > 2 * kWarpgroup ||
        (schedule.pack != 0 && !isPlain))
      return llvm::createStringError("the piped loop cannot feed this product");
    if (!hasCopyEngine && (schedule.cluster > 1 || schedule.split != 0 || schedule.residency > 1))
      return llvm::createStringError("without the copy engine, no other warp feeds the ring");
    if (const MatrixInstruction used = graph.target().instruction;
        schedule.columns % used.pipedColumns != 0)
      return llvm::createStringError("%s takes %d columns at a time", used.name.data(),
                                     static_cast<int>(used.pipedColumns));
    // The assembler holds one instruction to the registers that a block starts with, 128 for two.
    if (hasCopyEngine && schedule.residency > 1 && schedule.columns > 192)
      return llvm::createStringError("two blocks have no registers for so wide an instruction");
    if (schedule.split != 0 && (feed.isRagged() || !isSplit(wordFormOf(graph))))
      return llvm::createStringError("the columns cannot be split as they land");
    for (const fuse::Digit &digit : schedule.digits)
      if (matrix.product->axes.test(digit.axis) &&
          (digit.level == Level::Pass || digit.level == Level::Serial))
        return llvm::createStringError("a piped block has one tile of results at a time");
    const SmallVector<unsigned> grid = schedule.at(Level::Grid);
    if (schedule.cluster > 1 &&
        (grid.empty() || schedule.digits[grid.front()].size != schedule.cluster ||
         matrix.columns.node->axes.test(schedule.digits[grid.front()].axis)))
      return llvm::createStringError("the blocks of a cluster do not share their columns");
    return llvm::Error::success();
  }

  SmallVector<unsigned> inBlock(const IndexSet &digits) const {
    return variables.select(digits, {Level::Register, Level::Depth, Level::Lane, Level::Warp});
  }

  /// Numbers the tile's rows: by the instruction's `digits`, and then as they lie in memory.
  void order(PipeLayout::Operand &tile, ArrayRef<unsigned> digits, bool asInMemory) const {
    const AffineExpr position =
        variables.place(positionOf(tile.load->bounds, graph.context()), variables.scheduled);
    SmallVector<int64_t> usual;
    for (fuse::OpenDimAttr dim : graph.program().getSignature().getDims())
      usual.push_back(std::max<int64_t>(dim.getUsual(), 2));
    auto distance = [&](unsigned digit) {
      SmallVector<int64_t> point(variables.extents.size());
      point[digit] = 1;
      return fuse::evaluate(position, point, usual);
    };
    tile.digits.assign(digits);
    llvm::append_range(tile.digits, inBlock(variables.digitsOf(tile.load->axes) - setOf(digits) -
                                            setOf(matrix.word)));
    std::ranges::stable_sort(llvm::drop_begin(tile.digits, asInMemory ? 0 : digits.size()), {},
                             distance);
    tile.first = tile.inner = variables.constant(0);
    tile.rows = 1;
    for (unsigned digit : tile.digits) {
      AffineExpr &part = llvm::is_contained(digits, digit) ? tile.inner : tile.first;
      part = part + variables[digit] * tile.rows;
      tile.rows *= variables.sizeOf(digit);
    }
  }

  /// Fails unless the tile is a run of adjacent rows.
  bool findMatrix(PipeLayout::Operand &tile, AffineExpr pitch) const {
    Access access = variables.place(tile.load->bounds, variables.scheduled);
    const Bound depth = access.pop_back_val(), row = access.pop_back_val();
    AffineExpr planes = variables.constant(1);
    for (const Bound &bound : access)
      planes = planes * bound.size;
    const PipeLayout::Matrix &found =
        tile.matrix = {.planes = fuse::simplify(planes),
                       .height = row.size,
                       .width = pitch ? pitch : depth.size,
                       .plane = variables.simplify(positionOf(access, graph.context())),
                       .row = variables.simplify(row.index - tile.first - tile.inner),
                       .depth = variables.simplify(depth.index - variables.count(matrix.word))};
    return !(fuse::asConstant(found.planes * found.height) > kMaxCopiedExtent) &&
           inBlock(setOf({found.plane, found.row, found.depth})).empty();
  }

  /// Finds the largest pieces that are boxes, of which each of `blocks` can fetch as many.
  bool findBox(PipeLayout::Operand &tile, AffineExpr pitch, int64_t blocks) const {
    Sides sides(graph, tile.load->bounds, pitch);
    if (pitch)
      sides.all.front().size = pitch;
    const Run depth{matrix.word, width};
    for (int64_t pieces = 1; pieces <= kMaxPieces && !tile.box; ++pieces) {
      tile.pieceRows = tile.rows / pieces;
      if (tile.rows % (pieces * kSwizzledLines) != 0 || pieces % blocks != 0)
        continue;
      const Run rows{tile.digits, tile.pieceRows};
      if (tile.major == Major::Depth)
        tile.box = boxOf(variables, sides, {depth, rows});
      else if (tile.pieceRows == width)
        tile.box = boxOf(variables, sides, {rows, depth});
    }
    if (!tile.box)
      return false;
    const Substitution corner = variables.spell(matrix.word, variables.constant(0));
    for (Side &side : tile.box->all)
      side.index = variables.simplify(side.index.replace(corner));
    // An instruction that reads across starts at a piece.
    return tile.major == Major::Depth || !narrowTypeOf(graph) ||
           tile.first.getLargestKnownDivisor() % width == 0;
  }

  bool place(PipeLayout::Operand &tile, bool pads, bool hasBox, int64_t blocks) const {
    const AffineExpr pitch = pads ? tile.load->bounds.back().size.ceilDiv(width) * width : nullptr;
    const bool isMatrix = isPlain && findMatrix(tile, pitch);
    return tile.rows <= kMaxRows && (hasBox ? findBox(tile, pitch, blocks) : isMatrix);
  }

  llvm::Error findLive(PipeLayout &pipe) const {
    pipe.live = variables.place(matrix.product->bounds, variables.scheduled);
    const Sides sides[] = {{graph, pipe.rows.load->bounds}, {graph, pipe.columns.load->bounds}};
    // A hole needs zeros in both operands, since zero times infinity is NaN.
    for (unsigned axis : matrix.product->folded) {
      if (llvm::all_of(sides, [&](const Sides &some) { return some.endsWith(graph, axis); }))
        continue;
      const SmallVector<unsigned> inside = inBlock(variables.digitsOf(setOf(axis)));
      const int64_t run = variables.fixedTotal(inside);
      for (Bound hole : variables.holes(setOf(axis), variables.scheduled)) {
        if (hole.size.getLargestKnownDivisor() % run == 0)
          hole.index = hole.index.replace(variables.spell(inside, variables.constant(0)));
        pipe.live.push_back(hole);
      }
    }
    // An empty tensor has no map, though a window may lie in its padding.
    for (const Sides &some : sides)
      for (const Side &side : some.all)
        if (!isa<AffineDimExpr>(side.index) && !fuse::asConstant(side.size))
          pipe.live.push_back({variables.constant(0), side.size});
    const SmallVector<unsigned> grid = schedule.at(Level::Grid);
    for (const Bound &bound : pipe.live)
      if (!inBlock(setOf(bound.index)).empty() ||
          (schedule.cluster > 1 && bound.index.isFunctionOfDim(grid.front())))
        return llvm::createStringError("only some of a stage's terms exist");
    if (!matrix.steps.empty())
      return llvm::createStringError("a stage has more depth than a line");
    return llvm::Error::success();
  }

  const Variables &variables;
  const LoopGraph &graph;
  const fuse::Schedule &schedule;
  const MatrixLayout &matrix;
  const bool hasCopyEngine, isPlain;
  /// The elements of a line.
  const int64_t width;
};

} // namespace

llvm::Expected<PipeLayout> PipeLayout::of(const Variables &variables, const MatrixLayout &matrix) {
  return PipeBuilder(variables, matrix).run();
}

} // namespace fusec
