#include "Loops/PipeLayout.h"

#include "Loops/Target.h"

#include <numeric>

using namespace mlir;

namespace fusec {

using fuse::Level;
using fuse::LinearForm;

/// The copy engine's largest box.
static constexpr int64_t kMaxRows = 256;

RowFeed::RowFeed(int64_t alignment, int64_t pack, bool hasCopyEngine)
    : padsColumns(pack > 0 || alignment < kUnitBytes), padsRows(pack > 1) {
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

bool hasPlainOperands(const LoopGraph &graph) {
  return llvm::all_of(graph.contraction()->operands, [&](Ref operand) {
    return isPlainMatrix(graph, *operand.node) &&
           (narrowTypeOf(graph) || fuse::typeOf(operand.node->value).getElementType().isF32());
  });
}

int64_t rowAlignmentOf(const LoopGraph &graph) {
  const Node &product = *graph.contraction();
  const int64_t bytes = fuse::typeOf(product.operands.front().node->value).getElementBytes();
  return std::gcd(graph.usualExtent(product.folded.front()) * bytes, kTileRowBytes);
}

/// The tile of `load` that a block needs, if the instruction's `digits` count through its rows.
static std::optional<PipeLayout::Operand> tileOf(const Variables &variables, const Node &load,
                                                 ArrayRef<unsigned> digits,
                                                 ArrayRef<unsigned> word) {
  MLIRContext *context = variables.graph.context();
  Access access = variables.place(load.bounds, variables.scheduled);
  Bound depth = access.pop_back_val(), row = access.pop_back_val();
  AffineExpr planes = variables.constant(1);
  for (const Bound &bound : access)
    planes = planes * bound.size;
  PipeLayout::Operand tile{.load = &load,
                           .shape = {fuse::simplify(planes), row.size, depth.size},
                           .plane = variables.simplify(positionOf(access, context)),
                           .depth = variables.simplify(depth.index - variables.count(word)),
                           .rows = variables.fixedTotal(digits),
                           .first = variables.constant(0),
                           .inner = variables.count(digits)};
  auto inBlock = [&](AffineExpr expr) {
    return variables.select(setOf(expr), {Level::Register, Level::Depth, Level::Lane, Level::Warp});
  };
  AffineExpr rest = variables.simplify(row.index - tile.inner);
  LinearForm form = LinearForm::of(rest);
  SmallVector<unsigned> others = inBlock(rest);
  llvm::sort(others, [&](unsigned a, unsigned b) {
    return form.weightOf(variables[a]) < form.weightOf(variables[b]);
  });
  for (unsigned digit : others) {
    if (llvm::is_contained(digits, digit))
      return std::nullopt;
    tile.first = tile.first + variables[digit] * tile.rows;
    tile.rows *= variables.sizeOf(digit);
  }
  if (llvm::any_of(tile.shape,
                   [](AffineExpr size) { return fuse::asConstant(size) > kMaxCopiedExtent; }) ||
      fuse::asConstant(tile.shape[0] * tile.shape[1]) > kMaxCopiedExtent)
    return std::nullopt;
  tile.row = variables.simplify(rest - tile.first);
  if (!inBlock(tile.row).empty() || !inBlock(tile.plane).empty() || !inBlock(tile.depth).empty() ||
      tile.rows > kMaxRows)
    return std::nullopt;
  return tile;
}

llvm::Expected<PipeLayout> PipeLayout::of(const Variables &variables, const MatrixLayout &matrix) {
  const fuse::Schedule &schedule = variables.schedule;
  if (!hasPlainOperands(variables.graph) ||
      schedule.sizeOf(Level::Depth) * fuse::typeOf(matrix.rows.node->value).getElementBytes() !=
          kTileRowBytes ||
      schedule.stages < 2 || schedule.threads() > 2 * kWarpgroup)
    return llvm::createStringError("the piped loop cannot feed this product");
  const bool warpgroups = Target::of(variables.graph.program().getArch()).warpgroups;
  const RowFeed feed(rowAlignmentOf(variables.graph), schedule.pack, warpgroups);
  if (!warpgroups && (schedule.cluster > 1 || schedule.split != 0 || schedule.columns % 16 != 0))
    return llvm::createStringError("mma.sync takes 16 columns at a time, from no other warp");
  if (schedule.split != 0 && (feed.isRagged() || wordFormOf(variables.graph) != WordForm::Split))
    return llvm::createStringError("the columns cannot be split as they land");
  // Ragged rows are read one by one, so an instruction can take them in any order.
  SmallVector<unsigned> rowDigits = matrix.rowDigits();
  if (feed.isRagged()) {
    const LinearForm form = LinearForm::of(variables.place(
        positionOf(matrix.rows.node->bounds, variables.graph.context()), variables.scheduled));
    std::ranges::stable_sort(rowDigits, {},
                             [&](unsigned digit) { return form.weightOf(variables[digit]); });
  }
  std::optional<Operand> rows = tileOf(variables, *matrix.rows.node, rowDigits, matrix.word);
  std::optional<Operand> columns =
      tileOf(variables, *matrix.columns.node, matrix.columnDigits(), matrix.word);
  if (!rows || !columns)
    return llvm::createStringError("a tile is no run of adjacent rows");
  for (const fuse::Digit &digit : schedule.digits)
    if (matrix.product->axes.test(digit.axis) &&
        (digit.level == Level::Pass || digit.level == Level::Serial))
      return llvm::createStringError("a piped block has one tile of results at a time");
  if (schedule.cluster > 1) {
    SmallVector<unsigned> grid = schedule.at(Level::Grid);
    if (grid.empty() || schedule.digits[grid.front()].size != schedule.cluster ||
        matrix.columns.node->axes.test(schedule.digits[grid.front()].axis) ||
        rows->plane.isFunctionOfDim(grid.front()) || columns->rows % (8 * schedule.cluster) != 0)
      return llvm::createStringError("the blocks of a cluster do not share their columns");
  }
  const int64_t width = schedule.sizeOf(Level::Depth);
  for (auto [tile, pads] : {std::pair(&*rows, feed.padsRows), {&*columns, feed.padsColumns}})
    if (pads)
      tile->shape[2] = tile->shape[2].ceilDiv(width) * width;
  return PipeLayout{*rows, *columns, feed};
}

} // namespace fusec
