#include "Grouping/ChainDraft.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"
#include "Grouping/Shrinks.h"
#include "Grouping/StreamParts.h"
#include "Loops/ChainCost.h"
#include "Loops/Work.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// Bounds the search above a value, so that compile time stays linear in the program.
static constexpr size_t kMaxSearch = 64;
/// What each further fold adds to the time of the longest, as a share of its own.
static constexpr double kSharedLoopShare = 0.4;

/// `value`, and the maps and views above it with their operands.
static SetVector<Value> mapsAbove(Value value) {
  SetVector<Value> found;
  found.insert(value);
  for (size_t next = 0; next < std::min(found.size(), kMaxSearch); ++next)
    if (isa_and_present<MapOp, ViewOp>(found[next].getDefiningOp()))
      found.insert_range(found[next].getDefiningOp()->getOperands());
  return found;
}

static bool isMadeOfPositions(Value value) {
  const SetVector<Value> above = mapsAbove(value);
  return above.size() < kMaxSearch &&
         llvm::all_of(
             above,
             [](Value one) {
               return isa_and_present<MapOp, ViewOp, IotaOp, ConstantOp, RandomOp>(
                   one.getDefiningOp());
             });
}

static ArrayRef<int64_t> axesOf(Operation *fold) {
  auto product = dyn_cast<ContractOp>(fold);
  return product ? product.getAxes() : cast<ReduceOp>(fold).getAxes();
}

/// The last of the folded axes that is longer than 1. Any other makes the review fail.
static unsigned foldedAxisOf(Operation *fold) {
  unsigned found = axesOf(fold).front();
  for (int64_t axis : axesOf(fold))
    found = typeOf(fold->getOperand(0)).isUnit(axis) ? found : axis;
  return found;
}

static Type storedTypeOf(Value operand) { return typeOf(skipViews(operand)).getElementType(); }

ChainDraft::ChainDraft(const Family &family, int64_t number, Settings settings)
    : family(family), settings(settings), builder(family.inner.front()) {
  this->number = builder.getI64IntegerAttr(number);
}

ChainDraft::~ChainDraft() { eraseFrom(0); }

void ChainDraft::eraseFrom(size_t count) {
  while (made.size() > count)
    if (Operation *last = made.pop_back_val(); last->use_empty())
      last->erase();
}

double ChainDraft::cycles() const { return state.longest + state.others; }

Operation *ChainDraft::clone(Operation *op, ValueRange operands, bool isInLoop) {
  // Each copy follows its original, and all that was made for its operands.
  Operation *last = op;
  for (Value operand : operands)
    if (Operation *source = operand.getDefiningOp(); source && last->isBeforeInBlock(source))
      last = source;
  builder.setInsertionPointAfter(last);
  Operation *copy = made.emplace_back(builder.clone(*op));
  copy->setOperands(operands);
  if (isInLoop)
    copy->setAttr(kChain, number);
  return copy;
}

Value ChainDraft::retyped(Value operand, Type element) {
  const TensorType type = typeOf(operand);
  if (type.getElementType() == element)
    return operand;
  builder.setInsertionPointAfterValue(operand);
  return create<ViewOp>(operand.getLoc(), TensorType::get(type.getShape(), element), operand,
                        builder.getMultiDimIdentityMap(type.getRank()), FloatAttr());
}

Value ChainDraft::tileOperand(Value operand, unsigned depth) {
  const Type element = typeOf(operand).getElementBytes() == 2 || !storedTypeOf(operand).isFloat()
                           ? typeOf(operand).getElementType()
                           : storedTypeOf(operand);
  if (!settings.copiesOperands)
    return retyped(operand, element);
  // The copy has its depth last, in whole units of the copy engine.
  const TensorType type = typeOf(operand);
  SmallVector<unsigned> order = llvm::to_vector(llvm::seq(type.getRank()));
  std::rotate(order.begin() + depth, order.begin() + depth + 1, order.end());
  const AffineMap forward = AffineMap::getPermutationMap(order, builder.getContext());
  SmallVector<AffineExpr> shape = applyPermutationMap(forward, type.getShape());
  shape.back() = simplify(shape.back().ceilDiv(8) * 8);
  const TensorType padded = TensorType::get(shape, element);
  const Location location = skipViews(operand).getLoc();
  builder.setInsertionPointAfterValue(operand);
  Value copy = create<ViewOp>(location, padded, operand, inversePermutation(forward),
                              builder.getF64FloatAttr(0));
  copy = create<MapOp>(location, padded, "store", copy);
  state.others +=
      kLaunchCycles + 2.3 * usualElementsOf(copy) * padded.getElementBytes() / kMemoryBytesPerCycle;
  return create<ViewOp>(location, TensorType::get(type.getShape(), element), copy, forward,
                        FloatAttr());
}

