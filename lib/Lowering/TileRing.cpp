#include "Lowering/TileRing.h"

#include "Loops/Target.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

/// The quarters of a line, each of which one matrix instruction reads.
static constexpr int64_t kQuarters = kTileRowBytes / kUnitBytes / 2;

/// Stores the parts of a thread's eight floats, which are half of a group.
static void storeParts(Thread &thread, const Held &held, unsigned lane, AffineExpr number,
                       AffineExpr size, ArrayRef<Memory> planes) {
  Variables &variables = thread.variables;
  const Value values = thread.array("values", {2, 4}), parts = thread.array("parts", {3, 4});
  thread.loop(lane, [&] {
    thread.store(thread.load(held.parts.front(), held.subscripts), values,
                 {variables[lane].floorDiv(4), variables[lane] % 4});
  });
  thread.call("splitSlot", {parts, values});
  const unsigned word = variables.add("word", 4, Level::Register);
  for (int64_t part = 0; part < 3; ++part) {
    const Bound place{variables.simplify(number.floorDiv(2) * kSplitGroup + part % 2 * 8 +
                                         number % 2 * 4 + variables[word]),
                      size};
    storeEach(thread, planes[part / 2], place.index, place, word,
              [&] { return thread.load(parts, {variables.constant(part), variables[word]}); });
  }
}

void packOperand(Thread &thread, const Memory &operand, AffineExpr length,
                 ArrayRef<Memory> planes) {
  Variables &variables = thread.variables;
  const fuse::TensorType type = planes.front().type;
  const AffineExpr size = fuse::simplify(type.getNumElements());
  const int64_t unit = std::ssize(planes) * kUnitBytes / type.getElementBytes();
  const unsigned lane = variables.add("i", unit, Level::Register);
  const unsigned block =
      variables.add("run", fuse::simplify(size.ceilDiv(unit * thread.workers)), Level::Grid);
  thread.bindGrid(block);
  const Bound place{variables.count({lane, thread.number, block}), size};
  const AffineExpr number = variables.count({thread.number, block});
  Access access{place};
  if (size != fuse::simplify(operand.type.getNumElements())) {
    const AffineExpr units = type.getShape().back().floorDiv(unit);
    access = {{variables.simplify(number.floorDiv(units)), type.getShape().front()},
              {variables.simplify(number % units * unit + variables[lane]), length}};
  }
  const Held held = loadHeld(thread, operand, access, 0);
  if (planes.size() > 1)
    return storeParts(thread, held, lane, number, size, planes);
  storeEach(thread, planes.front(), place.index, place, lane,
            [&] { return thread.load(held.parts.front(), held.subscripts); });
}

TileRing::TileRing(Thread &thread, const MatrixLayout &matrix, const PipeLayout &pipe,
                   TileSources sources)
    : thread(thread), variables(thread.variables), matrix(matrix), pipe(pipe),
      sources(std::move(sources)), element(fuse::typeOf(pipe.rows.load->value).getElementType()),
      splits(isSplit(wordFormOf(variables.graph))),
      planes(columnPlanesOf(wordFormOf(variables.graph))), steps(kQuarters / planes),
      width(variables.schedule.sizeOf(Level::Depth)),
      rowPitch(width * pipe.feed.pitch() / kTileRowBytes) {
  const int64_t stages = variables.schedule.stages;
  // Swizzled tiles come first, since their pattern starts at a multiple of 1,024 bytes.
  columnTiles = thread.shared("column_tiles", {stages, planes, pipe.columns.rows * width}, element);
  rowTiles = thread.shared("row_tiles", {stages, pipe.rows.rows * rowPitch}, element);
}

AffineExpr TileRing::startOf(const PipeLayout::Matrix &plain) const {
  const bool exists = thread.isCertain({plain.plane, plain.planes});
  return (exists ? plain.plane : plain.plane % plain.planes) * plain.height + plain.row;
}

std::pair<int64_t, AffineExpr> TileRing::columnsAt(AffineExpr step, int64_t part) const {
  return {part / 2, step * planes + part % 2};
}

