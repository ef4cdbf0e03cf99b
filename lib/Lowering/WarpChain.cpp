#include "Lowering/WarpChain.h"

#include "Lowering/Accumulators.h"
#include "Lowering/ChainTerms.h"

using namespace mlir;

namespace fusec::lowering {
namespace {

using fuse::Level;

class WarpChain {
public:
  WarpChain(ChainWalk &walk, ChainWalk::Finish store)
      : walk(walk), thread(walk.thread), variables(walk.variables), chain(walk.chain),
        layout(walk.layout), terms(walk, store) {}

  void run() {
    fetch(/*staying=*/true, variables.constant(0));
    const Value hasBegun = walk.startWalk();
    const Value nextStage = thread.array("next_stage", {}, true, thread.builder.getI32Type());
    const Value isComing = thread.array("is_coming", {}, true, thread.builder.getI1Type());
    const AffineExpr steps = variables.extents[walk.stepDigit];
    const unsigned turn = variables.add("turn", steps + 1, Level::Serial);
    thread.comment("Each turn starts fetching one step, and multiplies the one before.");
    thread.loop(turn, [&] {
      thread.seal();
      const Value isHere = loadAs("is_here", isComing);
      const AffineExpr free = variables[thread.define("free_stage", variables.constant(2),
                                                      loadAs("free_stage", nextStage))];
      thread.when(isHere, [&] {
        thread.call("copyWait", {}, 0);
        thread.sync();
        thread.store(thread.truth(false), isComing);
      });
      thread.when(thread.holds(Bound{variables[turn], steps}), [&] {
        thread.bindDigits(walk.stepDigit, variables[turn]);
        walk.whenStepHasTerms(hasBegun, [&] {
          fetch(/*staying=*/false, free);
          thread.store(thread.index(1 - free), nextStage);
          thread.store(thread.truth(true), isComing);
        });
      });
      thread.when(isHere, [&] {
        thread.bindDigits(walk.stepDigit, variables[turn] - 1);
        stage = 1 - free;
        step();
      });
    });
    thread.call("copyWait", {}, 0);
    terms.finish();
  }

private:
  /// The words of the rows, from their plane and their multiple of 16 in the depth.
  using RowWords = function_ref<Value(int64_t, AffineExpr)>;

  Value loadAs(StringRef name, Value variable) {
    Value value = thread.load(variable);
    value.setLoc(thread.named(name));
    return value;
  }

  /// Starts copying the tiles that stay, or those of the current step.
  void fetch(bool staying, AffineExpr to) {
    for (auto [tile, ring, planes] : llvm::zip_equal(layout.tiles, walk.rings, walk.sources)) {
      if (tile.stays != staying)
        continue;
      AffineExpr position = variables.constant(tile.box.offset);
      SmallVector<Bound> sides;
      for (auto [side, start] : llvm::zip_equal(tile.box.all, walk.cornerOf(tile))) {
        position = position + start * side.stride;
        sides.push_back({start, side.size});
      }
      auto left = [&](size_t side) { return thread.index(sides[side].size - sides[side].index); };
      for (auto [plane, memory] : llvm::enumerate(planes)) {
        const Value source =
            thread.argument(memory, false, memory.mayBeUnaligned() ? kUnitBytes : 0);
        thread
            .call("copyLines",
                  {thread.slice(ring, {to, variables.constant(static_cast<int64_t>(plane))}),
                   thread.address(source, position), thread.index(tile.box.all[1].stride),
                   thread.orElse(thread.holds(ArrayRef(sides).drop_front(2)), left(1), 0), left(0)},
                  {tile.lines, tile.length, thread.workers})
            .setAligned(memory.mayBeUnaligned());
      }
    }
    thread.call("copyCommit");
  }

  /// The tile that `load` reads now, and the constants that say how it lies.
  std::pair<Value, SmallVector<int64_t>> tileOf(const Node &load, int64_t plane) {
    const auto [number, isTransposed] = layout.operands.at(&load);
    const ChainLayout::Tile &tile = layout.tiles[number];
    return {thread.slice(walk.rings[number],
                         {tile.stays ? variables.constant(0) : stage, variables.constant(plane)}),
            {tile.lines, isTransposed ? 1 : 0}};
  }

  void multiply(Value sums, int64_t depth, RowWords rows, const Node &columns,
                ArrayRef<Term> order) {
    for (Term term : order) {
      const unsigned counter = variables.add("depth", depth / 16, Level::Register);
      const AffineExpr part = variables.simplify(variables[counter]);
      thread.loop(counter, [&] {
        const Value words = rows(term.rows, part);
        auto [tile, constants] = tileOf(columns, term.columns);
        constants.push_back(warpWordsOf(chain.element));
        thread.call("multiplyByTile", {sums, words, tile, thread.index(16 * part)}, constants);
      });
    }
  }

  void multiplyInner(const Chain::Inner &inner) {
    const Value scores = terms.declareProduct(inner, /*zeroed=*/true);
    auto loadRows = [&](int64_t plane, AffineExpr part) {
      const Value words = thread.array("rows", 4);
      const AffineExpr first = 16 * variables.count(layout.schedule.at(Level::Warp));
      const auto [tile, constants] = tileOf(*inner.rows, plane);
      thread.call("loadRows", {words, tile, thread.index(first), thread.index(16 * part)},
                  constants);
      return words;
    };
    multiply(scores, paddedExtent(variables.graph, inner.depth), loadRows, *inner.columns,
             chain.termsOf(inner));
  }

  void multiplyOuter(const Chain::Outer &outer) {
    terms.makeWords(outer);
    const Value total = terms.sumsOf(outer);
    const Value sums = chain.planes == 1 ? total
                                         : thread.array(nameOf(*outer.fold) + "_part",
                                                        layout.schedule.columns / 2, true);
    auto takeWords = [&](int64_t plane, AffineExpr part) {
      return thread.slice(terms.wordsOf(outer), {variables.constant(plane), part});
    };
    multiply(sums, layout.shape.step, takeWords, *outer.values, termsOf(chain.planes));
    if (sums != total)
      terms.addPart(outer, sums);
  }

  void step() {
    thread.comment("The products whose results stay in registers.");
    for (const Chain::Inner &inner : chain.inner)
      multiplyInner(inner);
    terms.settleScores();
    terms.setSumsAside();
    terms.reduce();
    for (const Chain::Outer &outer : chain.products())
      multiplyOuter(outer);
  }

  ChainWalk &walk;
  Thread &thread;
  Variables &variables;
  const Chain &chain;
  const ChainLayout &layout;
  ChainTerms terms;
  /// That of the step which is being multiplied.
  AffineExpr stage;
};

} // namespace

void walkByWarps(ChainWalk &walk, ChainWalk::Finish store) { WarpChain(walk, store).run(); }

} // namespace fusec::lowering
