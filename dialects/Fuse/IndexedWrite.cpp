#include "Fuse/IndexedWrite.h"

#include "Fuse/Elements.h"
#include "Fuse/IndexExpr.h"

using namespace mlir;

namespace fusec::fuse {
namespace {

using Exprs = IndexedWrite::Exprs;

/// Up to so many places, or terms for one row of places, comparing them all costs less than a sort.
constexpr int64_t kFewPlaces = 8, kFewTerms = 4;

bool isAtMost(AffineExpr size, int64_t most) { return rangeOf(size, {}).high <= most; }

/// The check whose elements `value` shows, if there is one.
CheckOp checkBehind(Value value) {
  for (ViewOp view; (view = value.getDefiningOp<ViewOp>()) && !view.getFill();)
    value = view.getSource();
  return value.getDefiningOp<CheckOp>();
}

/// `value` as an expression of its indices, plus a part that is the same all along `axis`. Where it
/// passes `check`, it is that before any wrapping.
std::optional<AffineExpr> countingPartOf(Value value, unsigned axis, CheckOp check) {
  Operation *op = value.getDefiningOp();
  if (op == check)
    return countingPartOf(check.getIndices(), axis, check);
  if (typeOf(value).isUnit(axis))
    return getAffineConstantExpr(0, value.getContext());
  if (auto counter = dyn_cast_if_present<IotaOp>(op))
    return counter.getIndex().getResult(0);
  if (auto view = dyn_cast_if_present<ViewOp>(op); view && !view.getFill()) {
    const ArrayRef<AffineExpr> index = view.getIndex().getResults();
    auto moves = [&](AffineExpr expr) { return expr.isFunctionOfDim(axis); };
    if (llvm::count_if(index, moves) != 1)
      return std::nullopt;
    const std::optional<AffineExpr> inner =
        countingPartOf(view.getSource(), llvm::find_if(index, moves) - index.begin(), check);
    return inner ? std::optional(inner->replaceDims(index)) : std::nullopt;
  }
  auto map = dyn_cast_if_present<MapOp>(op);
  if (!map || !llvm::all_of(map.getInputs(), [](Value input) {
        return typeOf(input).getElementType().isInteger(64);
      }))
    return std::nullopt;
  // Following only one operand keeps the search linear.
  const auto varying = llvm::filter_to_vector(
      map.getInputs(), [&](Value input) { return !typeOf(input).isUnit(axis); });
  return map.getFunction() == "add" && varying.size() == 1 ? countingPartOf(varying[0], axis, check)
                                                           : std::nullopt;
}

class Writer {
public:
  Writer(const IndexedWrite &write, OpBuilder &builder, Location location)
      : write(write), builder(builder), location(location), wide(builder.getI64Type()) {
    for (unsigned axis = 0; axis < write.shape.size(); ++axis) {
      const bool isKept = llvm::is_contained(write.index, dim(axis));
      const bool varies =
          llvm::any_of(write.picks, [&](Value pick) { return !typeOf(pick).isUnit(axis); });
      if (write.shape[axis] != 1)
        (!isKept ? brought : varies ? batch : row).push_back(axis);
    }
  }

  Value run() {
    if (llvm::is_contained(write.shape, size(0)) || llvm::is_contained(write.partShape, size(0)))
      return write.base;
    const bool isWhole = ArrayRef(write.partShape) == typeOf(write.base).getShape() &&
                         write.partIndex == everyIndex(write.partShape);
    if (write.inPlace || !isWhole)
      return scatter();
    const AffineExpr terms = total(write.shape, brought);
    if (write.monoid == "last" && terms == 1 && reachesAll())
      return compare(write.base);
    if (write.monoid != "sum" || !reachesAll() ||
        (!isAtMost(terms, kFewTerms) && !isAtMost(total(write.partShape, write.axes), kFewPlaces)))
      return scatter();
    return write.isBaseZero ? compare({}) : map("add", {write.base, compare({})}, stepType());
  }

private:
  AffineExpr size(int64_t value) { return builder.getAffineConstantExpr(value); }
  AffineExpr dim(size_t axis) { return builder.getAffineDimExpr(axis); }

  template <class Axes>
  AffineExpr total(ArrayRef<AffineExpr> shape, const Axes &axes) {
    AffineExpr count = size(1);
    for (auto axis : axes)
      count = count * shape[axis];
    return simplify(count);
  }

  Exprs everyIndex(ArrayRef<AffineExpr> shape) {
    return llvm::map_to_vector(llvm::seq(shape.size()),
                               [&](size_t axis) { return shape[axis] == 1 ? size(0) : dim(axis); });
  }

