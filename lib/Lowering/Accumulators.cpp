#include "Lowering/Accumulators.h"

using namespace mlir;

namespace fusec::lowering {

Accumulators::Accumulators(Thread &thread, const MatrixLayout &matrix, const Twine &suffix,
                           bool zeroed)
    : thread(thread), matrix(matrix) {
  const Variables &variables = thread.variables;
  SmallVector<int64_t> shape;
  for (unsigned digit : llvm::reverse(matrix.accumulators)) {
    shape.push_back(variables.sizeOf(digit));
    held.subscripts.push_back(variables[digit]);
  }
  shape.push_back(4 * variables.fixedTotal(matrix.j));
  held.subscripts.push_back(
      variables.count(llvm::to_vector(llvm::concat<const unsigned>(matrix.r, matrix.h, matrix.j))));
  held.parts = {thread.array(nameOf(*matrix.product) + suffix, shape, zeroed)};
}

Value Accumulators::operand() const {
  return thread.slice(held.parts.front(), ArrayRef(held.subscripts).drop_back());
}

void Accumulators::inPhases(function_ref<void(Term)> issue, Thread::Body whileRunning,
                            int64_t pending) const {
  const LoopGraph &graph = thread.variables.graph;
  const bool isAsynchronous = graph.target().instruction.isAsynchronous;
  const ArrayRef<ArrayRef<Term>> phases = phasesOf(wordFormOf(graph));
  for (auto [number, terms] : llvm::enumerate(phases)) {
    const bool isLast = number + 1 == phases.size();
    thread.comment(phases.size() == 1 ? "Multiply."
                   : isLast           ? "Scale them back, and add the high parts."
                                      : "Multiply the small cross terms.");
    if (number > 0)
      thread.loop(llvm::to_vector(llvm::reverse(matrix.accumulators)),
                  [&] { thread.call("unscale", operand()); });
    if (isAsynchronous) {
      pin();
      thread.call("wgmmaFence");
    }
    llvm::for_each(terms, issue);
    if (isAsynchronous)
      thread.call("wgmmaCommit");
    if (isLast)
      whileRunning();
    if (isAsynchronous) {
      thread.call("wgmmaWait", {}, isLast ? pending : 0);
      pin();
    }
  }
}

void Accumulators::with(const Accumulators &other, StringRef function, ValueRange extra) const {
  thread.loop(llvm::to_vector(llvm::reverse(matrix.accumulators)), [&] {
    SmallVector<Value> arguments{operand(), other.operand()};
    llvm::append_range(arguments, extra);
    thread.call(function, arguments);
  });
}

void Accumulators::add(const Accumulators &part) const {
  Variables &variables = thread.variables;
  SmallVector<unsigned> loops = llvm::to_vector(llvm::reverse(matrix.accumulators));
  loops.push_back(variables.add("i", 4 * variables.fixedTotal(matrix.j), fuse::Level::Register));
  SmallVector<AffineExpr> at = llvm::map_to_vector(loops, [&](unsigned v) { return variables[v]; });
  thread.comment("The tensor cores truncate as they sum, so a long sum goes on in registers.");
  thread.loop(loops, [&] {
    Value total = held.parts.front();
    thread.store(thread.apply("+", {thread.load(total, at), thread.load(part.held.parts[0], at)}),
                 total, at);
  });
}

StringRef converterOf(WordForm form, int64_t plane) {
  if (!isSplit(form))
    return "roundTf32";
  return plane == 0 ? "highPart" : "lowPart";
}

int64_t warpWordsOf(Type element) {
  if (element.isF16())
    return 2;
  return element.isBF16() ? 1 : 0;
}

} // namespace fusec::lowering
