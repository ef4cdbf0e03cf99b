#include "Lowering/TileRing.h"

#include "Loops/Target.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

void packOperand(Thread &thread, const Memory &operand, const Memory &whole,
                 const std::optional<Memory> &low) {
  Variables &variables = thread.variables;
  const fuse::TensorType type = whole.type;
  const AffineExpr size = fuse::simplify(type.getNumElements());
  const int64_t unit = kUnitBytes / type.getElementBytes();
  const unsigned lane = variables.add("i", unit, Level::Register);
  const unsigned block =
      variables.add("run", fuse::simplify(size.ceilDiv(unit * thread.workers)), Level::Grid);
  thread.bindGrid(block);
  const Bound place{variables.count({lane, thread.number, block}), size};
  Access access{place};
  if (size != fuse::simplify(operand.type.getNumElements())) {
    const AffineExpr number = variables.count({thread.number, block});
    const AffineExpr units = type.getShape().back().floorDiv(unit);
    const Node &product = *variables.graph.contraction();
    access = {{variables.simplify(number.floorDiv(units)), type.getShape().front()},
              {variables.simplify(number % units * unit + variables[lane]),
               variables.graph.axes[product.folded.front()].extent}};
  }
  const Held held = loadHeld(thread, operand, access, 0);
  auto store = [&](const Memory &memory, StringRef converter) {
    storeEach(thread, memory, place.index, place, lane, [&] {
      const Value element = thread.load(held.parts.front(), held.subscripts);
      return converter.empty() ? element : thread.apply(converter, element);
    });
  };
  store(whole, low ? converterOf(WordForm::Split, 0) : "");
  if (low)
    store(*low, converterOf(WordForm::Split, 1));
}

TileRing::TileRing(Thread &thread, const MatrixLayout &matrix, const PipeLayout &pipe,
                   TileSources sources)
    : thread(thread), variables(thread.variables), matrix(matrix), pipe(pipe),
      sources(std::move(sources)), element(fuse::typeOf(pipe.rows.load->value).getElementType()),
      planes(planesOf(wordFormOf(variables.graph))), width(variables.schedule.sizeOf(Level::Depth)),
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

void TileRing::loadRows(Value words, AffineExpr stage, AffineExpr step) const {
  if (!element.isF32())
    return loadRaw(thread.slice(words, variables.constant(0)), stage, step);
  const Value raw = thread.array("raw", 4);
  loadRaw(raw, stage, step);
  const unsigned word = variables.add("word", 4, Level::Register);
  thread.loop(word, [&] {
    auto convert = [&](int64_t plane, StringRef function) {
      thread.store(thread.apply(function, thread.load(raw, variables[word])), words,
                   {variables.constant(plane), variables[word]});
    };
    if (planes == 1)
      return convert(0, "nearestTf32");
    for (int64_t plane = 0; plane < planes; ++plane)
      convert(plane, converterOf(WordForm::Split, plane));
  });
}

} // namespace fusec::lowering
