#include "Lowering/TileRing.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

void packColumns(Thread &thread, const Memory &columns, const std::optional<Memory> &padded,
                 const std::optional<Memory> &cross) {
  Variables &variables = thread.variables;
  const fuse::TensorType type = padded ? padded->type : columns.type;
  const AffineExpr size = fuse::simplify(type.getNumElements());
  const int64_t unit = kUnitBytes / type.getElementBytes();
  const unsigned lane = variables.add("i", unit, Level::Register);
  const unsigned block =
      variables.add("run", fuse::simplify(size.ceilDiv(unit * thread.workers)), Level::Grid);
  thread.bindGrid(block);
  const Bound place{variables.count({lane, thread.number, block}), size};
  Access access{place};
  if (padded) {
    const AffineExpr number = variables.count({thread.number, block});
    const AffineExpr units = type.getShape().back().floorDiv(unit);
    const Node &product = *variables.graph.contraction();
    access = {{variables.simplify(number.floorDiv(units)), type.getShape().front()},
              {variables.simplify(number % units * unit + variables[lane]),
               variables.graph.axes[product.folded.front()].extent}};
  }
  const Held held = loadHeld(thread, columns, access, 0);
  auto element = [&] { return thread.load(held.parts.front(), held.subscripts); };
  if (padded)
    storeEach(thread, *padded, place.index, place, lane, element);
  if (cross)
    storeEach(thread, *cross, place.index, place, lane,
              [&] { return thread.apply("crossOfTruncated", element()); });
}

TileRing::TileRing(Thread &thread, const MatrixLayout &matrix, const PipeLayout &pipe,
                   TileSources sources)
    : thread(thread), variables(thread.variables), matrix(matrix), pipe(pipe),
      sources(std::move(sources)), element(fuse::typeOf(pipe.rows.load->value).getElementType()),
      planes(planesOf(wordFormOf(variables.graph))), width(variables.schedule.sizeOf(Level::Depth)),
      rowPitch(width * pitchOf(pipe.ragged) / kTileRowBytes) {
  const int64_t stages = variables.schedule.stages;
  // Swizzled tiles come first, since their pattern starts at a multiple of 1,024 bytes.
  columnTiles = thread.shared("column_tiles", {stages, planes, pipe.columns.rows * width}, element);
  rowTiles = thread.shared("row_tiles", {stages, pipe.rows.rows * rowPitch}, element);
}

AffineExpr TileRing::planeOf(const PipeLayout::Operand &operand) const {
  const bool exists = thread.isCertain({operand.plane, operand.shape[0]});
  return exists ? operand.plane : operand.plane % operand.shape[0];
}

void TileRing::copy(const PipeLayout::Operand &operand, const Memory &memory, Value tile,
                    int64_t threads, const Substitution &moved) const {
  const AffineExpr height = operand.shape[1];
  const bool isWhole = thread.isCertain({operand.row + operand.rows - 1, height});
  thread
      .call("copyTile",
            {tile, thread.argument(memory, false, memory.mayBeUnaligned() ? kUnitBytes : 0),
             thread.index(planeOf(operand) * height + operand.row),
             isWhole ? thread.integer(operand.rows) : thread.index(height - operand.row),
             thread.narrow(operand.depth.replace(moved))},
            {operand.rows, threads, cast<AffineConstantExpr>(operand.shape[2]).getValue()})
      .setAligned(memory.mayBeUnaligned());
}

SmallVector<unsigned> TileRing::partsOf(const PipeLayout::Operand &operand) const {
  return variables.select(setOf(operand.first), {Level::Register});
}

void TileRing::loadRows(Value words, AffineExpr stage, AffineExpr step) const {
  const PipeLayout::Operand &rows = pipe.rows;
  const Value raw =
      element.isF32() ? thread.array("raw", 4) : thread.slice(words, variables.constant(0));
  const Value start =
      thread.address(rowTiles, {stage, (rows.first + variables.count(matrix.w) * 16) * rowPitch});
  if (pipe.ragged) {
    const int64_t length = cast<AffineConstantExpr>(rows.shape[2]).getValue();
    const int64_t unit = width * kUnitBytes / kTileRowBytes;
    const AffineExpr shift = (planeOf(rows) * rows.shape[1] + rows.row) * (length % unit) % unit;
    thread.call("loadRaggedFragment", {raw, start, thread.index(step), thread.narrow(shift)},
                length);
  } else {
    thread.call("loadFragment", {raw, start, thread.index(step)});
  }
  if (!element.isF32())
    return;
  const unsigned word = variables.add("word", 4, Level::Register);
  thread.loop(word, [&] {
    auto convert = [&](int64_t plane, StringRef function) {
      thread.store(thread.apply(function, thread.load(raw, variables[word])), words,
                   {variables.constant(plane), variables[word]});
    };
    convert(0, planes > 1 ? "roundTf32" : "nearestTf32");
    if (planes > 1)
      convert(1, "crossHighLow");
  });
}

} // namespace fusec::lowering