bool ChainDraft::needsOwnFold(Value value) {
  const auto [place, isNew] = needs.try_emplace(value);
  if (isNew)
    place->second = llvm::any_of(mapsAbove(value), [&](Value above) {
      return above.getDefiningOp<ReduceOp>() && state.copies.contains(above);
    });
  return place->second;
}

Value ChainDraft::copyOf(Value value) {
  if (state.copies.contains(value))
    return state.copies.lookup(value);
  const bool isInLoop = family.values.contains(value);
  if (!isInLoop && !needsOwnFold(value))
    return value;
  Operation *op = value.getDefiningOp();
  const bool isProduct = isa<ContractOp>(op);
  const auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return isProduct ? tileOperand(operand, foldedAxisOf(op)) : copyOf(operand);
  });
  Operation *copy = clone(op, operands, isInLoop);
  if (isProduct)
    copy->setAttr(kInner, builder.getUnitAttr());
  if (!isInLoop)
    state.replaced.push_back(value);
  state.copies.map(value, copy->getResult(0));
  return copy->getResult(0);
}

// A factor that is the same for all terms of a sum can leave it. Only one that shrinks terms with
// an exponential does: without any other, they might underflow or overflow. `index` finds the
// element of `value` for each term.
Value ChainDraft::withoutFactors(Value value, AffineMap index) {
  if (!family.values.contains(value) || !needsOwnFold(value))
    return copyOf(value);
  Operation *op = value.getDefiningOp();
  if (auto view = dyn_cast<ViewOp>(op)) {
    const auto composed = llvm::map_to_vector(view.getIndex().getResults(), [&](AffineExpr expr) {
      return simplify(expr.replaceDims(index.getResults()), terms);
    });
    const AffineMap deeper =
        AffineMap::get(terms.size(), index.getNumSymbols(), composed, op->getContext());
    return clone(op, withoutFactors(view.getSource(), deeper), true)->getResult(0);
  }
  const StringRef function = cast<MapOp>(op).getFunction();
  const bool divides = function == "div" || function == "quotient";
  if (function != "mul" && !divides && function != "convert" && !function.starts_with("round_"))
    return copyOf(value);
  SmallVector<Value> operands(op->getOperands());
  for (size_t place = divides ? 1 : 0; operands.size() > 1 && place < 2; ++place) {
    const Value factor = operands[place], rest = operands[1 - place];
    SmallVector<AffineExpr> at(index.getResults()), shape(terms);
    for (auto [axis, coordinate] : llvm::enumerate(at))
      coordinate = typeOf(factor).isUnit(axis) ? builder.getAffineConstantExpr(0) : coordinate;
    if (setOf(at).test(stream) || !needsOwnFold(factor) || !family.values.contains(rest) ||
        !shrinks(factor, divides, [&](Value fold) { return state.copies.contains(fold); }))
      continue;
    for (auto [axis, size] : llvm::enumerate(shape))
      size = setOf(at).test(axis) ? size : builder.getAffineConstantExpr(1);
    const Value source = copyOf(factor);
    builder.setInsertionPointAfterValue(source);
    factors.push_back(
        {divides ? "div" : "mul",
         create<ViewOp>(source.getLoc(), TensorType::get(shape, builder.getF32Type()), source,
                        AffineMap::get(terms.size(), index.getNumSymbols(), at, op->getContext()),
                        FloatAttr())});
    return withoutFactors(rest, index);
  }
  for (auto [place, operand] : llvm::enumerate(operands))
    operand = place == 0 || !divides ? withoutFactors(operand, index) : copyOf(operand);
  return clone(op, operands, true)->getResult(0);
}

