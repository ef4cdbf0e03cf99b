// A pool after a convolution is one convolution with a wider filter. This is the change of variable
// that lets a `SummedProduct` sum the filter, where it would otherwise pool and store the input.

#include "Rewrites/SummedProduct.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// The most settings of a filter's and a pool's offsets that are looked at one by one.
constexpr int64_t kMaxOffsets = 4096;

/// Whether `expr` is certain to be a function of `set` alone.
bool usesOnly(AffineExpr expr, ArrayRef<unsigned> set) {
  bool only = true;
  expr.walk([&](AffineExpr part) {
    auto variable = dyn_cast<AffineDimExpr>(part);
    only &=
        variable ? llvm::is_contained(set, variable.getPosition()) : !isa<AffineSymbolExpr>(part);
  });
  return only;
}

} // namespace

void SummedProduct::widenFilters() {
  for (unsigned data : {0, 1})
    for (unsigned axis = 0; axis < sides[data].index.size(); ++axis)
      widenFilter(sides[data], axis, sides[1 - data]);
}

void SummedProduct::widenFilter(Side &data, unsigned axis, Side &filter) {
  Axes sliding, taps, small;
  for (unsigned variable : variablesOf(data.index[axis]))
    (roles[variable] == Role::Kept     ? sliding
     : roles[variable] == Role::Summed ? small
                                       : taps)
        .push_back(variable);
  if (sliding.empty() || taps.size() != 1 || isDivided(data.index[axis], taps[0]))
    return;
  unsigned tap = taps[0];
  for (AffineExpr condition : live)
    for (unsigned variable : variablesOf(condition))
      if (condition.isFunctionOfDim(tap) && roles[variable] == Role::Summed &&
          !llvm::is_contained(small, variable))
        small.push_back(variable);
  if (small.empty())
    return;
  small.push_back(tap);

  LinearForm form = LinearForm::of(data.index[axis]);
  llvm::erase_if(form.terms,
                 [&](const LinearForm::Term &term) { return !usesAny(term.atom, small); });
  AffineExpr offset = form.toExpr(context()), position = getAffineDimExpr(tap, context());
  int64_t direction = form.weightOf(position);
  auto usesSmall = [&](AffineExpr expr) { return usesAny(expr, small); };
  if (std::abs(direction) != 1 || llvm::count_if(data.index, usesSmall) != 1 ||
      llvm::any_of(crops, [&](const Crop &crop) { return usesSmall(crop.condition); }))
    return;
  std::optional<Interval> offsets = liveOffsets(offset, small, filter);
  if (!offsets)
    return;

  // The new tap counts in the old one's direction. Where it has no old one, the filter is 0.
  AffineExpr reached = position * direction + (direction > 0 ? offsets->low : offsets->high);
  Exprs widened = extents, oldIndex = variables(extents.size(), context());
  widened[tap] = getAffineConstantExpr(offsets->high - offsets->low + 1, context());
  oldIndex[tap] = simplify((reached - offset) * direction + position, widened);
  std::optional<Window> wide = windowOf(filter).reindexed(widened, oldIndex, 0);
  if (!wide)
    return;
  extents = widened;
  filter.index = wide->index;
  filter.count = {};
  data.index[axis] = simplify(data.index[axis] - offset + reached, extents);
  llvm::erase_if(live, usesSmall);
}

/// The values of `offset` over the terms that exist. Nothing if they have a gap, where a tap of
/// zero would meet an input that was never read, or if a dead term would read the filter.
std::optional<Interval> SummedProduct::liveOffsets(AffineExpr offset, const Axes &small,
                                                   const Side &filter) const {
  int64_t settings = 1;
  for (unsigned variable : small) {
    std::optional<int64_t> extent = asConstant(extents[variable]);
    if (!extent || *extent > kMaxOffsets || (settings *= *extent) > kMaxOffsets)
      return std::nullopt;
  }
  auto isMixed = [&](AffineExpr expr) { return usesAny(expr, small) && !usesOnly(expr, small); };
  if (isMixed(offset) || llvm::any_of(live, isMixed))
    return std::nullopt;

  llvm::SmallSetVector<int64_t, 16> offsets;
  SmallVector<int64_t> point(extents.size());
  for (int64_t setting = 0; setting < settings; ++setting) {
    int64_t rest = setting;
    for (unsigned variable : small) {
      point[variable] = rest % *asConstant(extents[variable]);
      rest /= *asConstant(extents[variable]);
    }
    auto isDead = [&](AffineExpr condition) {
      return usesAny(condition, small) && evaluate(condition, point, {}) < 0;
    };
    auto isOutside = [&](auto coordinateAndSize) {
      auto [coordinate, size] = coordinateAndSize;
      if (!usesOnly(coordinate, small) || !asConstant(size))
        return false;
      int64_t value = evaluate(coordinate, point, {});
      return value < 0 || value >= *asConstant(size);
    };
    if (llvm::none_of(live, isDead))
      offsets.insert(evaluate(offset, point, {}));
    else if (llvm::none_of(llvm::zip(filter.index, shapeOf(filter.source)), isOutside))
      return std::nullopt;
  }
  if (offsets.empty())
    return std::nullopt;
  Interval range{*llvm::min_element(offsets), *llvm::max_element(offsets)};
  return range.high - range.low + 1 == std::ssize(offsets) ? std::optional(range) : std::nullopt;
}

} // namespace fusec::rewrites
