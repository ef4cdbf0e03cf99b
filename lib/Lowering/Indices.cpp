// A thread's integer arithmetic: 32 bits where the ranges allow, and no check that cannot fail.

#include "Lowering/Thread.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace fusec::lowering {

using namespace fuse;
using arith::CmpIPredicate;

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
        builder.getAttr<kernel::BindingAttr>("dim", dim, false, 0, kernel::TensorMapAttr()),
        builder.getI64Type(), func.getParentOp().getSignature().getDims()[dim].getName());
    return builder.getAffineSymbolExpr(positionIn(operands.symbols, size));
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr;
  AffineExpr left = binary.getLHS(), right = overOperands(binary.getRHS(), operands);
  // An open size can be 0, and then no quotient by it is used.
  if (expr.getKind() != AffineExprKind::Add && expr.getKind() != AffineExprKind::Mul &&
      rangeOf(binary.getRHS(), variables.extents).low < 1) {
    Value size = index(binary.getRHS());
    Value atLeastOne = arith::MaxSIOp::create(builder, named(), size,
                                              integer(1, size.getType().getIntOrFloatBitWidth()));
    right = builder.getAffineSymbolExpr(positionIn(operands.symbols, atLeastOne));
  }
  int64_t low = rangeOf(left, variables.extents).low;
  if (expr.getKind() == AffineExprKind::Add || expr.getKind() == AffineExprKind::Mul || low >= 0)
    return getAffineBinaryOpExpr(expr.getKind(), overOperands(left, operands), right);

  // C rounds a negative quotient the other way, so the dividend is lifted by whole divisors.
  std::optional<int64_t> divisor = asConstant(right);
  if (divisor && low > -Interval::kUnbounded) {
    int64_t lift = llvm::divideCeilSigned(-low, *divisor);
    AffineExpr lifted = operand(index(left + lift * *divisor));
    return getAffineBinaryOpExpr(expr.getKind(), lifted, right) -
           (expr.getKind() == AffineExprKind::Mod ? 0 : lift);
  }
  // With open sizes, only padding and holes have negative dividends, and their value is not used.
  Value dividend = index(left);
  return getAffineBinaryOpExpr(
      expr.getKind(),
      operand(arith::MaxSIOp::create(builder, named(), dividend,
                                     integer(0, dividend.getType().getIntOrFloatBitWidth()))),
      right);
}

Value Thread::compute(AffineExpr expr, const Twine &name, bool abbreviated) {
  if (std::optional<int64_t> value = asConstant(expr))
    return integer(*value);
  bool wide = false;
  expr.walk([&](AffineExpr part) { wide |= !rangeOf(part, variables.extents).fitsInt32(); });

  Operands operands;
  LinearForm form = LinearForm::of(expr);
  AffineExpr result = variables.constant(0);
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

Value Thread::compare(CmpIPredicate predicate, AffineExpr left, AffineExpr right) {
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
