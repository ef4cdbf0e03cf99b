#include "Loops/StageLayout.h"

#include <numeric>

using namespace mlir;

namespace fusec {

using fuse::Level;
using fuse::LinearForm;

/// The `s` such that `digits`, read as one number, step through `form` by `s`; or nothing.
static std::optional<int64_t> evenStride(const Variables &variables, const LinearForm &form,
                                         ArrayRef<unsigned> digits) {
  int64_t stride = form.weightOf(variables[digits.front()]), expected = stride;
  for (unsigned digit : digits) {
    if (form.weightOf(variables[digit]) != expected)
      return std::nullopt;
    expected *= variables.sizeOf(digit);
  }
  return stride > 0 ? std::optional(stride) : std::nullopt;
}

/// The slots that lie side by side in the banks.
static constexpr int64_t kBankSlots = 8;

/// The least stride from `slots` on at which `lanes` lanes start evenly spaced in the banks.
static int64_t spread(int64_t slots, int64_t lanes) {
  const int64_t apart = kBankSlots / std::gcd(lanes, kBankSlots) % kBankSlots;
  return apart == 0 ? slots | 1 : slots + llvm::mod(apart - slots, 2 * apart);
}

static std::optional<IndexSet> refillLoopsOf(const Variables &variables,
                                             ArrayRef<AffineExpr> indices) {
  const IndexSet loops = setOf(variables.select(setOf(indices), {Level::Serial}));
  // A reduction that is broadcast back has loops of its own over its axes.
  for (const Node &node : variables.graph.nodes)
    for (unsigned axis : node.folded)
      if (node.broadcastsBack && loops.intersects(setOf(variables.scheduled[axis])))
        return std::nullopt;
  return loops;
}

/// Chooses the digit that leaves the fewest steps alone. Two steps must be evenly spaced in `slot`,
/// and run under the same conditions.
static void pairSteps(const Variables &variables, const MatrixLayout &matrix, AffineExpr slot,
                      StageLayout &stage) {
  auto cost = [&](ArrayRef<unsigned> digits) {
    return wordsPerElement(WordForm::Split, variables.fixedTotal(digits));
  };
  for (unsigned digit : matrix.steps) {
    const int64_t stride = LinearForm::of(slot).weightOf(variables[digit]);
    if (cost(digit) < cost(stage.paired) &&
        !variables.simplify(slot - variables[digit] * stride).isFunctionOfDim(digit) &&
        llvm::none_of(stage.live,
                      [&](const Bound &bound) { return bound.index.isFunctionOfDim(digit); })) {
      stage.paired = {digit};
      stage.pairsBackwards = stride < 0;
      stage.depthStride = std::abs(stride);
    }
  }
}

SmallVector<AffineExpr> StageLayout::indicesOf(const Variables &variables, const Node &operand,
                                               const Placement &at) const {
  SmallVector<AffineExpr> indices;
  for (const Bound &hole : variables.holes(zeroed, at))
    indices.push_back(hole.index);
  llvm::append_range(indices, variables.indicesOf(operand, at));
  return indices;
}

llvm::Expected<StageLayout> StageLayout::of(Variables &variables, const MatrixLayout &matrix) {
  const bool halo = variables.schedule.halo != 0;
  const bool splits = isSplit(wordFormOf(variables.graph));
  StageLayout stage{};
  const Placement &scheduled = matrix.placement;
  IndexSet depth = setOf(matrix.pair) | setOf(matrix.word) | setOf(matrix.e), untouched;
  for (unsigned axis : matrix.product->folded)
    if (!variables.holes(setOf(axis), scheduled).empty())
      (setOf(scheduled[axis]).intersects(depth) ? stage.zeroed : untouched).set(axis);
  for (const auto &bounds :
       {variables.place(matrix.product->bounds, scheduled), variables.holes(untouched, scheduled)})
    for (const Bound &bound : bounds)
      (variables.select(setOf(bound.index), {Level::Register}).empty() ? stage.liveBatch
                                                                       : stage.live)
          .push_back(bound);

  auto indicesAt = [&](const Placement &placement) {
    return stage.indicesOf(variables, *matrix.columns.node, placement);
  };
  const SmallVector<AffineExpr> indices = indicesAt(scheduled);
  stage.refillLoops = refillLoopsOf(variables, indices);
  SetVector<unsigned> inside;
  inside.insert_range(matrix.columnDigits());
  if (!splits)
    inside.insert_range(matrix.e);
  SmallVector<unsigned> others = variables.select(
      setOf(indices) - depth, {Level::Register, Level::Lane, Level::Warp, Level::Pass});
  inside.insert_range(Footprint::byStep(indices, others));
  // A halo's directions start from the columns, which must be adjacent, and then from the
  // shortest steps. A strided window's rows thus start from its taps.
  SmallVector<unsigned> order(inside.begin(), inside.end());
  if (halo) {
    order = Footprint::byStep(indices, ArrayRef(order).drop_front());
    order.insert(order.begin(), matrix.r.front());
  }
  const Footprint footprint = Footprint::ofPlaced(variables, scheduled, indicesAt, order,
                                                  halo ? setOf(matrix.e) : setOf(order));
  stage.placement = substitute(scheduled, footprint.substitution);

  // A padded stride across the depth spreads a warp's stores over the banks. Adjacent threads take
  // its shortest steps, which may lie below those of the instruction.
  const ArrayRef<fuse::Digit> digits = variables.schedule.digits;
  const unsigned half = matrix.e.front();
  auto startsDepth = [&](unsigned variable, AffineExpr subscript) {
    if (splits)
      return setOf(subscript).intersects(variables.digitsOf(setOf(digits[half].axis)));
    return variable == half || (std::max(variable, half) < digits.size() &&
                                digits[variable].axis == digits[half].axis &&
                                digits[variable].weight < digits[half].weight);
  };
  AffineExpr slot = variables.constant(0);
  stage.slots = 1;
  for (bool isSpread = false; auto [variable, subscript] : footprint.directions) {
    if (startsDepth(variable, subscript) && !std::exchange(isSpread, true))
      stage.slots = spread(stage.slots, splits ? variables.sizeOf(variable) : kBankSlots);
    stage.directions.push_back({variable, stage.slots});
    slot = slot + subscript * stage.slots;
    stage.slots *= variables.sizeOf(variable);
  }
  LinearForm form = LinearForm::of(variables.simplify(slot));
  SmallVector<unsigned> eight = llvm::to_vector(llvm::concat<const unsigned>(matrix.r, matrix.t));
  std::optional<int64_t> groupStride = matrix.j.empty() ? 8 : evenStride(variables, form, matrix.j);
  std::optional<int64_t> depthStride = splits ? 0 : evenStride(variables, form, matrix.e);
  IndexSet hardware = setOf(matrix.columnDigits()) | depth;
  llvm::erase_if(form.terms, [&](const LinearForm::Term &term) {
    return isa<AffineDimExpr>(term.atom) && hardware.contains(setOf(term.atom));
  });
  stage.start = form.toExpr(slot.getContext());
  if (evenStride(variables, LinearForm::of(variables.simplify(slot)), eight) != 1 || !groupStride ||
      !depthStride || setOf(stage.start).intersects(hardware))
    return llvm::createStringError("the columns are not evenly spaced in shared memory");
  stage.groupStride = *groupStride;
  stage.depthStride = *depthStride;
  if (splits)
    pairSteps(variables, matrix, stage.start, stage);
  return stage;
}

} // namespace fusec
