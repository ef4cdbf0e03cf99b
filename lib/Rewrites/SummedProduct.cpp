#include "Rewrites/SummedProduct.h"

#include "Rewrites/Fold.h"

#include <numeric>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// The sum over `axes` of `share` times the terms for which no margin is negative.
Value sumTerms(const Window &terms, const Axes &axes, const Exprs &margins, double share,
               Rewriter &rewriter) {
  if (axes.size() == 1 && rewriter.usualCount(terms.extents) > kSmallTensor)
    if (Value sum =
            sumWithBorders(terms, axes[0], margins.empty() ? nullptr : margins[0], share, rewriter))
      return sum;
  Value input = rewriter.view(terms);
  for (AffineExpr margin : margins)
    input = rewriter.mask(input, margin, terms.extents);
  return rewriter.reduce("sum", multiply(input, share, rewriter), axes);
}

} // namespace

AffineExpr SummedProduct::addVariable(AffineExpr extent, Role role) {
  extents.push_back(extent);
  roles.push_back(role);
  return getAffineDimExpr(extents.size() - 1, extent.getContext());
}

std::optional<SummedProduct> SummedProduct::of(const Window &window, ArrayRef<unsigned> axes) {
  auto op = window.source.getDefiningOp<ContractOp>();
  Exprs termShape = op.getTermShape();
  auto isContracted = [&](int64_t axis) { return llvm::is_contained(op.getAxes(), axis); };
  auto losesPadding = [&](unsigned axis) { return termShape[axis] == 1 || isContracted(axis); };
  if (!window.alwaysMeetsSource(axes) || llvm::any_of(window.guardedAxes(), losesPadding))
    return std::nullopt;

  // An axis that the sum leaves alone stays as it is, so the contraction keeps its form.
  SummedProduct product;
  product.location = op.getLoc();
  AffineExpr zero = getAffineConstantExpr(0, window.context());
  Exprs renamed(window.extents.size()), termIndex(termShape.size(), zero);
  for (auto [axis, coordinate] : llvm::enumerate(window.index)) {
    if (isContracted(axis) || termShape[axis] == 1)
      continue;
    if (!usesAny(coordinate, axes)) {
      termIndex[axis] = product.addVariable(termShape[axis], Role::Kept);
      product.resultIndex.push_back(coordinate);
      continue;
    }
    for (unsigned variable : variablesOf(coordinate)) {
      if (llvm::is_contained(axes, variable) || renamed[variable])
        continue;
      if (isDivided(coordinate, variable))
        return std::nullopt;
      renamed[variable] = product.addVariable(window.extents[variable], Role::Kept);
      product.resultIndex.push_back(getAffineDimExpr(variable, window.context()));
    }
  }
  product.resultShape = window.extents;
  for (unsigned variable : axes) {
    renamed[variable] = product.addVariable(window.extents[variable], Role::Summed);
    product.resultShape[variable] = zero + 1;
  }
  llvm::replace(renamed, AffineExpr(), zero);
  for (auto [axis, coordinate] : llvm::enumerate(window.index)) {
    if (isContracted(axis))
      termIndex[axis] = product.addVariable(termShape[axis], Role::Contracted);
    else if (usesAny(coordinate, axes))
      termIndex[axis] = coordinate.replaceDims(renamed);
  }

  for (auto [side, operand] : llvm::zip(product.sides, op.getOperands())) {
    Window read = Window{operand, product.extents, termIndex, window.fill}.onto(operand);
    for (std::optional<Window> deeper;
         (deeper = read.throughView()) && deeper->fill.value_or(0) == 0;)
      read = *deeper;
    side = {.source = read.source, .index = read.index, .count = zero + 1};
  }
  if (std::optional<IntegerSet> set = op.getLive()) {
    for (auto [constraint, isEquality] : llvm::zip(set->getConstraints(), set->getEqFlags())) {
      product.live.push_back(simplify(constraint.replaceDims(termIndex), product.extents));
      if (isEquality)
        product.live.push_back(-product.live.back());
    }
  }
  product.splitPhases();
  return product;
}

/// A summed variable that is divided, as a transposed convolution's output position is by the
/// stride, becomes a quotient and a remainder. Often each of those belongs to one side.
void SummedProduct::splitPhases() {
  for (unsigned variable = 0, count = extents.size(); variable < count; ++variable) {
    if (roles[variable] != Role::Summed)
      continue;
    int64_t period = 1;
    auto notePeriod = [&](AffineExpr part) {
      if (part.getKind() != AffineExprKind::FloorDiv && part.getKind() != AffineExprKind::Mod)
        return;
      auto division = cast<AffineBinaryOpExpr>(part);
      int64_t weight =
          LinearForm::of(division.getLHS()).weightOf(getAffineDimExpr(variable, context()));
      int64_t divisor = asConstant(division.getRHS()).value_or(1);
      period = std::max(period, divisor / std::gcd(weight, divisor));
    };
    for (const Side &side : sides)
      for (AffineExpr coordinate : side.index)
        coordinate.walk(notePeriod);
    if (period > 1 && rangeOf(extents[variable], {}).high > period)
      split(variable, period);
  }
}

