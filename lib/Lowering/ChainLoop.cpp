#include "Lowering/ChainLoop.h"

#include "Lowering/ChainTerms.h"

using namespace mlir;

namespace fusec::lowering {
namespace {

using fuse::Level;
using Tile = ChainLayout::Tile;

bool stays(const Tile &tile) { return tile.stays; }
bool feedsOuter(const Tile &tile) { return tile.feedsOuter; }

class ChainLoop {
public:
  ChainLoop(ChainRing &ring, ChainWalk::Finish store)
      : ring(ring), thread(ring.thread), variables(ring.variables), chain(ring.chain),
        layout(ring.layout), terms(ring, store) {}

  void run() {
    if (layout.overlaps)
      isPending = thread.array("is_pending", {}, true, thread.builder.getI1Type());
    ring.await(stays);
    ring.takeTurn();
    ring.forEachStep([&] { step(); });
    ring.giveTurn();
    ring.release(stays);
    if (layout.overlaps) {
      thread.call("wgmmaWait", {}, 0);
      pinSums();
      thread.when(thread.load(isPending), [&] { ring.release(feedsOuter, 1); });
    }
    terms.finish();
  }

private:
  /// One product's instructions for a pair of planes. The sums' values count only if `adds`.
  struct Product {
    Value sums;
    int64_t depth;
    SmallVector<Term, 6> terms;
    std::function<void(Term term, AffineExpr depth, Value adds)> issue;
  };

  void pinSums() {
    for (const Chain::Outer &product : chain.products())
      thread.call("pinRegisters", terms.sumsOf(product));
  }

  void start(ArrayRef<Product> products, bool addsOn) {
    for (const Product &product : products)
      thread.call("pinRegisters", product.sums);
    thread.call("wgmmaFence");
    for (const Product &product : products)
      for (const auto [number, term] : llvm::enumerate(product.terms)) {
        const unsigned counter = variables.add("depth", product.depth / 16, Level::Register);
        const AffineExpr depth = variables.simplify(variables[counter]);
        thread.loop(counter, [&] {
          product.issue(term, depth,
                        addsOn || number > 0 ? thread.truth(true)
                                             : thread.compare(arith::CmpIPredicate::sgt, depth,
                                                              variables.constant(0)));
        });
      }
    thread.call("wgmmaCommit");
  }

  void multiplyInner() {
    SmallVector<Product> products;
    for (const Chain::Inner &inner : chain.inner) {
      const Value array = terms.declareProduct(inner, /*zeroed=*/false);
      products.push_back({array, paddedExtent(variables.graph, inner.depth), chain.termsOf(inner),
                          [&, array](Term term, AffineExpr depth, Value adds) {
                            kernel::WgmmaOp::create(
                                thread.builder, thread.named(), chain.element, array,
                                ring.describe(*inner.rows, term.rows, depth),
                                ring.describe(*inner.columns, term.columns, depth), adds,
                                ring.isTransposed(*inner.rows), ring.isTransposed(*inner.columns));
                          }});
    }
    ring.await([](const Tile &tile) { return tile.feedsInner; });
    start(products, false);
    ring.giveTurn();
    ring.awaitStrips(terms.evaluator);
    if (layout.loadsEarly)
      terms.load();
    thread.call("wgmmaWait", {}, 0);
    for (const Product &product : products)
      thread.call("pinRegisters", product.sums);
    ring.release([](const Tile &tile) { return tile.feedsInner && !tile.feedsOuter; });
    terms.settleScores();
  }

  void multiplyOuter() {
    const bool isSplit = chain.planes > 1;
    SmallVector<Product> products;
    for (const Chain::Outer &outer : chain.products())
      terms.makeWords(outer);
    ring.releaseStrips();
    for (const Chain::Outer &outer : chain.products()) {
      thread.call("pinRegisters", terms.wordsOf(outer));
      const Value array =
          isSplit ? thread.array(nameOf(*outer.fold) + "_part", layout.schedule.columns / 2)
                  : terms.sumsOf(outer);
      products.push_back(
          {array, layout.shape.step, termsOf(chain.planes),
           [&, array](Term term, AffineExpr depth, Value adds) {
             kernel::WgmmaOp::create(
                 thread.builder, thread.named(), chain.element, array,
                 thread.slice(terms.wordsOf(outer), {variables.constant(term.rows), depth}),
                 ring.describe(*outer.values, term.columns, depth), adds, false,
                 ring.isTransposed(*outer.values));
           }});
    }
    ring.await([](const Tile &tile) { return tile.feedsOuter && !tile.feedsInner; });
    ring.takeTurn();
    if (products.empty())
      return;
    start(products, !isSplit);
    if (layout.overlaps)
      return;
    thread.call("wgmmaWait", {}, 0);
    ring.release(feedsOuter);
    for (auto [product, outer] : llvm::zip_equal(products, chain.products())) {
      thread.call("pinRegisters", product.sums);
      if (isSplit)
        terms.addPart(outer, product.sums);
    }
  }

  void step() {
    thread.comment(layout.overlaps ? "These products follow those of the step before, with no wait."
                                   : "The products whose results stay in registers.");
    multiplyInner();
    if (layout.overlaps) {
      pinSums();
      thread.when(thread.load(isPending), [&] { ring.release(feedsOuter, 2); });
      thread.store(thread.truth(true), isPending);
    }
    terms.setSumsAside();
    terms.reduce();
    multiplyOuter();
  }

  ChainRing &ring;
  Thread &thread;
  Variables &variables;
  const Chain &chain;
  const ChainLayout &layout;
  ChainTerms terms;
  /// Whether outer products may be running.
  Value isPending;
};

} // namespace

void walkStream(ChainRing &ring, ChainWalk::Finish store) { ChainLoop(ring, store).run(); }

void splitIntoParts(Thread &thread, const Memory &source, ArrayRef<Memory> parts) {
  Variables &variables = thread.variables;
  const AffineExpr size = fuse::simplify(source.type.getNumElements());
  const unsigned lane = variables.add("i", 8, Level::Register);
  const unsigned block =
      variables.add("run", fuse::simplify(size.ceilDiv(8 * thread.workers)), Level::Grid);
  thread.bindGrid(block);
  const Bound place{variables.count({lane, thread.number, block}), size};
  const Held held = loadHeld(thread, source, {place}, 0);
  for (auto [number, part] : llvm::enumerate(parts))
    storeEach(thread, part, place.index, place, lane, [&] {
      // With zero in its low half, a word is the float that its high half stands for.
      return thread.apply("partOf",
                          {thread.real(0), thread.load(held.parts.front(), held.subscripts)},
                          static_cast<int64_t>(number));
    });
}

} // namespace fusec::lowering