SmallVector<unsigned> TileRing::partsOf(const PipeLayout::Operand &operand) const {
  return variables.select(setOf(operand.first), {Level::Register});
}

void TileRing::loadAcross(Value words, AffineExpr stage, AffineExpr step) const {
  const unsigned h = matrix.h.front(), half = variables.add("half", 2, Level::Register);
  const AffineExpr row = pipe.rows.first + pipe.rows.inner;
  const AffineExpr depth = step * 8 + variables[half] * 4 + variables.count(matrix.t);
  // A thread's two rows come at once if they are adjacent.
  const bool arePaired = pipe.rows.digits.front() == h;
  const AffineExpr which = arePaired ? variables.constant(0) : variables[h];
  thread.loop(ArrayRef<unsigned>{half, h}.drop_back(arePaired ? 1 : 0), [&] {
    thread.call("loadAcross",
                {thread.address(words, variables[half] * 2 + which), thread.slice(rowTiles, stage),
                 thread.index(row.replace(variables[h], which)), thread.index(depth)},
                arePaired ? 2 : 1);
  });
}

void TileRing::loadRagged(Value words, AffineExpr stage, AffineExpr step) const {
  const PipeLayout::Operand &rows = pipe.rows;
  const int64_t unit = width * kUnitBytes / kTileRowBytes;
  const int64_t slack = rowPitch - width;
  const int64_t excess = cast<AffineConstantExpr>(rows.matrix.width).getValue() % slack;
  const AffineExpr inTile = rows.first + rows.inner, inTensor = startOf(rows.matrix) + inTile;
  const AffineExpr place = inTensor % pipe.feed.classes * (rows.rows / pipe.feed.classes) +
                           inTile.floorDiv(pipe.feed.classes);
  const unsigned half = variables.add("half", 2, Level::Register);
  const AffineExpr depth =
      (step * 2 + variables[half]) * unit + variables.count(matrix.t) * (unit / 4);
  thread.loop({half, matrix.h.front()}, [&] {
    const Value from =
        thread.address(rowTiles, {stage, place * rowPitch + inTensor * excess % slack + depth});
    const bool straddles = !element.isF32() && excess % 2 != 0;
    thread.store(
        thread.call("loadWord", from, straddles ? 1 : 0, thread.builder.getF32Type()).getResult(),
        words, variables.count({matrix.h.front(), half}));
  });
}

Value TileRing::declareRows() const {
  return thread.array("rows", {variables.fixedTotal(partsOf(pipe.rows)), steps, splits ? 3 : 1, 4});
}

void TileRing::loadRows(Value rows, AffineExpr stage, AffineExpr step) const {
  const SmallVector<unsigned> nest = partsOf(pipe.rows);
  thread.loop(nest, [&] {
    if (splits)
      splitRows(thread.slice(rows, {variables.count(nest), step}), stage, step);
    else
      loadRaw(rowsAt(rows, step, 0), stage, step);
  });
}

Value TileRing::rowsAt(Value rows, AffineExpr step, int64_t part) const {
  return thread.slice(rows, {variables.count(partsOf(pipe.rows)), step, variables.constant(part)});
}

void TileRing::loadRaw(Value raw, AffineExpr stage, AffineExpr step) const {
  if (pipe.feed.isRagged()) {
    loadRagged(raw, stage, step);
  } else if (pipe.rows.major == Major::Across) {
    loadAcross(raw, stage, step);
  } else {
    const AffineExpr first = pipe.rows.first + variables.count(matrix.w) * 16;
    thread.call("loadFragment",
                {raw, thread.address(rowTiles, {stage, first * rowPitch}), thread.index(step)});
  }
}

void TileRing::splitRows(Value words, AffineExpr stage, AffineExpr step) const {
  const Value values = thread.array("values", {2, 4});
  const unsigned half = variables.add("half", 2, Level::Register);
  thread.loop(half, [&] {
    loadRaw(thread.slice(values, variables[half]), stage, 2 * step + variables[half]);
  });
  thread.call("splitSteps", {words, values});
}

} // namespace fusec::lowering
