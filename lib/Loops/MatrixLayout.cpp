#include "Loops/MatrixLayout.h"

#include "Loops/Halo.h"

using namespace mlir;

namespace fusec {

using fuse::Level;

llvm::Expected<MatrixLayout> MatrixLayout::of(const Variables &variables) {
  const fuse::Schedule &schedule = variables.schedule;
  const Node *product = variables.graph.contraction();
  const auto products = llvm::count_if(
      variables.graph.nodes, [](const Node &node) { return node.kind == Node::Kind::Contract; });
  if ((products != 1 && !hasHalo(variables.graph)) || schedule.columns % 8 != 0 ||
      schedule.columns < 8 || schedule.columns > 256)
    return llvm::createStringError("tensor cores need one contraction, and 8 to 256 columns");
  MatrixLayout layout{product, product->operands[schedule.swap ? 1 : 0],
                      product->operands[schedule.swap ? 0 : 1]};
  layout.placement = variables.scheduled;
  IndexSet summed = setOf(product->folded), inLive;
  for (const Bound &bound : product->bounds)
    inLive |= setOf(bound.index);
  IndexSet rowAxes = layout.rows.node->axes - layout.columns.node->axes - summed - inLive;
  IndexSet columnAxes = layout.columns.node->axes - layout.rows.node->axes - summed - inLive;

  bool fits = true;
  Digits left;
  auto take = [&](Digits &slot, int64_t size, const IndexSet &allowed) {
    for (; size > 1 && !left.empty(); left.erase(left.begin())) {
      const fuse::Digit &digit = schedule.digits[left.front()];
      fits &= size % digit.size == 0 && allowed.test(digit.axis);
      size /= digit.size;
      slot.push_back(left.front());
    }
    fits &= size == 1;
  };
  left = schedule.at(Level::Register);
  take(layout.r, 2, columnAxes);
  take(layout.h, 2, rowAxes);
  take(layout.j, schedule.columns / 8, columnAxes);
  for (unsigned digit : left) {
    unsigned axis = schedule.digits[digit].axis;
    if (product->termAxes().test(axis))
      (summed.test(axis) ? layout.steps : layout.accumulators).push_back(digit);
  }
  left = schedule.at(Level::Lane);
  take(layout.t, 4, columnAxes);
  take(layout.g, 8, rowAxes);
  left = schedule.at(Level::Warp);
  take(layout.w, 4, rowAxes);
  layout.warpgroups = left;
  for (unsigned digit : left)
    fits &= !summed.test(schedule.digits[digit].axis);
  left = schedule.at(Level::Depth);
  if (schedule.loop == fuse::MainLoop::Staged) {
    if (schedule.sizeOf(Level::Depth) == 16 && narrowTypeOf(variables.graph))
      take(layout.pair, 2, summed - inLive);
    take(layout.word, 4, summed - inLive);
    take(layout.e, 2, summed - inLive);
  } else {
    take(layout.word, schedule.sizeOf(Level::Depth), summed - inLive);
  }
  if (!fits || !left.empty())
    return llvm::createStringError("the digits do not fit the matrix instruction's");
  const IndexSet summedDigits = variables.digitsOf(summed);
  layout.loops = variables.select(summedDigits, {Level::Pass, Level::Serial});
  const WordForm form = wordFormOf(variables.graph);
  const AffineExpr terms = variables.total(
      variables.select(summedDigits, {Level::Register, Level::Depth, Level::Pass, Level::Serial}));
  layout.flushes =
      !layout.loops.empty() &&
      (isSplit(form) || fuse::asConstant(terms).value_or(INT64_MAX) > maxRunOf(variables.graph));
  return layout;
}

MatrixLayout MatrixLayout::ofChain(const Variables &variables) {
  const Digits registers = variables.schedule.at(Level::Register);
  const Digits lanes = variables.schedule.at(Level::Lane),
               warps = variables.schedule.at(Level::Warp);
  return {.product = variables.graph.contraction(),
          .r = {registers[0]},
          .t = {lanes[0]},
          .j = Digits(llvm::drop_begin(registers, 2)),
          .h = {registers[1]},
          .g = {lanes[1]},
          .w = {warps[0]},
          .warpgroups = Digits(llvm::drop_begin(warps))};
}

} // namespace fusec