Value ChainDraft::applyFactors(Value sum, Type element) {
  const Location location = sum.getLoc();
  const TensorType type = typeOf(sum);
  const SmallVector<AffineExpr> unit(type.getRank(), builder.getAffineConstantExpr(1));
  auto number = [&](double value) {
    return create<ConstantOp>(location, TensorType::get(unit, builder.getF32Type()),
                              APFloat(value));
  };
  builder.setInsertionPointAfterValue(sum);
  for (auto [function, value] : factors) {
    const Type own = value.getType();
    if (function == "div")
      value = create<MapOp>(location, own, "div", ValueRange{number(1), value});
    // An empty sum is 0 whatever its factors are.
    if (rangeOf(terms[stream], {}).low <= 0) {
      const auto symbols =
          sum.getParentRegion()->getParentOfType<ProgramOp>().getSignature().getDims().size();
      const Value count = create<IotaOp>(location, TensorType::get(unit, builder.getF32Type()),
                                         AffineMap::get(unit.size(), symbols, terms[stream]));
      value = create<MapOp>(location, own, "where", ValueRange{count, value, number(0)});
    }
    sum = create<MapOp>(location, type, "mul", ValueRange{sum, value});
  }
  sum.setType(TensorType::get(type.getShape(), element));
  return sum;
}

// Results that lie alike can share a loop, and leave it as whole lines.
Value ChainDraft::withColumnsLast(Value sum, Value operand) {
  const TensorType type = typeOf(sum);
  SmallVector<unsigned> order = llvm::to_vector(llvm::seq(type.getRank()));
  std::ranges::stable_partition(
      order, [&](unsigned axis) { return !type.isUnit(axis) && !typeOf(operand).isUnit(axis); });
  if (llvm::is_sorted(
          llvm::filter_to_vector(order, [&](unsigned axis) { return !type.isUnit(axis); })))
    return sum;
  const AffineMap forward = AffineMap::getPermutationMap(order, builder.getContext());
  const auto laid =
      TensorType::get(applyPermutationMap(forward, type.getShape()), type.getElementType());
  builder.setInsertionPointAfterValue(sum);
  Value turned = create<ViewOp>(sum.getLoc(), laid, sum, inversePermutation(forward), FloatAttr());
  turned = create<MapOp>(sum.getLoc(), laid, "convert", turned);
  return create<ViewOp>(sum.getLoc(), type, turned, forward, FloatAttr());
}

Operation *ChainDraft::copyFold(Operation *fold) {
  auto product = dyn_cast<ContractOp>(fold);
  const unsigned place = family.values.contains(fold->getOperand(0)) ? 0 : 1;
  const Value operand = fold->getOperand(place);
  needs.clear();
  factors.clear();
  terms.assign(typeOf(operand).getShape());
  stream = foldedAxisOf(fold);
  const size_t symbols = fold->getParentOfType<ProgramOp>().getSignature().getDims().size();
  const AffineMap identity =
      AffineMap::get(terms.size(), symbols,
                     builder.getMultiDimIdentityMap(terms.size()).getResults(), fold->getContext());
  SmallVector<Value> operands(fold->getOperands());
  const bool isSum = product || cast<ReduceOp>(fold).getMonoid() == "sum";
  operands[place] = isSum ? withoutFactors(operand, identity) : copyOf(operand);
  const Type element = typeOf(fold->getResult(0)).getElementType();
  if (product) {
    Value &values = operands[1 - place] = tileOperand(operands[1 - place], stream);
    // Terms may be rounded to 16 bits if they have those, or if their sum will be.
    const Type narrow = typeOf(values).getElementType();
    if (element == narrow || typeOf(operand).getElementType() == narrow)
      operands[place] = retyped(operands[place], narrow);
  }
  if (settings.sharesStream)
    return isSum && factors.empty() ? foldInParts(fold, operands, place) : nullptr;
  Operation *copy = clone(fold, operands, true);
  state.copies.map(fold->getResults(), copy->getResults());
  if (Value sum = copy->getResult(0); !factors.empty()) {
    sum.setType(TensorType::get(typeOf(sum).getShape(), builder.getF32Type()));
    state.copies.map(fold->getResult(0), applyFactors(sum, element));
  }
  if (product)
    state.copies.map(fold->getResult(0),
                     withColumnsLast(state.copies.lookup(fold->getResult(0)), operand));
  llvm::append_range(state.replaced, fold->getResults());
  return copy;
}