  AffineMap mapOver(ArrayRef<AffineExpr> shape, ArrayRef<AffineExpr> index) {
    const Exprs simple =
        llvm::map_to_vector(index, [&](AffineExpr expr) { return simplify(expr, shape); });
    const AffineMap map = AffineMap::inferFromExprList({simple}, builder.getContext()).front();
    return AffineMap::get(shape.size(), map.getNumSymbols(), simple, builder.getContext());
  }

  /// `source`, which may broadcast, at `index`.
  Value view(Value source, ArrayRef<AffineExpr> shape, Exprs index) {
    for (auto [axis, coordinate] : llvm::enumerate(index))
      coordinate = typeOf(source).isUnit(axis) ? size(0) : coordinate;
    return ViewOp::create(builder, location,
                          TensorType::get(shape, typeOf(source).getElementType()), source,
                          mapOver(shape, index), FloatAttr());
  }

  /// The same, with size 1 on the axes along which that would only repeat itself.
  Value narrowView(Value source, ArrayRef<AffineExpr> shape, const Exprs &index) {
    Exprs narrow(shape.size(), size(1));
    for (auto [axis, coordinate] : llvm::enumerate(index))
      if (!typeOf(source).isUnit(axis))
        for (unsigned used : variablesOf(coordinate))
          narrow[used] = shape[used];
    return view(source, narrow, index);
  }

  Value broadcast(Value source, ArrayRef<AffineExpr> shape) {
    return typeOf(source).getShape() == shape ? source : view(source, shape, everyIndex(shape));
  }

  Value number(double value, size_t rank, Type element) {
    return ConstantOp::create(builder, location, TensorType::get(Exprs(rank, size(1)), element),
                              APFloat(value));
  }

  Value iota(AffineExpr expr, ArrayRef<AffineExpr> extents) {
    Exprs shape(extents.size(), size(1));
    for (unsigned axis : variablesOf(expr))
      shape[axis] = extents[axis];
    return IotaOp::create(builder, location, TensorType::get(shape, wide), mapOver(shape, expr));
  }

  Value map(StringRef function, ValueRange operands, Type element) {
    Exprs shape(typeOf(operands.front()).getShape());
    for (Value operand : operands)
      for (auto [whole, own] : llvm::zip_equal(shape, typeOf(operand).getShape()))
        whole = whole == 1 ? own : whole;
    return MapOp::create(builder, location, TensorType::get(shape, element), function, operands);
  }

  /// The pick for the part's `axis`, as the gather takes it.
  Value inside(Value pick, int64_t axis) {
    if (checkBehind(pick))
      return pick;
    const Value zero = number(0, write.shape.size(), wide);
    const Value limit = iota(write.partShape[axis], write.shape);
    pick = map("where", {map("lt", {pick, limit}, builder.getI1Type()), pick, zero}, wide);
    return map("maximum", {pick, zero}, wide);
  }

  /// The steps of an operator on real numbers stay wide.
  Type stepType() const {
    return isInteger(write.base) ? typeOf(write.base).getElementType() : registerTypeOf(write.base);
  }

  /// Whether every element of the part is some place's.
  bool reachesAll() const {
    for (auto [axis, index, extent] : llvm::enumerate(write.index, write.partShape))
      if (auto variable = dyn_cast<AffineDimExpr>(index);
          !llvm::is_contained(write.axes, static_cast<int64_t>(axis)) &&
          (variable ? extent != write.shape[variable.getPosition()] : extent != 1))
        return false;
    return true;
  }

  /// Whether, for each axis that the picks bring, one of them counts along it and along no other.
  bool isDistinct() {
    return llvm::all_of(brought, [&](unsigned axis) {
      return llvm::any_of(llvm::zip_equal(write.picks, write.axes), [&](auto entry) {
        auto [pick, indexed] = entry;
        CheckOp check = checkBehind(pick);
        if (!check || total(typeOf(pick).getShape(), brought) != write.shape[axis])
          return false;
        const std::optional<AffineExpr> counter = countingPartOf(pick, axis, check);
        if (!counter || simplify(*counter - dim(axis), write.shape).isFunctionOfDim(axis))
          return false;
        // A run that starts from the end meets itself only if it is longer than the axis.
        const AffineExpr spare = simplify(write.partShape[indexed] - write.shape[axis]);
        return !check.getWraps() || rangeOf(spare, {}).low >= 0 ||
               (write.monoid == "last" && write.picks.size() == 1 && batch.empty() &&
                brought.size() == 1);
      });
    });
  }

