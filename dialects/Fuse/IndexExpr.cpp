#include "Fuse/IndexExpr.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <numeric>

using namespace mlir;

namespace fusec::fuse {
namespace {

constexpr int64_t kUnbounded = Interval::kUnbounded;

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kUnbounded, kUnbounded));
}

int64_t times(int64_t a, int64_t b) { return saturate(static_cast<__int128>(a) * b); }

/// A total order on expressions that does not depend on where they were allocated.
int compare(AffineExpr a, AffineExpr b) {
  if (a == b)
    return 0;
  auto rank = [](AffineExpr expr) {
    return isa<AffineDimExpr>(expr) ? -1 : static_cast<int>(expr.getKind());
  };
  if (rank(a) != rank(b))
    return rank(a) < rank(b) ? -1 : 1;
  if (auto left = dyn_cast<AffineBinaryOpExpr>(a)) {
    auto right = cast<AffineBinaryOpExpr>(b);
    int first = compare(left.getLHS(), right.getLHS());
    return first != 0 ? first : compare(left.getRHS(), right.getRHS());
  }
  auto key = [](AffineExpr expr) -> int64_t {
    if (auto variable = dyn_cast<AffineDimExpr>(expr))
      return variable.getPosition();
    if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
      return symbol.getPosition();
    return cast<AffineConstantExpr>(expr).getValue();
  };
  return key(a) < key(b) ? -1 : 1;
}

void addTerm(LinearForm &form, AffineExpr atom, int64_t weight) {
  auto *place = llvm::partition_point(
      form.terms, [&](const LinearForm::Term &term) { return compare(term.atom, atom) < 0; });
  if (place == form.terms.end() || place->atom != atom)
    place = form.terms.insert(place, {atom, 0});
  place->weight = saturate(static_cast<__int128>(place->weight) + weight);
  if (place->weight == 0)
    form.terms.erase(place);
}

void collectFactors(AffineExpr atom, SmallVectorImpl<AffineExpr> &factors) {
  if (atom.getKind() != AffineExprKind::Mul) {
    factors.push_back(atom);
    return;
  }
  collectFactors(cast<AffineBinaryOpExpr>(atom).getLHS(), factors);
  collectFactors(cast<AffineBinaryOpExpr>(atom).getRHS(), factors);
}

AffineExpr productOf(SmallVector<AffineExpr> factors, MLIRContext *context) {
  llvm::sort(factors, [](AffineExpr a, AffineExpr b) { return compare(a, b) < 0; });
  AffineExpr product = getAffineConstantExpr(1, context);
  for (AffineExpr factor : factors)
    product = product * factor;
  return product;
}