Operation *ChainDraft::foldInParts(Operation *fold, MutableArrayRef<Value> operands,
                                   unsigned place) {
  const std::optional<StreamParts> parts = StreamParts::of(fold, axesOf(fold), operands[place]);
  if (!parts)
    return nullptr;
  const Location location = fold->getLoc();
  for (Value &operand : operands) {
    const auto [type, index] = parts->viewOf(typeOf(operand));
    builder.setInsertionPointAfterValue(operand);
    operand = create<ViewOp>(location, type, operand, index, FloatAttr());
  }
  const TensorType whole = typeOf(fold->getResult(0));
  auto withParts = [&](AffineExpr count) {
    SmallVector<AffineExpr> shape{count};
    llvm::append_range(shape, whole.getShape());
    return TensorType::get(shape, builder.getF32Type());
  };
  Operation *copy = clone(fold, operands, true);
  copy->setAttr("axes", builder.getDenseI64ArrayAttr(parts->stream + 1));
  Value sums = copy->getResult(0);
  sums.setType(withParts(parts->count));
  state.others += kLaunchCycles + usualBytesOf(sums) / kMemoryBytesPerCycle;
  if (isa<ContractOp>(fold))
    sums = withColumnsLast(sums, operands[place]);
  builder.setInsertionPointAfterValue(sums);
  const AffineExpr zero = builder.getAffineConstantExpr(0);
  auto total = create<ReduceOp>(location, withParts(zero + 1), "sum", sums, ArrayRef<int64_t>{0});
  const Value squeezed = create<ViewOp>(
      location, TensorType::get(whole.getShape(), builder.getF32Type()), total.getResult(0),
      builder.getMultiDimIdentityMap(whole.getRank()).insertResult(zero, 0), FloatAttr());
  state.copies.map(fold->getResult(0), Value(create<MapOp>(location, whole, "convert", squeezed)));
  state.replaced.push_back(fold->getResult(0));
  return copy;
}

bool ChainDraft::review(Operation *copy) {
  const LoopGraph graph(SmallVector<Value>(copy->getResults()), [&](Value value) {
    Operation *op = value.getDefiningOp();
    if (isPinned(value))
      return true;
    return !isa<ViewOp>(op) && !llvm::is_contained(made, op) && !isMadeOfPositions(value);
  });
  const std::optional<Chain> chain = Chain::of(graph);
  if (!chain || (chain->exponential ? !settings.movesFactors : !factors.empty()))
    return false;
  state.isRewritten |= chain->exponential != nullptr;
  bool sharesProduct = state.streamed.empty();
  for (const Chain::Inner &inner : chain->inner) {
    const unsigned operand = inner.product->operands[0].node == inner.columns ? 0 : 1;
    const auto [place, isNew] = state.streamed.try_emplace(inner.product->op(), operand);
    sharesProduct |= !isNew;
    if (place->second != operand)
      return false;
  }
  const auto ranked = rankChain(graph);
  if (ranked.empty() || !sharesProduct)
    return false;
  // A reduction costs little beside a fold that needs it.
  const double cycles = ranked.front().first;
  const bool isProduct = isa<ContractOp>(copy),
             hadProduct = llvm::any_of(ArrayRef(state.replaced).drop_back(),
                                       [](Value old) { return old.getDefiningOp<ContractOp>(); });
  state.others += isProduct && hadProduct ? kSharedLoopShare * std::min(cycles, state.longest) : 0;
  state.longest = std::max(cycles, state.longest);
  return true;
}

bool ChainDraft::attempt(function_ref<Operation *()> copy) {
  State before = state;
  const size_t count = made.size();
  if (Operation *last = copy(); last && review(last))
    return true;
  state = std::move(before);
  eraseFrom(count);
  return false;
}

bool ChainDraft::tryAdd(Operation *fold) {
  return attempt([&] { return copyFold(fold); });
}

bool ChainDraft::tryStore(Value value) {
  return attempt([&] {
    const Value terms = copyOf(value);
    builder.setInsertionPointAfterValue(terms);
    auto stored = create<MapOp>(value.getLoc(), value.getType(), "convert", terms);
    stored->setAttr(kChain, number);
    state.copies.map(value, stored.getResult());
    state.replaced.push_back(value);
    return stored;
  });
}

void ChainDraft::commit() {
  for (Value original : state.replaced)
    original.replaceAllUsesWith(state.copies.lookup(original));
  // What is left unused goes with the originals.
  made.clear();
}

} // namespace fusec