void SummedProduct::split(unsigned variable, int64_t period) {
  AffineExpr quotient = getAffineDimExpr(variable, context()), extent = extents[variable];
  AffineExpr joined =
      quotient * period + addVariable(getAffineConstantExpr(period, context()), Role::Summed);
  extents[variable] = simplify(extent.ceilDiv(period));
  for (Exprs *exprs : {&sides[0].index, &sides[1].index, &live})
    for (AffineExpr &expr : *exprs)
      expr = simplify(expr.replace(quotient, joined), extents);
  if (simplify(extent % period) != 0)
    crops.push_back({variable, extent - 1 - joined});
}

/// The summed variables that nothing but this axis of this side uses.
Axes SummedProduct::privateVariables(const Side &side, unsigned axis) const {
  Axes found = variablesOf(side.index[axis]);
  llvm::erase_if(found, [&](unsigned variable) {
    auto usesIt = [&](AffineExpr expr) { return expr.isFunctionOfDim(variable); };
    auto isPhase = [&](const Crop &crop) {
      return crop.quotient != variable && usesIt(crop.condition);
    };
    return roles[variable] != Role::Summed || llvm::any_of(live, usesIt) ||
           llvm::any_of(crops, isPhase) ||
           llvm::count_if(sides[0].index, usesIt) + llvm::count_if(sides[1].index, usesIt) != 1;
  });
  return found;
}

/// Whether the sum takes in each element of the axis once, wherever the other variables shift it.
bool SummedProduct::coversAxis(const Side &side, unsigned axis) const {
  Axes summed = privateVariables(side, axis);
  if (summed.size() != 1 ||
      llvm::any_of(crops, [&](const Crop &crop) { return crop.quotient == summed[0]; }))
    return false;
  AffineExpr first = simplify(side.index[axis] - getAffineDimExpr(summed[0], context()), extents);
  AffineExpr excess = simplify(first + extents[summed[0]] - shapeOf(side.source)[axis], extents);
  return !first.isFunctionOfDim(summed[0]) && rangeOf(first, extents).high <= 0 &&
         rangeOf(excess, extents).low >= 0;
}

/// Replaces `side` by its sum along `axes`. The sum has the source's other axes whole, and in the
/// place of each of `axes` the variables that shift its window.
bool SummedProduct::sumAxes(Side &side, const Axes &axes, double limit, Rewriter &rewriter) {
  AffineExpr zero = getAffineConstantExpr(0, context());
  Window terms{side.source, {}, Exprs(side.index.size()), 0};
  Exprs index, renamed(extents.size(), zero);
  auto addAxis = [&](AffineExpr extent, AffineExpr coordinate) {
    terms.extents.push_back(extent);
    index.push_back(coordinate);
    return getAffineDimExpr(index.size() - 1, context());
  };
  Axes summed;
  for (unsigned axis : axes)
    summed.append(privateVariables(side, axis));
  auto isAbsorbed = [&](const Crop &crop) { return llvm::is_contained(summed, crop.quotient); };
  auto addShifts = [&](AffineExpr expr) {
    for (unsigned variable : variablesOf(expr))
      if (!llvm::is_contained(summed, variable) && renamed[variable] == zero)
        renamed[variable] = addAxis(extents[variable], getAffineDimExpr(variable, context()));
  };
  for (const Crop &crop : llvm::make_filter_range(crops, isAbsorbed))
    addShifts(crop.condition);
  for (auto [axis, size] : llvm::enumerate(shapeOf(side.source))) {
    if (!llvm::is_contained(axes, axis))
      terms.index[axis] = addAxis(size, side.index[axis]);
    else if (!coversAxis(side, axis))
      addShifts(side.index[axis]);
  }
  if (rewriter.usualCount(terms.extents) > limit)
    return false;

  Axes folded;
  // A filter that was widened has padding of the rewrite's own making.
  const bool isInput = &side == sides.data();
  bool pads = side.alwaysPads;
  for (unsigned axis : axes) {
    bool covers = coversAxis(side, axis);
    for (unsigned variable : privateVariables(side, axis)) {
      const AffineExpr excess = simplify(extents[variable] - shapeOf(side.source)[axis]);
      pads |= isInput && covers && rangeOf(excess, {}).low > 0;
      folded.push_back(index.size());
      renamed[variable] = addAxis(covers ? shapeOf(side.source)[axis] : extents[variable], zero);
    }
    terms.index[axis] =
        covers ? getAffineDimExpr(folded.back(), context()) : side.index[axis].replaceDims(renamed);
  }
  Exprs margins;
  for (const Crop &crop : llvm::make_filter_range(crops, isAbsorbed))
    margins.push_back(crop.condition.replaceDims(renamed));
  llvm::erase_if(crops, isAbsorbed);
  AffineExpr count = margins.empty() ? side.count : AffineExpr();
  for (unsigned variable : summed)
    count = count ? simplify(count * extents[variable]) : count;
  work += rewriter.usualCount(terms.extents);
  side = {sumTerms(terms, folded, margins, std::exchange(share, 1), rewriter), index, true, pads,
          count};
  for (unsigned variable : summed)
    extents[variable] = zero + 1;
  return true;
}