void accumulate(LinearForm &form, AffineExpr expr, int64_t weight) {
  if (std::optional<int64_t> value = asConstant(expr)) {
    form.constant = saturate(static_cast<__int128>(form.constant) + times(*value, weight));
    return;
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (expr.getKind() == AffineExprKind::Add) {
    accumulate(form, binary.getLHS(), weight);
    accumulate(form, binary.getRHS(), weight);
  } else if (expr.getKind() != AffineExprKind::Mul) {
    addTerm(form, expr, weight);
  } else if (std::optional<int64_t> factor = asConstant(binary.getRHS())) {
    accumulate(form, binary.getLHS(), times(weight, *factor));
  } else {
    LinearForm left = LinearForm::of(binary.getLHS()), right = LinearForm::of(binary.getRHS());
    accumulate(form, binary.getLHS(), times(weight, right.constant));
    for (auto [rightAtom, rightWeight] : right.terms) {
      addTerm(form, rightAtom, times(weight, times(left.constant, rightWeight)));
      for (auto [leftAtom, leftWeight] : left.terms) {
        SmallVector<AffineExpr> factors;
        collectFactors(leftAtom, factors);
        collectFactors(rightAtom, factors);
        addTerm(form, productOf(factors, expr.getContext()),
                times(weight, times(leftWeight, rightWeight)));
      }
    }
  }
}

/// Splits `form` into `divisor * quotient + rest`, moving whole terms only.
std::pair<LinearForm, LinearForm> divideTerms(const LinearForm &form, int64_t divisor) {
  LinearForm quotient, rest;
  for (auto [atom, weight] : form.terms) {
    if (weight % divisor == 0)
      quotient.terms.push_back({atom, weight / divisor});
    else
      rest.terms.push_back({atom, weight});
  }
  quotient.constant = llvm::divideFloorSigned(form.constant, divisor);
  rest.constant = llvm::mod(form.constant, divisor);
  return {quotient, rest};
}

/// The quotient and remainder of a simplified expression by a positive constant.
std::pair<AffineExpr, AffineExpr> divide(AffineExpr expr, int64_t divisor,
                                         ArrayRef<AffineExpr> extents) {
  MLIRContext *context = expr.getContext();
  auto [wholeForm, restForm] = divideTerms(LinearForm::of(expr), divisor);
  AffineExpr whole = wholeForm.toExpr(context), rest = restForm.toExpr(context);
  Interval range = rangeOf(rest, extents);
  int64_t bucket = llvm::divideFloorSigned(range.low, divisor);
  if (bucket == llvm::divideFloorSigned(range.high, divisor))
    return {whole + bucket, rest - bucket * divisor};
  // Low digits that cannot carry stay out of the division: (4a + b) / 8 is a / 2 if b < 4.
  for (auto [atom, weight] : restForm.terms) {
    int64_t unit = std::gcd(weight, divisor);
    if (unit == 1)
      continue;
    auto [high, low] = divideTerms(restForm, unit);
    Interval lowRange = rangeOf(low.toExpr(context), extents);
    if (lowRange.low >= 0 && lowRange.high < unit) {
      auto [quotient, remainder] = divide(high.toExpr(context), divisor / unit, extents);
      return {whole + quotient, remainder * unit + low.toExpr(context)};
    }
  }
  return {whole + rest.floorDiv(divisor), rest % divisor};
}

/// The same for a divisor that names open dimensions. A size of zero leaves nothing to index.
std::pair<AffineExpr, AffineExpr> divide(AffineExpr expr, AffineExpr divisor,
                                         ArrayRef<AffineExpr> extents) {
  if (std::optional<int64_t> value = asConstant(divisor); value && *value > 0)
    return divide(expr, *value, extents);
  MLIRContext *context = expr.getContext();
  AffineExpr whole = getAffineConstantExpr(0, context), rest = expr;
  // Long division by the divisor's term of highest degree.
  SmallVector<AffineExpr> leadFactors;
  int64_t leadWeight = 1;
  for (auto [atom, weight] : LinearForm::of(divisor).terms) {
    SmallVector<AffineExpr> factors;
    collectFactors(atom, factors);
    if (factors.size() > leadFactors.size())
      leadFactors = factors, leadWeight = weight;
  }
  for (auto [atom, weight] : LinearForm::of(expr).terms) {
    SmallVector<AffineExpr> factors;
    collectFactors(atom, factors);
    bool divides = !leadFactors.empty() && weight % leadWeight == 0 &&
                   llvm::all_of(leadFactors, [&](AffineExpr factor) {
                     auto *found = llvm::find(factors, factor);
                     return found != factors.end() && (factors.erase(found), true);
                   });
    if (divides)
      whole = whole + productOf(factors, context) * (weight / leadWeight);
  }
  rest = LinearForm::of(expr - whole * divisor).toExpr(context);
  if (rest == 0 || isWithin(rest, divisor, extents))
    return {whole, rest};
  return {expr.floorDiv(divisor), expr % divisor};
}

AffineExpr simplifyAtoms(AffineExpr expr, ArrayRef<AffineExpr> extents) {
  if (auto variable = dyn_cast<AffineDimExpr>(expr))
    return extents[variable.getPosition()] == 1 ? getAffineConstantExpr(0, expr.getContext())
                                                : expr;
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr;
  if (expr.getKind() == AffineExprKind::Add || expr.getKind() == AffineExprKind::Mul) {
    const AffineExpr left = simplifyAtoms(binary.getLHS(), extents);
    const AffineExpr right = simplifyAtoms(binary.getRHS(), extents);
    if (left == binary.getLHS() && right == binary.getRHS())
      return expr;
    return expr.getKind() == AffineExprKind::Add ? left + right : left * right;
  }
  AffineExpr left = simplify(binary.getLHS(), extents), right = simplify(binary.getRHS(), extents);
  if (expr.getKind() == AffineExprKind::CeilDiv)
    left = simplify(left + right - 1, extents);
  auto [quotient, remainder] = divide(left, right, extents);
  return expr.getKind() == AffineExprKind::Mod ? remainder : quotient;
}

/// Replaces `c * (e floordiv c) + e mod c` by `e`, once. Returns whether it did.
bool rejoinDigits(LinearForm &form) {
  for (auto [atom, weight] : SmallVector<LinearForm::Term>(form.terms)) {
    if (atom.getKind() != AffineExprKind::Mod)
      continue;
    auto remainder = cast<AffineBinaryOpExpr>(atom);
    std::optional<int64_t> divisor = asConstant(remainder.getRHS());
    if (!divisor)
      continue;
    AffineExpr quotient = remainder.getLHS().floorDiv(*divisor);
    if (form.weightOf(quotient) != times(weight, *divisor))
      continue;
    addTerm(form, quotient, -times(weight, *divisor));
    addTerm(form, atom, -weight);
    accumulate(form, remainder.getLHS(), weight);
    return true;
  }
  return false;
}

} // namespace

LinearForm LinearForm::of(AffineExpr expr) {
  LinearForm form;
  accumulate(form, expr, 1);
  return form;
}

AffineExpr LinearForm::toExpr(MLIRContext *context) const {
  if (terms.empty())
    return getAffineConstantExpr(constant, context);
  // Each operation looks its result up in the context, so idle ones are left out.
  AffineExpr sum;
  for (auto [atom, weight] : terms) {
    const AffineExpr term = weight == 1 ? atom : atom * weight;
    sum = sum ? sum + term : term;
  }
  return constant == 0 ? sum : sum + constant;
}