  /// With `old`, the one term where it is picked, and elsewhere that; without, the sum of the
  /// terms.
  Value compare(Value old) {
    // The terms have the part's axes, and then those that the picks bring.
    Exprs extents = write.partShape, from(write.shape.size(), size(0));
    for (auto [axis, coordinate] : llvm::enumerate(write.index))
      if (auto variable = dyn_cast<AffineDimExpr>(coordinate))
        from[variable.getPosition()] = dim(axis);
    SmallVector<int64_t> summed;
    for (unsigned axis : brought) {
      from[axis] = dim(summed.emplace_back(extents.size()));
      extents.push_back(write.shape[axis]);
    }
    const Value other = old ? old : number(0, extents.size(), stepType());
    Value terms = narrowView(write.terms, extents, from);
    for (auto [axis, pick] : llvm::zip_equal(write.axes, write.picks)) {
      const Value isPicked =
          map("eq", {narrowView(inside(pick, axis), extents, from), iota(dim(axis), extents)},
              builder.getI1Type());
      terms = map("where", {isPicked, terms, other}, stepType());
    }
    if (summed.empty())
      return terms;
    Exprs shape(typeOf(terms).getShape());
    for (int64_t axis : summed)
      shape[axis] = extents[axis];
    terms = broadcast(terms, shape);
    for (int64_t axis : summed)
      shape[axis] = size(1);
    auto sums = ReduceOp::create(builder, location, TensorType::get(shape, registerTypeOf(terms)),
                                 "sum", terms, summed);
    return view(sums.getResult(0), ArrayRef(shape).drop_back(summed.size()), everyIndex(shape));
  }

  /// Gives `coordinates` the values with which, on `axes` of `shape`, they spell index 0.
  template <class Axes>
  void spell(ArrayRef<AffineExpr> shape, const Axes &axes, Exprs &coordinates) {
    for (size_t next = 0; next < axes.size(); ++next) {
      const AffineExpr above = dim(0).floorDiv(total(shape, ArrayRef(axes).drop_front(next + 1)));
      coordinates[axes[next]] = next == 0 ? above : above % shape[axes[next]];
    }
  }

  Value scatter() {
    // A batch is a part of the place, and every axis that is not a row's counts terms.
    SmallVector<unsigned> counting = batch;
    llvm::append_range(counting, brought);
    llvm::sort(counting);
    Exprs shape{total(write.shape, counting)}, from(write.shape.size(), size(0));
    spell(write.shape, counting, from);
    for (unsigned axis : row) {
      from[axis] = dim(shape.size());
      shape.push_back(write.shape[axis]);
    }

    Value keys;
    SmallVector<unsigned> placing;
    Exprs at =
        llvm::map_to_vector(write.index, [&](AffineExpr index) { return index.replaceDims(from); });
    for (auto [axis, index] : llvm::enumerate(write.index)) {
      const auto *picked = llvm::find(write.axes, static_cast<int64_t>(axis));
      auto variable = dyn_cast<AffineDimExpr>(index);
      Value own;
      if (picked != write.axes.end())
        own = inside(write.picks[picked - write.axes.begin()], *picked);
      else if (variable && llvm::is_contained(batch, variable.getPosition()))
        own = iota(index, write.shape);
      else
        continue;
      placing.push_back(axis);
      keys = !keys ? own
                   : map("add",
                         {map("mul", {keys, iota(write.partShape[axis], write.shape)}, wide), own},
                         wide);
    }
    spell(write.partShape, placing, at);
    Exprs column(shape.size(), size(1)), placed = shape;
    column.front() = shape.front();
    placed.front() = total(write.partShape, placing);
    keys = keys ? view(keys, column, from) : number(0, shape.size(), wide);
    at = llvm::map_to_vector(write.partIndex,
                             [&](AffineExpr index) { return index.replaceDims(at); });
    return ScatterOp::create(builder, location, write.base.getType(), write.monoid,
                             view(write.terms, shape, from), keys, write.base,
                             mapOver({}, placed.front()), mapOver(placed, at), isDistinct());
  }

  const IndexedWrite &write;
  OpBuilder &builder;
  Location location;
  Type wide;
  /// The axes of the terms: those that the part lacks, those that it has and some pick varies with,
  /// and the others.
  SmallVector<unsigned> brought, batch, row;
};

} // namespace

IndexedWrite IndexedWrite::of(GatherOp gather, StringRef monoid, Value base, Value terms) {
  const ArrayRef<AffineExpr> part = gather.getSource().getType().getShape();
  IndexedWrite write{.monoid = monoid,
                     .base = base,
                     .partShape = Exprs(part),
                     .shape = Exprs(gather.getType().getShape()),
                     .index = Exprs(gather.getIndex().getResults()),
                     .axes = SmallVector<int64_t>(gather.getAxes()),
                     .picks = gather.getIndices(),
                     .terms = terms};
  for (auto [axis, size] : llvm::enumerate(part))
    write.partIndex.push_back(size == 1 ? size - 1 : getAffineDimExpr(axis, gather.getContext()));
  return write;
}

Value IndexedWrite::build(OpBuilder &builder, Location location) const {
  return Writer(*this, builder, location).run();
}

} // namespace fusec::fuse
