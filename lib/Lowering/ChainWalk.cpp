#include "Lowering/ChainWalk.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

ChainWalk::ChainWalk(Thread &thread, const MemoryMap &inputs, const Chain &chain,
                     const ChainLayout &layout, Sources sources, MaskTables tables)
    : thread(thread), variables(thread.variables), inputs(inputs), chain(chain), layout(layout),
      masks(variables.graph, chain), tables(std::move(tables)), sources(std::move(sources)),
      rowDigit(layout.schedule.at(Level::Grid).front()),
      stepDigit(layout.schedule.at(Level::Serial).front()) {
  thread.workers = layout.schedule.threads();
  thread.func.setResidency(layout.shape.residency);
  for (const Tile &tile : layout.tiles)
    rings.push_back(thread.shared(inputs.at(tile.load->value).name + "_tiles",
                                  {tile.stages, chain.planes, tile.elements()}, chain.element));
}

SmallVector<AffineExpr> ChainWalk::cornerOf(const Tile &tile) const {
  Placement corner = variables.scheduled;
  corner[chain.row] = firstRow();
  corner[chain.stream] = firstPlace();
  for (unsigned digit : layout.schedule.at(Level::Grid))
    if (const unsigned axis = layout.schedule.digits[digit].axis; axis == chain.column)
      corner[axis] = variables[digit] * layout.schedule.columns;
  return llvm::map_to_vector(tile.box.all,
                             [&](const Side &side) { return variables.place(side.index, corner); });
}

Value ChainWalk::startWalk() {
  return masks.needsOneStep ? thread.array("has_begun", {}, true, thread.builder.getI1Type())
                            : Value();
}

void ChainWalk::whenStepHasTerms(Value hasBegun, Thread::Body body) {
  Evaluator evaluator(thread, inputs, variables.scheduled);
  Ends ends(evaluator, chain, masks, tables, firstRow(), layout.rows(), firstPlace(),
            layout.shape.step);
  Value hasTerms;
  for (auto [condition, value] : masks.dead) {
    const Value escapes = ends.mayHold({condition, !value});
    hasTerms = hasTerms ? arith::AndIOp::create(thread.builder, thread.named(), hasTerms, escapes)
                        : escapes;
  }
  if (hasBegun) {
    const Value isLast = thread.compare(arith::CmpIPredicate::sge, variables[stepDigit] + 1,
                                        variables.extents[stepDigit]);
    hasTerms = arith::SelectOp::create(
        thread.builder, thread.named(), thread.load(hasBegun), hasTerms,
        arith::OrIOp::create(thread.builder, thread.named(), hasTerms, isLast));
  }
  if (hasTerms)
    hasTerms.setLoc(thread.named("has_terms"));
  thread.when(hasTerms, [&] {
    if (hasBegun)
      thread.store(thread.truth(true), hasBegun);
    body();
  });
}

} // namespace fusec::lowering
