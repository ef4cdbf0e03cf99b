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
    if (!needsFlushing(variables.graph) || matrix.loops.size() < 2) {
      thread.loop(matrix.loops, [&] { takeStage(total); });
      return total.held;
    }
    thread.loop(ArrayRef(matrix.loops).drop_back(), [&] {
      Accumulators part(thread, matrix, "_part", true);
      thread.loop(matrix.loops.back(), [&] { takeStage(part); });
      total.add(part);
    });
    return total.held;
  }

private:
  void copy(const PipeLayout::Operand &operand, const Memory &memory, Value tile,
            const Substitution &moved) const {
    const AffineExpr height = operand.shape[1];
    const bool isWhole = thread.isCertain({operand.row + operand.rows - 1, height});
    thread
        .call("copyTile",
              {tile, thread.argument(memory, false, memory.mayBeUnaligned() ? kUnitBytes : 0),
               thread.index(ring.startOf(operand)),
               isWhole ? thread.integer(operand.rows) : thread.index(height - operand.row),
               thread.narrow(operand.depth.replace(moved))},
              {operand.rows, thread.workers, cast<AffineConstantExpr>(operand.shape[2]).getValue()})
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
    thread.comment("Multiply.");
    const unsigned step = variables.add("step", TileRing::kSteps, Level::Register);
    thread.loop(step, [&] { multiply(sums, turn % stages, variables[step]); });
  }

  void multiply(const Accumulators &sums, AffineExpr stage, AffineExpr step) {
    const SmallVector<unsigned> rowParts = ring.partsOf(ring.pipe.rows);
    const Value rows = thread.array("rows", {variables.fixedTotal(rowParts), ring.planes, 4});
    thread.loop(rowParts,
                [&] { ring.loadRows(thread.slice(rows, variables.count(rowParts)), stage, step); });

    SmallVector<unsigned> columnParts = ring.partsOf(ring.pipe.columns);
    const unsigned group = variables.add("group", variables.schedule.columns / 16, Level::Register);
    const unsigned half = variables.add("half", 2, Level::Register);
    columnParts.push_back(group);
    SmallVector<unsigned> users(rowParts);
    users.push_back(half);
    for (int64_t plane = ring.planes - 1; plane >= 0; --plane)
      thread.loop(columnParts, [&] {
        const Value columns = loadColumns(stage, plane, variables[group], step);
        thread.loop(users, [&] {
          thread.call("multiplyWords",
                      {thread.address(sums.operand(), variables.count({half, group}) * 4),
                       thread.slice(rows, {variables.count(rowParts), variables.constant(plane)}),
                       thread.address(columns, variables[half] * 2)},
                      warpWordsOf(plane == 0 ? ring.element : elementOfPlane(thread, plane)));
        });
      });
  }

  /// The words of 16 columns. Split ones reach the tensor cores as they are.
  Value loadColumns(AffineExpr stage, int64_t plane, AffineExpr group, AffineExpr step) {
    const Value columns = thread.array("columns", 4);
    const AffineExpr first = (ring.pipe.columns.first + group * 16) * ring.width;
    thread.call("loadColumnFragments",
                {columns,
                 thread.address(ring.columnTiles, {stage, variables.constant(plane), first}),
                 thread.index(step)});
    if (wordFormOf(variables.graph) == WordForm::Rounded) {
      const unsigned word = variables.add("word", 4, Level::Register);
      thread.loop(word, [&] {
        thread.store(thread.apply("nearestTf32", thread.load(columns, variables[word])), columns,
                     variables[word]);
      });
    }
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
