// A thread's integer arithmetic: 32 bits where the ranges allow, and no check that cannot fail.

#include "Lowering/Thread.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace mlir;

namespace fusec::lowering {

using namespace fuse;
using arith::CmpIPredicate;

/// `clampToInt` keeps the order with numbers below this.
static constexpr int64_t kNear = 1 << 30;

Value Thread::integer(int64_t value, unsigned bits) {
  if (!llvm::isInt<32>(value))
    bits = 64;
  return arith::ConstantOp::create(builder, named(),
                                   builder.getIntegerAttr(builder.getIntegerType(bits), value));
}

Value Thread::builtin(StringRef variable, const Twine &name) {
  return kernel::BuiltinOp::create(builder, named(name), builder.getI32Type(), variable);
}

void Thread::abbreviate(AffineExpr sum, StringRef name) {
  LinearForm form = LinearForm::of(sum);
  if (form.terms.size() > 1)
    abbreviations.push_back({form, name.str()});
}

Value Thread::valueOf(Abbreviation &abbreviation) {
  AffineExpr sum = abbreviation.sum.toExpr(builder.getContext());
  for (Value value : abbreviation.values)
    if (sees(value.getParentBlock(), setOf(sum)))
      return value;
  hoist(setOf(sum), [&] { abbreviation.values.push_back(compute(sum, abbreviation.name, false)); });
  return abbreviation.values.back();
}

static unsigned positionIn(SetVector<Value> &values, Value value) {
  values.insert(value);
  return llvm::find(values, value) - values.begin();
}

/// `expr` with its variables and symbols renumbered as the operands of a `kernel.index`.
AffineExpr Thread::overOperands(AffineExpr expr, Operands &operands) {
  auto operand = [&](Value value) {
    return builder.getAffineDimExpr(positionIn(operands.dims, value));
  };
  if (auto variable = dyn_cast<AffineDimExpr>(expr))
    return operand(valueOf(variable.getPosition()));
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr)) {
    unsigned dim = symbol.getPosition();
    Value size = bindArgument(
        builder.getAttr<kernel::BindingAttr>("dim", dim, false, 0, kernel::TensorMapAttr(), false),
        builder.getI64Type(), func.getParentOp().getSignature().getDims()[dim].getName());
    return builder.getAffineSymbolExpr(positionIn(operands.symbols, size));
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr;
  const AffineExprKind kind = expr.getKind();
  const AffineExpr left = binary.getLHS(), divisor = binary.getRHS();
  AffineExpr right = overOperands(divisor, operands);
  if (kind == AffineExprKind::Add || kind == AffineExprKind::Mul)
    return getAffineBinaryOpExpr(kind, overOperands(left, operands), right);

  // An open size can be 0, and then no quotient by it is used.
  Value atLeastOne;
  if (rangeOf(divisor, variables.extents).low < 1) {
    const Value size = index(divisor);
    atLeastOne = arith::MaxSIOp::create(builder, named(), size,
                                        integer(1, size.getType().getIntOrFloatBitWidth()));
    right = builder.getAffineSymbolExpr(positionIn(operands.symbols, atLeastOne));
  }
  const int64_t low = rangeOf(left, variables.extents).low;
  if (low >= 0)
    return getAffineBinaryOpExpr(kind, overOperands(left, operands), right);

  // C rounds a negative quotient the other way, so the dividend is lifted by whole divisors.
  const std::optional<int64_t> known = asConstant(right);
  if (known && low > -Interval::kUnbounded) {
    const int64_t lift = llvm::divideCeilSigned(-low, *known);
    return getAffineBinaryOpExpr(kind, operand(index(left + lift * *known)), right) -
           (kind == AffineExprKind::Mod ? 0 : lift);
  }
  // With open sizes, no lift is known to be enough.
  const Value dividend = index(left);
  return operand(apply(kind == AffineExprKind::Mod ? "floorRemainder" : "floorQuotient",
                       {dividend, atLeastOne ? atLeastOne : index(divisor)}, {},
                       builder.getI64Type()));
}

/// Splits a product into the factors that vary and those that are sizes.
static void separateFactors(AffineExpr atom, AffineExpr &varying, AffineExpr &size) {
  if (atom.getKind() == AffineExprKind::Mul) {
    separateFactors(cast<AffineBinaryOpExpr>(atom).getLHS(), varying, size);
    separateFactors(cast<AffineBinaryOpExpr>(atom).getRHS(), varying, size);
    return;
  }
  AffineExpr &side = atom.isSymbolicOrConstant() ? size : varying;
  side = side * atom;
}