bool SummedProduct::sumSides(double smallSize, Rewriter &rewriter) {
  for (Side &side : sides) {
    double limit = std::max(rewriter.usualCount(shapeOf(storageOf(side.source))) / 2, smallSize);
    // Overlapping windows multiply the reads, so a large tensor takes their axes one at a time.
    while (true) {
      Axes disjoint, overlapping;
      double reads = 1;
      for (auto [axis, size] : llvm::enumerate(shapeOf(side.source))) {
        double along = rewriter.usualCount(size);
        if (!privateVariables(side, axis).empty()) {
          Window alone{side.source, extents, {side.index[axis]}};
          double read =
              coversAxis(side, axis) ? along : rewriter.usualCount(alone.narrowed().extents);
          (read > along ? overlapping : disjoint).push_back(axis);
          along = read;
        }
        reads *= along;
      }
      Axes axes = disjoint;
      if (reads <= kSmallTensor)
        axes.append(overlapping);
      else if (axes.empty() && !overlapping.empty())
        axes.push_back(overlapping.front());
      if (axes.empty())
        break;
      if (!sumAxes(side, axes, limit, rewriter))
        return false;
    }
  }
  return true;
}

Value SummedProduct::build(ArrayRef<StringLiteral> marks, Rewriter &rewriter) const {
  AffineExpr zero = getAffineConstantExpr(0, context());
  Exprs shape, renamed(extents.size(), zero);
  Axes folded;
  for (Role role : {Role::Kept, Role::Summed, Role::Contracted}) {
    for (auto [variable, extent] : llvm::enumerate(extents)) {
      if (roles[variable] != role || (role == Role::Summed && extent == 1))
        continue;
      if (role != Role::Kept)
        folded.push_back(shape.size());
      renamed[variable] = getAffineDimExpr(shape.size(), context());
      shape.push_back(extent);
    }
  }
  auto rename = [&](ArrayRef<AffineExpr> exprs) {
    Exprs result;
    for (AffineExpr expr : exprs)
      result.push_back(simplify(expr.replaceDims(renamed), shape));
    return result;
  };
  Window lhs = Window{sides[0].source, shape, rename(sides[0].index), 0}.narrowed();
  Window rhs = Window{sides[1].source, shape, rename(sides[1].index), 0}.narrowed();
  for (auto [left, right, extent] : llvm::zip(lhs.extents, rhs.extents, shape))
    if (right == 1)
      left = extent;
  Exprs conditions = live;
  for (const Crop &crop : crops)
    conditions.push_back(crop.condition);

  // An infinity times terms of both signs is NaN, but times their sum it is infinite. So what meets
  // a sum must hold no infinity. If that is a large tensor, the product is looked at instead.
  rewriter.setLocation(location);
  bool guardsProduct = false;
  for (auto [operand, other] : {std::pair(&lhs, &sides[1]), std::pair(&rhs, &sides[0])}) {
    if (other->isSummed && usualElementsOf(operand->source) <= kSmallTensor)
      operand->source = rewriter.infinityToNaN(operand->source);
    else
      guardsProduct |= other->isSummed;
  }
  Value left = rewriter.view(lhs), right = rewriter.view(rhs);
  Value product = rewriter.contract(left, right, folded, rename(conditions));
  for (StringRef mark : marks)
    product.getDefiningOp()->setAttr(mark, UnitAttr::get(context()));
  product = multiply(product, share, rewriter);
  Window result{guardsProduct ? rewriter.infinityToNaN(product) : product, resultShape,
                resultIndex};
  result.index.resize(shape.size(), zero);
  return rewriter.view(result);
}

} // namespace fusec::rewrites