int64_t LinearForm::weightOf(AffineExpr atom) const {
  const auto *found = llvm::find_if(terms, [&](const Term &term) { return term.atom == atom; });
  return found == terms.end() ? 0 : found->weight;
}

Interval rangeOf(AffineExpr expr, ArrayRef<AffineExpr> extents) {
  if (std::optional<int64_t> value = asConstant(expr))
    return {*value, *value};
  if (isa<AffineSymbolExpr>(expr))
    return {0, kUnbounded};
  if (auto variable = dyn_cast<AffineDimExpr>(expr)) {
    int64_t extent = rangeOf(extents[variable.getPosition()], {}).high;
    return {0, extent == kUnbounded ? extent : std::max<int64_t>(extent - 1, 0)};
  }
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Interval a = rangeOf(binary.getLHS(), extents), b = rangeOf(binary.getRHS(), extents);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return {std::min(a.low, b.low) == -kUnbounded ? -kUnbounded : saturate(a.low + b.low),
            std::max(a.high, b.high) == kUnbounded ? kUnbounded : saturate(a.high + b.high)};
  case AffineExprKind::Mul: {
    auto [low, high] = std::minmax(
        {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
    return {low, high};
  }
  case AffineExprKind::Mod:
    return {0, b.high == kUnbounded ? b.high : std::max<int64_t>(b.high - 1, 0)};
  default: {
    if (b.low != b.high || b.low <= 0)
      return {std::min<int64_t>(a.low, 0), std::max<int64_t>(a.high, 0)};
    auto scale = [&](int64_t end) {
      if (std::abs(end) == kUnbounded)
        return end;
      return expr.getKind() == AffineExprKind::FloorDiv ? llvm::divideFloorSigned(end, b.low)
                                                        : llvm::divideCeilSigned(end, b.low);
    };
    return {scale(a.low), scale(a.high)};
  }
  }
}

AffineExpr simplify(AffineExpr expr, ArrayRef<AffineExpr> extents) {
  if (!isa<AffineBinaryOpExpr>(expr))
    return simplifyAtoms(expr, extents);
  LinearForm form = LinearForm::of(simplifyAtoms(expr, extents));
  while (rejoinDigits(form)) {
  }
  return form.toExpr(expr.getContext());
}

bool isBelow(AffineExpr expr, AffineExpr bound, ArrayRef<AffineExpr> extents) {
  MLIRContext *context = expr.getContext();
  if (expr.getKind() == AffineExprKind::Mod && cast<AffineBinaryOpExpr>(expr).getRHS() == bound)
    return true;
  // Put each variable at the end of its range that is worst, so that open sizes can cancel.
  LinearForm form = LinearForm::of(expr - bound);
  AffineExpr worst = getAffineConstantExpr(form.constant, context);
  for (auto [atom, weight] : form.terms) {
    auto variable = dyn_cast<AffineDimExpr>(atom);
    if (!variable)
      worst = worst + atom * weight;
    else if (weight > 0)
      worst = worst + (extents[variable.getPosition()] - 1) * weight;
  }
  return rangeOf(LinearForm::of(worst).toExpr(context), extents).high < 0;
}

int64_t evaluate(AffineExpr expr, ArrayRef<int64_t> variables, ArrayRef<int64_t> symbols) {
  if (std::optional<int64_t> value = asConstant(expr))
    return *value;
  if (auto variable = dyn_cast<AffineDimExpr>(expr))
    return variables[variable.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  int64_t a = evaluate(binary.getLHS(), variables, symbols);
  int64_t b = evaluate(binary.getRHS(), variables, symbols);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return saturate(static_cast<__int128>(a) + b);
  case AffineExprKind::Mul:
    return times(a, b);
  case AffineExprKind::Mod:
    return b > 0 ? llvm::mod(a, b) : 0;
  case AffineExprKind::FloorDiv:
    return b != 0 ? llvm::divideFloorSigned(a, b) : 0;
  default:
    return b != 0 ? llvm::divideCeilSigned(a, b) : 0;
  }
}

SmallVector<unsigned> variablesOf(AffineExpr expr) {
  SmallVector<unsigned> variables;
  expr.walk([&](AffineExpr part) {
    if (auto variable = dyn_cast<AffineDimExpr>(part))
      variables.push_back(variable.getPosition());
  });
  llvm::sort(variables);
  variables.erase(llvm::unique(variables), variables.end());
  return variables;
}

AffineExpr linearize(ArrayRef<AffineExpr> index, ArrayRef<AffineExpr> shape, MLIRContext *context) {
  AffineExpr position = getAffineConstantExpr(0, context);
  for (auto [coordinate, size] : llvm::zip_equal(index, shape))
    position = position * size + coordinate;
  return position;
}

} // namespace fusec::fuse