/// Takes the terms that step by open sizes out of `form`. Returns each such stride, and the count
/// that it is multiplied by.
static llvm::MapVector<AffineExpr, AffineExpr> takeStrides(LinearForm &form, MLIRContext *context) {
  const AffineExpr zero = getAffineConstantExpr(0, context);
  llvm::MapVector<AffineExpr, AffineExpr> steps, strides;
  for (auto [atom, weight] : form.terms) {
    AffineExpr varying = zero + 1, size = zero + weight;
    separateFactors(atom, varying, size);
    AffineExpr &step = steps.try_emplace(varying, zero).first->second;
    step = step + size;
  }
  AffineExpr rest = zero + form.constant;
  for (auto [varying, step] : steps) {
    LinearForm stride = LinearForm::of(step);
    if (varying == 1 || stride.terms.empty()) {
      rest = rest + varying * step;
      continue;
    }
    int64_t times = stride.constant;
    for (LinearForm::Term term : stride.terms)
      times = std::gcd(times, term.weight);
    times *= llvm::all_of(stride.terms, [](auto term) { return term.weight < 0; }) ? -1 : 1;
    stride.constant /= times;
    for (LinearForm::Term &term : stride.terms)
      term.weight /= times;
    AffineExpr &count = strides.try_emplace(stride.toExpr(context), zero).first->second;
    count = count + varying * times;
  }
  form = LinearForm::of(rest);
  return strides;
}

Value Thread::openSize(AffineExpr size, const Twine &name, bool narrowed) {
  if (Value known = openSizes.lookup({size, narrowed}))
    return known;
  // Sizes depend only on the arguments, so they can come before everything else.
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(func.getBody());
  Value value = narrowed ? narrow(size) : index(size);
  value.setLoc(named(name));
  return openSizes[{size, narrowed}] = value;
}

Value Thread::compute(AffineExpr expr, const Twine &name, bool abbreviated) {
  if (std::optional<int64_t> value = asConstant(expr))
    return integer(*value);
  bool wide = false;
  expr.walk([&](AffineExpr part) { wide |= !rangeOf(part, variables.extents).fitsInt32(); });

  Operands operands;
  LinearForm form = LinearForm::of(expr);
  AffineExpr result = variables.constant(0);
  for (auto [stride, count] : takeStrides(form, builder.getContext())) {
    const Value steps = compute(variables.simplify(count), "", abbreviated);
    const AffineExpr factor =
        isa<AffineSymbolExpr>(stride)
            ? overOperands(stride, operands)
            : builder.getAffineSymbolExpr(positionIn(operands.symbols, openSize(stride, "stride")));
    result = result + builder.getAffineDimExpr(positionIn(operands.dims, steps)) * factor;
  }
  for (Abbreviation &abbreviation : abbreviations) {
    auto [atom, weight] = abbreviation.sum.terms.front();
    int64_t times = form.weightOf(atom) / weight;
    if (!abbreviated || times == 0 || llvm::any_of(abbreviation.sum.terms, [&](auto term) {
          return form.weightOf(term.atom) != term.weight * times;
        }))
      continue;
    llvm::erase_if(form.terms, [&](auto term) { return abbreviation.sum.weightOf(term.atom); });
    result =
        result + builder.getAffineDimExpr(positionIn(operands.dims, valueOf(abbreviation))) * times;
  }
  // Long steps come first, as people write them.
  llvm::stable_sort(form.terms, [](auto a, auto b) { return a.weight > b.weight; });
  for (auto [atom, weight] : form.terms)
    result = result + overOperands(atom, operands) * weight;
  result = result + form.constant;

  SmallVector<Value> inputs(operands.dims.getArrayRef());
  llvm::append_range(inputs, operands.symbols);
  if (isa<AffineDimExpr>(result) && inputs.size() == 1 && name.str().empty())
    return inputs.front();
  bool narrowed = wide && rangeOf(expr, variables.extents).fitsInt32();
  Value value = kernel::IndexOp::create(
      builder, named(narrowed ? "" : name), builder.getIntegerType(wide ? 64 : 32),
      AffineMap::get(operands.dims.size(), operands.symbols.size(), result), inputs);
  if (narrowed)
    return arith::TruncIOp::create(builder, named(name), builder.getI32Type(), value);
  return value;
}

Value Thread::index(AffineExpr expr, const Twine &name) {
  return compute(variables.simplify(expr), name, true);
}

