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

void Accumulators::sumRun(Issue issue, Thread::Body whileRunning, int64_t pending) const {
  const LoopGraph &graph = thread.variables.graph;
  const bool isAsynchronous = graph.target().instruction.isAsynchronous;
  const int64_t parts = partsOf(wordFormOf(graph));
  thread.comment(parts == 1 ? "Multiply." : "Multiply the parts, from the smallest products on.");
  if (isAsynchronous) {
    pin();
    thread.call("wgmmaFence");
  }
  for (Term term : termsOf(parts))
    issue(term, llvm::to_vector(llvm::reverse(matrix.accumulators)));
  if (isAsynchronous)
    thread.call("wgmmaCommit");
  whileRunning();
  if (isAsynchronous) {
    thread.call("wgmmaWait", {}, pending);
    pin();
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

Type wordTypeOf(const LoopGraph &graph, bool paired) {
  Builder builder(graph.context());
  if (isSplit(wordFormOf(graph)))
    return builder.getBF16Type();
  return paired ? narrowTypeOf(graph) : builder.getTF32Type();
}

int64_t warpWordsOf(Type element) {
  if (element.isF16())
    return 2;
  return element.isBF16() ? 1 : 0;
}

} // namespace fusec::lowering
