// At a kink, a tie or a NaN, each rule gives what PyTorch gives. Where PyTorch selects, so does the
// rule, since a product with 0 would make NaN of an infinite cotangent.

#include "Gradients/Derivatives.h"

#include "llvm/ADT/StringMap.h"

#include <numbers>

using namespace mlir;

namespace fusec::gradients {
namespace {

using In = const Term &;
using At = const Site &;

/// A row of the scalar function table. At least one operand is a tensor.
Term call(StringRef function, ArrayRef<Term> operands) {
  const Term &tensor = *llvm::find_if(operands, [](In term) { return term.builder != nullptr; });
  Builder &builder = *tensor.builder;
  return {builder, builder.map(function, llvm::map_to_vector(operands, [&](In term) {
                                 return term.builder ? term.value
                                                     : builder.number(term.number,
                                                                      shapeOf(tensor.value).size());
                               }))};
}

Term operator-(In a) { return call("neg", a); }
Term operator+(In a, In b) { return call("add", {a, b}); }
Term operator-(In a, In b) { return call("sub", {a, b}); }
Term operator*(In a, In b) { return call("mul", {a, b}); }
Term operator/(In a, In b) { return call("div", {a, b}); }
Term operator<(In a, In b) { return call("lt", {a, b}); }
Term operator<=(In a, In b) { return call("le", {a, b}); }
Term operator>(In a, In b) { return call("gt", {a, b}); }
Term operator>=(In a, In b) { return call("ge", {a, b}); }
Term operator&(In a, In b) { return call("logical_and", {a, b}); }
Term operator|(In a, In b) { return call("logical_or", {a, b}); }
Term equal(In a, In b) { return call("eq", {a, b}); }
Term isNaN(In a) { return call("isnan", a); }
Term where(In condition, In a, In b) { return call("where", {condition, a, b}); }
Term square(In a) { return call("square", a); }
Term exp(In a) { return call("exp", a); }
Term rsqrt(In a) { return call("rsqrt", a); }
Term sigmoid(In a) { return call("sigmoid", a); }
Term sigmoidRest(In a) { return call("sigmoid_rest", a); }

/// The sum of `a`, which broadcasts to `whole`, over the axes on which `model` has size 1.
Term sumLike(In a, In model, In whole) {
  return {*a.builder, a.builder->sumTo(a.value, shapeOf(whole.value), shapeOf(model.value))};
}

/// The derivative of `base ** exponent` by its base.
Term powerSlope(In base, In exponent) {
  auto known = exponent.value.getDefiningOp<fuse::ConstantOp>();
  if (known && known.getValue().convertToDouble() == 3)
    return 3 * square(base);
  return exponent * call("pow", {base, exponent - 1});
}

/// `1 - tanh(x)²` without the cancellation. Its own derivative would cancel near 0.
Term tanhSlope(In x) {
  const Term twice = 2 * x, slope = 4 * sigmoid(twice) * sigmoidRest(twice);
  return {*x.builder, x.builder->derived("tanh_slope", slope.value, x.value)};
}

/// With `e = exp(x)`, `tanh(softplus(x))` is `n / (n + 2)` for `n = e (e + 2)`. Past 20 the slope
/// is 1 to the last bit of a double.
Term mishSlope(In input) {
  const Term x = call("minimum", {call("infinity_to_nan", input), 20});
  const Term e = exp(x), n = e * (e + 2), inverse = call("reciprocal", n + 2);
  return (n + 4 * x * (e * (e + 1) * inverse)) * inverse;
}

Term normalDensity(In x) {
  return std::numbers::inv_sqrtpi / std::numbers::sqrt2 * exp(square(x) * -0.5);
}

Term geluTanhSlope(In x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kScale;
  const Term squared = square(x), u = x * (kScale + kCubic * squared);
  return sigmoid(u) * (1 + x * sigmoidRest(u) * (kScale + 3 * kCubic * squared));
}

/// `x` where it is negative, so that the branch of an ELU that is not taken cannot overflow.
Term negativePart(In x) { return where(x < 0, x, 0); }

Term shareOfLarger(In g, In a, In b) { return where(a < b, 0, where(equal(a, b), g * 0.5, g)); }

/// `1 / (a² + b²)`, and 0 at the origin.
Term angleScale(At s) {
  const Term length = square(s.a) + square(s.b), origin = equal(length, 0);
  return where(origin, 0, call("reciprocal", where(origin, 1, length)));
}

/// `x`, but `stand` for an infinity or NaN where `condition` holds. It keeps the type of `x`.
Term finiteWhere(In condition, In x, double stand) {
  Builder &builder = *x.builder;
  const Term isWild = call("logical_not", call("isfinite", x));
  const Type element = elementOf(x.value).isF64() ? elementOf(x.value) : Type();
  return {builder, builder.map("where",
                               {(condition & isWild).value,
                                builder.number(stand, shapeOf(x.value).size()), x.value},
                               element)};
}

/// For each factor `a` of `y`, the product of the others. It divides by no zero, and keeps a single
/// zero among the others as a factor, for the second derivative.
Term otherFactors(At s) {
  Axes axes;
  for (auto [axis, size, folded] : llvm::enumerate(shapeOf(s.a.value), shapeOf(s.y.value)))
    if (size != folded)
      axes.push_back(axis);
  Builder &builder = *s.a.builder;
  const Term zero = equal(s.a, 0), safe = where(zero, 1, s.a), own = where(zero, s.a, 0);
  const Term zeros = sumLike(zero, s.y, s.a) - zero;
  const Term wild = 1 - call("isfinite", s.a);
  return withoutFactor(
      Term(builder, builder.reduce("product", safe.value, axes)), safe,
      where(equal(zeros, 0), 1, where(equal(zeros, 1), sumLike(own, s.y, s.a) - own, 0)),
      equal(sumLike(wild, s.y, s.a), wild));
}

Term same(At s) { return s.g; }
Term negated(At s) { return -s.g; }
Term byDividend(At s) { return s.g / s.b; }
Term byDivisor(At s) { return -(s.g * (s.a / s.b / s.b)); }

constexpr double kSeluScale = 1.0507009873554805, kSeluTail = 1.6732632423543772 * kSeluScale;
constexpr double kErfPeak = 2 * std::numbers::inv_sqrtpi;

constexpr Derivative kDerivatives[] = {
    // Arithmetic.
    {"add", {same, same}},
    {"add_apart", {same, same}},
    {"sub", {same, negated}},
    {"sub_apart", {same, negated}},
    {"mul", {[](At s) { return s.g * s.b; }, [](At s) { return s.g * s.a; }}},
    {"div", {byDividend, byDivisor}},
    {"quotient", {byDividend, byDivisor}},
    {"neg", {negated}},
    {"abs", {[](At s) { return s.g * call("sign", s.a); }}},
    {"square", {[](At s) { return s.g * (2 * s.a); }}},
    {"reciprocal", {[](At s) { return -(s.g * square(s.y)); }}},
    {"sqrt", {[](At s) { return s.g / (2 * s.y); }}},
    {"rsqrt", {[](At s) { return s.g * -0.5 * (square(s.y) * s.y); }}},
    {"pow",
     {[](At s) {
        const Term flat = equal(s.b, 0);
        return where(flat, 0, s.g * powerSlope(where(flat & equal(s.a, 0), 1, s.a), s.b));
      },
      [](At s) { return s.g * where(equal(s.a, 0) & (s.b >= 0), 0, s.y * call("log", s.a)); }}},
    {"remainder", {same, [](At s) { return -(s.g * call("floor_divide", {s.a, s.b})); }}},
    {"fmod", {same, [](At s) { return -(s.g * call("trunc", s.a / s.b)); }}},
    {"hypot", {[](At s) { return s.g * (s.a / s.y); }, [](At s) { return s.g * (s.b / s.y); }}},
    {"copysign",
     {[](At s) { return s.g * where(equal(s.a, 0), 0, call("sign", s.y) * call("sign", s.a)); }}},
    {"unscaled", {nullptr, [](At s) { return call("unscaled", {s.a, s.g}); }}},
    {"infinity_to_nan", {same}},
    {"store", {same}},
    {"recompute", {same}},
    {"convert", {same}},
    {"single", {same}},
    {"unrounded", {same}},
    {"round_f16", {same}},
    {"round_bf16", {same}},

    // Choices.
    {"maximum",
     {[](At s) { return shareOfLarger(s.g, s.a, s.b); },
      [](At s) { return shareOfLarger(s.g, s.b, s.a); }}},
    {"minimum",
     {[](At s) { return shareOfLarger(s.g, s.b, s.a); },
      [](At s) { return shareOfLarger(s.g, s.a, s.b); }}},
    {"where",
     {nullptr, [](At s) { return where(s.a, s.g, 0); }, [](At s) { return where(s.a, 0, s.g); }}},

    // Steps, which are flat wherever they have a derivative.
    {"sign"},
    {"cast"},
    {"floor"},
    {"ceil"},
    {"trunc"},
    {"round"},
    {"floor_divide"},
    {"lt"},
    {"le"},
    {"gt"},
    {"ge"},
    {"eq"},
    {"ne"},
    {"logical_and"},
    {"logical_or"},
    {"logical_xor"},
    {"logical_not"},
    {"isnan"},
    {"isinf"},
    {"isfinite"},

    // Transcendental functions.
    {"exp", {[](At s) { return s.g * s.y; }}},
    {"exp2", {[](At s) { return s.g * (s.y * std::numbers::ln2); }}},
    {"expm1", {[](At s) { return s.g * exp(s.a); }}},
    {"log", {[](At s) { return s.g / s.a; }}},
    {"log2", {[](At s) { return s.g / (s.a * std::numbers::ln2); }}},
    {"log10", {[](At s) { return s.g / (s.a * std::numbers::ln10); }}},
    {"log1p", {[](At s) { return s.g / (s.a + 1); }}},
    {"sin", {[](At s) { return s.g * call("cos", s.a); }}},
    {"cos", {[](At s) { return -(s.g * call("sin", s.a)); }}},
    {"tan", {[](At s) { return s.g * (1 + square(s.y)); }}},
    {"asin", {[](At s) { return s.g * rsqrt((1 - s.a) * (1 + s.a)); }}},
    {"acos", {[](At s) { return -(s.g * rsqrt((1 - s.a) * (1 + s.a))); }}},
    {"atan", {[](At s) { return s.g / (1 + square(s.a)); }}},
    {"atan2",
     {[](At s) { return s.g * s.b * angleScale(s); },
      [](At s) { return -(s.g * s.a * angleScale(s)); }}},
    {"sinh", {[](At s) { return s.g * call("cosh", s.a); }}},
    {"cosh", {[](At s) { return s.g * call("sinh", s.a); }}},
    {"asinh", {[](At s) { return s.g * rsqrt(square(s.a) + 1); }}},
    {"acosh", {[](At s) { return s.g * rsqrt(square(s.a) - 1); }}},
    {"atanh", {[](At s) { return s.g / ((1 - s.a) * (1 + s.a)); }}},
    {"erf", {[](At s) { return s.g * (kErfPeak * exp(-square(s.a))); }}},
    {"erfc", {[](At s) { return s.g * (-kErfPeak * exp(-square(s.a))); }}},

    // Activations.
    {"relu", {[](At s) { return where(s.y <= 0, 0, s.g); }}},
    {"relu6", {[](At s) { return where((s.a <= 0) | (s.a >= 6), 0, s.g); }}},
    {"leaky_relu",
     {[](At s) { return where(s.a > 0, s.g, s.g * s.b); },
      [](At s) { return where(s.a > 0, 0, s.g * s.a); }}},
    {"hardtanh",
     {[](At s) { return where((s.a <= s.b) | (s.a >= s.c), 0, s.g); },
      [](At s) { return where(s.a <= s.b, s.g, 0); },
      [](At s) { return where((s.a >= s.c) & (s.a > s.b), s.g, 0); }}},
    {"hardsigmoid", {[](At s) { return where((s.a > -3) & (s.a < 3), s.g * (1.0 / 6), 0); }}},
    {"hardswish", {[](At s) {
       return where(s.a <= -3, 0, where(s.a < 3, s.g * (s.a * (1.0 / 3) + 0.5), s.g));
     }}},
    {"sigmoid", {[](At s) { return s.g * (s.y * sigmoidRest(s.a)); }}},
    {"sigmoid_rest", {[](At s) { return -(s.g * (s.y * sigmoid(s.a))); }}},
    {"logsigmoid", {[](At s) { return s.g * sigmoid(-s.a); }}},
    {"tanh", {[](At s) { return s.g * tanhSlope(s.a); }}},
    {"tanh_slope", {[](At s) { return s.g * (-2 * call("tanh", s.a) * s.y); }}},
    {"silu", {[](At s) { return s.g * (sigmoid(s.a) * (1 + s.a * sigmoidRest(s.a))); }}},
    {"mish", {[](At s) { return s.g * mishSlope(s.a); }}},
    {"gelu", {[](At s) { return s.g * (call("normal_cdf", s.a) + s.a * normalDensity(s.a)); }}},
    {"normal_cdf", {[](At s) { return s.g * normalDensity(s.a); }}},
    {"gelu_tanh", {[](At s) { return s.g * geluTanhSlope(s.a); }}},
    {"elu",
     {[](At s) { return where(s.a <= 0, s.g * (s.b * exp(negativePart(s.a))), s.g); },
      [](At s) { return s.g * call("expm1", negativePart(s.a)); }}},
    {"celu",
     {[](At s) { return where(s.a <= 0, s.g * exp(negativePart(s.a) / s.b), s.g); },
      [](At s) {
        const Term u = negativePart(s.a) / s.b;
        return s.g * (call("expm1", u) - u * exp(u));
      }}},
    {"selu",
     {[](At s) { return s.g * where(s.a <= 0, kSeluTail * exp(negativePart(s.a)), kSeluScale); }}},
    {"softplus",
     {[](At s) { return where(s.a * s.b > s.c, s.g, s.g * sigmoid(s.a * s.b)); },
      [](At s) {
        return where(s.a * s.b > s.c, 0, s.g * ((s.a * sigmoid(s.a * s.b) - s.y) / s.b));
      }}},
    {"softsign", {[](At s) { return s.g / square(1 + call("abs", s.a)); }}},

    // Operators whose steps would give another value at a kink, or take more work.
    {"detach"},
    {"clamp",
     {[](At s) { return where((s.a >= s.b) & (s.a <= s.c), s.g, 0); },
      [](At s) { return where((s.a < s.b) & (s.b < s.c), s.g, 0); },
      [](At s) { return where((s.a > s.c) | (s.c < s.b), s.g, 0); }}},
    {"clamp_min",
     {[](At s) { return where(s.a >= s.b, s.g, 0); },
      [](At s) { return where(s.a < s.b, s.g, 0); }}},
    {"clamp_max",
     {[](At s) { return where(s.a <= s.b, s.g, 0); },
      [](At s) { return where(s.a > s.b, s.g, 0); }}},
    {"fmax",
     {[](At s) { return where((s.a >= s.b) | isNaN(s.b), s.g, 0); },
      [](At s) { return where((s.a >= s.b) | isNaN(s.b), 0, s.g); }}},
    {"fmin",
     {[](At s) { return where((s.a <= s.b) | isNaN(s.b), s.g, 0); },
      [](At s) { return where((s.a <= s.b) | isNaN(s.b), 0, s.g); }}},
    {"logaddexp",
     {[](At s) { return s.g * sigmoid(s.a - s.b); },
      [](At s) { return s.g * sigmoid(s.b - s.a); }}},
    {"xlogy",
     {[](At s) {
        return where((equal(s.a, 0) | equal(s.g, 0)) & (s.b <= 0), 0, s.g * call("log", s.b));
      },
      [](At s) { return s.g * s.a / s.b; }}},
    {"logit", {[](At s) {
       return s.g / where((s.a < 0) | (s.a > 1), std::numeric_limits<double>::quiet_NaN(),
                          s.a * (1 - s.a));
     }}},
    {"binary_cross_entropy",
     {[](At s) { return s.g * (s.a - s.b) / call("maximum", {(1 - s.a) * s.a, 1e-12F}); },
      [](At s) { return s.g * (call("log1p", -s.a) - call("log", s.a)); }}},
    {"sinc", {[](At s) {
       const Term origin = equal(s.a, 0), x = where(origin, 1, s.a);
       constexpr double kPi = std::numbers::pi;
       return s.g * where(origin, s.a * (-kPi * kPi / 3), (call("cos", x * kPi) - s.y) / x);
     }}},
    // `b` is the sum of the exponentials, and only shows the axes. `c` may be the sum of `g * y`.
    {"softmax",
     {[](At s) { return s.y * (s.g - (s.c.value ? s.c : sumLike(s.g * s.y, s.b, s.y))); }}},
    // The root and the powers of a norm, which is flat where it is zero.
    {"norm_sqrt", {[](At s) {
       const Term zero = equal(s.a, 0);
       return where(zero, 0, s.g / (2 * where(zero, 1, s.y)));
     }}},
    {"norm_pow", {[](At s) {
       const Term zero = equal(s.a, 0);
       return where(zero, 0, s.g * powerSlope(where(zero, 1, s.a), s.b));
     }}},
    // `y` is a reduction of `a`.
    {"product", {[](At s) { return s.g * otherFactors(s); }}},
    {"ties_share", {[](At s) {
       const Term tied = equal(s.a, s.y);
       return s.g / sumLike(tied, s.y, s.a) * tied;
     }}},
    {"ties_and_nans_share", {[](At s) {
       const Term tied = equal(s.a, s.y) | isNaN(s.a);
       return where(tied, s.g / sumLike(tied, s.y, s.a), 0);
     }}},
};

} // namespace

Term withoutFactor(const Term &product, const Term &factor, const Term &zeros, const Term &isTame) {
  const Term vanishes = equal(zeros, 0) & isTame;
  return finiteWhere(vanishes, product, 0) * zeros / finiteWhere(vanishes, factor, 1);
}

Term runningProductSlope(const Term &factor, const Term &earlier, const Term &earlierZeros,
                         const Term &later) {
  const Term isCut = earlierZeros > 0, before = finiteWhere(isCut, earlier, 0);
  Builder &builder = *later.builder;
  const Value slope = builder.map(
      "mul", {finiteWhere(equal(before, 0), later, 0).value, before.value}, elementOf(later.value));
  // PyTorch divides by the factor, and at the first zero multiplies what follows by a mask.
  const Term isNumber = where(equal(factor, 0), call("isfinite", later), call("isfinite", factor));
  return where(isCut | isNumber, Term(builder, slope), NAN);
}

const Derivative *findDerivative(StringRef name) {
  static const auto kByName = [] {
    llvm::StringMap<const Derivative *> rows;
    for (const Derivative &row : kDerivatives)
      rows[row.name] = &row;
    return rows;
  }();
  return kByName.lookup(name);
}

} // namespace fusec::gradients
