#include "Lowering/WarpLoop.h"

using namespace mlir;

namespace fusec::lowering {
namespace {

using fuse::Level;

class WarpLoop {
public:
  explicit WarpLoop(const TileRing &ring)
      : ring(ring), thread(ring.thread), variables(ring.variables), matrix(ring.matrix),
        stages(variables.schedule.stages), digits(llvm::reverse(matrix.loops)) {}

  Held run() {
    thread.comment("Start filling all stages but one.");
    const unsigned early = variables.add("stage", stages - 1, Level::Register);
    thread.loop(early, [&] { fetch(variables[early]); });
    Accumulators total(thread, matrix, "", true);
    if (!matrix.flushes) {
      thread.loop(matrix.loops, [&] { takeStage(total); });
      return total.held;
    }
    // A split product's run is one stage.
    const size_t inner = ring.splits ? 0 : 1;
    thread.loop(ArrayRef(matrix.loops).drop_back(inner), [&] {
      Accumulators part(thread, matrix, "_part", true);
      thread.loop(ArrayRef(matrix.loops).take_back(inner), [&] { takeStage(part); });
      total.add(part);
    });
    return total.held;
  }

private:
  void copy(const PipeLayout::Operand &operand, const Memory &memory, Value tile,
            const Substitution &moved) const {
    const PipeLayout::Matrix &plain = operand.matrix;
    const bool isWhole = thread.isCertain({plain.row + operand.rows - 1, plain.height});
    thread
        .call("copyTile",
              {tile, thread.argument(memory, false, memory.mayBeUnaligned() ? kUnitBytes : 0),
               thread.index(ring.startOf(plain)),
               isWhole ? thread.integer(operand.rows) : thread.index(plain.height - plain.row),
               thread.narrow(plain.depth.replace(moved))},
              {operand.rows, thread.workers, cast<AffineConstantExpr>(plain.width).getValue()})
        .setAligned(memory.mayBeUnaligned());
  }

  /// Starts copying the tiles of this turn of the loops. Past the last, the batch is empty.
  void fetch(AffineExpr turn) {
    const Substitution moved = variables.spell(digits, turn);
    const AffineExpr stage = turn % stages;
    thread.when(thread.holds(Bound{turn, variables.total(digits)}), [&] {
      copy(ring.pipe.rows, ring.sources.rows, thread.slice(ring.rowTiles, stage), moved);
      for (auto [plane, memory] : llvm::enumerate(ring.sources.columns))
        copy(ring.pipe.columns, memory,
             thread.slice(ring.columnTiles,
                          {stage, variables.constant(static_cast<int64_t>(plane))}),
             moved);
    });
    thread.call("copyCommit");
  }

  void takeStage(const Accumulators &sums) {
    const AffineExpr turn = variables.count(digits);
    thread.comment("Once this stage is in and the one before is free, refill that one.");
    thread.call("copyWait", {}, stages - 2);
    thread.sync();
    fetch(turn + stages - 1);
    const unsigned step = variables.add("step", ring.steps, Level::Register);
    const Value rows = ring.declareRows();
    // Split rows serve six terms, and others are loaded only when they are needed.
    if (ring.splits)
      thread.loop(step, [&] { ring.loadRows(rows, turn % stages, variables[step]); });
    sums.sumRun([&](Term term, ArrayRef<unsigned> /*all digits*/) {
      thread.loop(step, [&] {
        if (!ring.splits)
          loadWhole(rows, turn % stages, variables[step]);
        multiply(sums, rows, turn % stages, variables[step], term);
      });
    });
  }

  void loadWhole(Value rows, AffineExpr stage, AffineExpr step) {
    ring.loadRows(rows, stage, step);
    thread.loop(ring.partsOf(ring.pipe.rows), [&] { round(ring.rowsAt(rows, step, 0)); });
  }

  /// Without the copy engine, nothing has rounded floats on their way.
  void round(Value words) {
    if (wordFormOf(variables.graph) != WordForm::Rounded)
      return;
    const unsigned word = variables.add("word", 4, Level::Register);
    thread.loop(word, [&] {
      thread.store(thread.apply("nearestTf32", thread.load(words, variables[word])), words,
                   variables[word]);
    });
  }

  void multiply(const Accumulators &sums, Value rows, AffineExpr stage, AffineExpr step,
                Term term) {
    SmallVector<unsigned> columnParts = ring.partsOf(ring.pipe.columns);
    const unsigned group = variables.add("group", variables.schedule.columns / 16, Level::Register);
    const unsigned half = variables.add("half", 2, Level::Register);
    columnParts.push_back(group);
    SmallVector<unsigned> users = ring.partsOf(ring.pipe.rows);
    users.push_back(half);
    thread.loop(columnParts, [&] {
      const Value columns = loadColumns(stage, term.columns, variables[group], step);
      thread.loop(users, [&] {
        thread.call("multiplyWords",
                    {thread.address(sums.operand(), variables.count({half, group}) * 4),
                     ring.rowsAt(rows, step, term.rows),
                     thread.address(columns, variables[half] * 2)},
                    warpWordsOf(ring.wordType()));
      });
    });
  }

  /// The words of 16 columns.
  Value loadColumns(AffineExpr stage, int64_t part, AffineExpr group, AffineExpr step) {
    const Value columns = thread.array("columns", 4);
    const AffineExpr first = (ring.pipe.columns.first + group * 16) * ring.width;
    const auto [plane, quarter] = ring.columnsAt(step, part);
    thread.call("loadColumnFragments",
                {columns,
                 thread.address(ring.columnTiles, {stage, variables.constant(plane), first}),
                 thread.index(quarter)});
    round(columns);
    return columns;
  }

  const TileRing &ring;
  Thread &thread;
  Variables &variables;
  const MatrixLayout &matrix;
  const int64_t stages;
  /// The digits that count the stages of a tile, fastest first.
  const SmallVector<unsigned> digits;
};

} // namespace

Held multiplyByWarps(const TileRing &ring) { return WarpLoop(ring).run(); }

} // namespace fusec::lowering