Value Thread::narrow(AffineExpr expr) {
  Value value = index(expr);
  if (value.getType().isInteger(32))
    return value;
  return arith::TruncIOp::create(builder, named(), builder.getI32Type(), value);
}

Value Thread::clamped(AffineExpr expr) {
  SmallVector<Value, 1> &known = clampedValues[expr];
  for (Value value : known)
    if (sees(value.getParentBlock(), setOf(expr)))
      return value;
  hoist(setOf(expr), [&] {
    known.push_back(apply("clampToInt", index(expr), {}, builder.getI32Type()));
    const SmallVector<unsigned> used = variablesOf(expr);
    known.back().setLoc(named(used.empty() ? "room" : variables.stemOf(used.front()) + "_room"));
  });
  return known.back();
}

Value Thread::compare(CmpIPredicate predicate, AffineExpr left, AffineExpr right) {
  // Unrolled comparisons in 64 bits differ by small constants, so one `int` can serve them all.
  LinearForm near = LinearForm::of(variables.simplify(left));
  llvm::erase_if(near.terms, [&](LinearForm::Term term) {
    return setOf(variables.select(setOf(term.atom), {Level::Register})) != setOf(term.atom) ||
           !term.atom.isPureAffine() || term.atom.isSymbolicOrConstant();
  });
  const AffineExpr offset = near.toExpr(builder.getContext());
  const AffineExpr room = variables.simplify(right - left + offset);
  const Interval reach = rangeOf(offset, variables.extents);
  if (!near.terms.empty() && std::max(-reach.low, reach.high) < kNear &&
      !rangeOf(room, variables.extents).fitsInt32() &&
      variables.select(setOf(room), {Level::Register}).empty())
    return compare(predicate, index(offset), clamped(room));
  Value first = index(left);
  return compare(predicate, first, limit(left, right));
}

Value Thread::limit(AffineExpr expr, AffineExpr size) {
  SmallVector<unsigned> digits = variablesOf(expr);
  const auto *axis = llvm::find_if(variables.graph.axes, [&](const Axis &axis) {
    return axis.extent == size && llvm::any_of(digits, [&](unsigned digit) {
             return variables.stemOf(digit) == axis.name;
           });
  });
  if (axis == variables.graph.axes.end() || !asConstant(size))
    return index(size);
  Value &extent = namedExtents[axis];
  if (!extent) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(func.getBody());
    extent = index(size);
    extent.setLoc(named("k" + llvm::convertToCamelFromSnakeCase(axis->name, true) + "Extent"));
  }
  return extent;
}

Value Thread::compare(CmpIPredicate predicate, Value left, Value right) {
  Value sides[] = {left, right};
  if (sides[0].getType() != sides[1].getType())
    for (Value &side : sides)
      if (side.getType().isInteger(32))
        side = arith::ExtSIOp::create(builder, named(), builder.getI64Type(), side);
  return arith::CmpIOp::create(builder, named(), predicate, sides[0], sides[1]);
}

Value Thread::holds(ArrayRef<Bound> bounds) {
  Value all;
  auto require = [&](Value condition) {
    all = all ? arith::AndIOp::create(builder, named(), all, condition) : condition;
  };
  // Of the indices that differ only by a constant, the least and the greatest speak for all.
  llvm::MapVector<std::pair<AffineExpr, AffineExpr>, Interval> families;
  for (auto [written, size] : bounds) {
    AffineExpr expr = variables.simplify(written);
    int64_t shift = LinearForm::of(expr).constant;
    Interval &shifts =
        families.insert({{variables.simplify(expr - shift), size}, {shift, shift}}).first->second;
    shifts = {std::min(shifts.low, shift), std::max(shifts.high, shift)};
  }
  AffineExpr zero = variables.constant(0);
  for (auto [family, shifts] : families) {
    auto [stem, size] = family;
    AffineExpr least = variables.simplify(stem + shifts.low);
    AffineExpr greatest = variables.simplify(stem + shifts.high);
    bool above = rangeOf(least, variables.extents).low >= 0;
    bool below = size == Interval::kUnbounded || isBelow(greatest, size, variables.extents);
    if (size == 1 && !below && least == greatest) {
      require(compare(CmpIPredicate::eq, least, zero));
      continue;
    }
    if (!above)
      require(compare(CmpIPredicate::sge, least, zero));
    if (!below)
      require(compare(CmpIPredicate::slt, greatest, size));
  }
  return all;
}

} // namespace fusec::lowering
