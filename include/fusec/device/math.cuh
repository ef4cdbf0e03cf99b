// The scalar functions that the toolkit lacks, or has only in a slow form.
//
// These run once for every accumulator, so the usual forms have no calls and few instructions.
// Those named `Exact` use library math, for `ieee` kernels, and those named `Coarse` serve beside
// TF32 and 16-bit products, and some for any 16-bit value. The numerics page gives the errors.

constexpr float kLog2E = 1.44269502f;

__device__ inline float negate(float x) { return -x; }

__device__ inline float infinityToNaN(float x) { return fmaf(x, 0.f, x); }

__device__ inline float square(float x) { return x * x; }

__device__ inline float signOf(float x) { return (x > 0 ? 1.f : 0.f) - (x < 0 ? 1.f : 0.f); }

template <class Condition, class T>
__device__ inline T where(Condition condition, T a, T b) {
  return condition != 0 ? a : b;
}

template <class T>
__device__ inline int isLess(T a, T b) {
  return a < b;
}

template <class T>
__device__ inline int isAtMost(T a, T b) {
  return a <= b;
}

template <class T>
__device__ inline int isGreater(T a, T b) {
  return a > b;
}

template <class T>
__device__ inline int isAtLeast(T a, T b) {
  return a >= b;
}

template <class T>
__device__ inline int isEqual(T a, T b) {
  return a == b;
}

template <class T>
__device__ inline int isUnequal(T a, T b) {
  return a != b;
}

template <class T>
__device__ inline int logicalAnd(T a, T b) {
  return a != 0 && b != 0;
}

template <class T>
__device__ inline int logicalOr(T a, T b) {
  return a != 0 || b != 0;
}

template <class T>
__device__ inline int logicalXor(T a, T b) {
  return (a != 0) != (b != 0);
}

template <class T>
__device__ inline int logicalNot(T x) {
  return x == 0;
}

__device__ inline int isNaN(float x) { return x != x; }

__device__ inline int isInfinite(float x) { return fabsf(x) > 0x1.fffffep127f; }

__device__ inline int isFinite(float x) { return fabsf(x) <= 0x1.fffffep127f; }

__device__ inline float roundHalf(float x) { return toFloat(toHalf(x)); }

__device__ inline float roundBFloat16(float x) { return toFloat(toBFloat16(x)); }

// A power of two that brings 1/x into the normal range, and with it a rounding error of x.
__device__ inline float normalScale(float x) {
  return fabsf(x) > 0x1p126f ? 0.25f : fabsf(x) < 0x1p-64f ? 0x1p64f : 1.f;
}

// a / b, given 1 / b. A step of correction rounds it as a division would. That step would spoil an
// infinity, and the sign of a zero.
__device__ inline float quotient(float a, float b, float inverse) {
  const float rough = a * inverse;
  const float refined = fmaf(fmaf(-rough, b, a), inverse, rough);
  return fabsf(refined) > 0 ? refined : rough;
}

// a / b over the whole range. Elements that share b share all but six instructions.
__device__ inline float divide(float a, float b) {
  const float scale = normalScale(b), bottom = b * scale, rough = reciprocalApprox(bottom);
  const float inverse = fmaf(fmaf(-rough, bottom, 1.f), rough, rough);
  return quotient(a * scale, bottom, inverse == inverse ? inverse : rough);
}

__device__ inline float reciprocal(float x) {
  const float scale = normalScale(x);
  return reciprocalApprox(x * scale) * scale;
}

__device__ inline float reciprocalExact(float x) { return 1.f / x; }

__device__ inline float rsqrtExact(float x) { return 1.f / sqrtf(x); }

// Python's %: the result has the divisor's sign.
__device__ inline float flooredRemainder(float a, float b) {
  const float rest = fmodf(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Python's //. Flooring a / b would be wrong where that rounds up to an integer.
__device__ inline float floorDivide(float a, float b) {
  const float rest = b == 0 ? 0.f : fmodf(a, b);
  return rintf((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1.f : 0.f);
}

// Rounding the product costs a relative error that grows with |x|, so the usual forms take expf.
// Squaring reaches the subnormal results with one instruction.
__device__ inline float expCoarse(float x) { return square(exp2Approx(x * (kLog2E / 2))); }

// For a term beside 1, where it does not matter that a subnormal result is 0.
__device__ inline float expFlushed(float x) { return exp2Approx(x * kLog2E); }

// exp(x) - 1 for x up to 0. A polynomial takes over where that would cancel.
__device__ inline float expm1OfNegative(float x) {
  float p = fmaf(fmaf(1.03571021e-3f, x, 8.07325356e-3f), x, 4.15769555e-2f);
  p = fmaf(fmaf(p, x, 0.166652933f), x, 0.499999315f);
  const float far = expFlushed(x) - 1.f;
  return x > -0.7f ? fmaf(p * x, x, x) : far;
}

// log(1 + exp(x)) as max(x, 0) + log(1 + exp(-|x|)), with a minimax fit for the logarithm.
__device__ inline float log1pExp(float x) {
  const float e = expf(-fabsf(x));
  float p = fmaf(fmaf(fmaf(5.36481896e-3f, e, -3.00657731e-2f), e, 7.92045072e-2f), e, -0.137538f);
  p = fmaf(fmaf(fmaf(p, e, 0.191536546f), e, -0.248571634f), e, 0.33321324f);
  return fmaf(fmaf(fmaf(p, e, -0.499996483f), e, 1.f), e, fmaxf(x, 0.f));
}

__device__ inline float log1pExpExact(float x) { return fmaxf(x, 0.f) + log1pf(expf(-fabsf(x))); }

// x less a whole number of turns, if it is too large for `sinAfterHalfTurns`. Each piece of
// 1 / 2 pi is short enough for its product with a float to be exact.
__device__ inline float foldAngle(float x) {
  if (fabsf(x) > 1e5f) {
    const double pieces[] = {0x1.45f306dp-3,  0x1.9391054p-32,  0x1.4fe13abp-61,
                             0x1.d1f534dp-90, 0x1.b81b6c5p-119, 0x1.5993c4p-150};
    double turns = 0;
#pragma unroll
    for (int i = 0; i < 6; ++i)
      turns += x * pieces[i] - rint(x * pieces[i]);
    x = static_cast<float>((turns - rint(turns)) * 6.283185307179586);
  }
  return x;
}

// sin(x - halfTurns * pi), for a difference within pi / 2. Negated if `sign` has its low bit set.
__device__ inline float sinAfterHalfTurns(float x, float halfTurns, float sign) {
  float r = fmaf(halfTurns, -3.14159274f, x);
  r = fmaf(halfTurns, 3.43024902e-15f, fmaf(halfTurns, 8.74227766e-8f, r));
  const float s = r * r;
  const float p =
      fmaf(fmaf(fmaf(2.60377328e-6f, s, -1.98087408e-4f), s, 8.33305623e-3f), s, -0.166666597f);
  return __uint_as_float(__float_as_uint(fmaf(r * s, p, r)) ^ __float_as_uint(sign) << 31);
}

// Adding this rounds a float to an integer, which lands in the low bits.
constexpr float kRoundingShift = 0x1.8p23f;

__device__ inline float sinFast(float x) {
  x = foldAngle(x);
  const float shifted = fmaf(x, 0.318309873f, kRoundingShift);
  return sinAfterHalfTurns(x, shifted - kRoundingShift, shifted);
}

__device__ inline float cosFast(float x) {
  x = foldAngle(x);
  const float shifted = fmaf(x, 0.318309873f, 0.5f) + kRoundingShift;
  return sinAfterHalfTurns(x, shifted - kRoundingShift - 0.5f, shifted);
}

__device__ inline float relu(float x) { return maxNaN(x, 0.f); }

__device__ inline float hardtanh(float x, float low, float high) {
  return minNaN(maxNaN(x, low), high);
}

__device__ inline float relu6(float x) { return hardtanh(x, 0.f, 6.f); }

__device__ inline float leakyRelu(float x, float slope) { return x > 0 ? x : x * slope; }

__device__ inline float hardsigmoid(float x) { return hardtanh((x + 3.f) * (1.f / 6), 0.f, 1.f); }

__device__ inline float hardsigmoidExact(float x) { return relu6(x + 3.f) / 6.f; }

__device__ inline float hardswish(float x) { return x * __saturatef((x + 3.f) * (1.f / 6)); }

__device__ inline float hardswishExact(float x) { return x * hardsigmoidExact(x); }

// The exponential is at most 1, so that subnormal results survive.
__device__ inline float sigmoid(float x) {
  const float e = expf(-fabsf(x));
  return (x < 0 ? e : 1.f) * reciprocalApprox(1.f + e);
}

// The quarters keep the results that are subnormal before exp(-x) overflows.
__device__ inline float sigmoidCoarse(float x) {
  return reciprocalApprox(fmaf(expFlushed(-x), 0.25f, 0.25f)) * 0.25f;
}

__device__ inline float sigmoidExact(float x) { return 1.f / (1.f + expf(-x)); }

// sigmoid(-x), from the very steps of sigmoid(x), so that a derivative takes those only once.
__device__ inline float sigmoidRest(float x) { return sigmoid(-x); }

__device__ inline float sigmoidRestCoarse(float x) {
  return x < -30 ? 1.f : expFlushed(-x) * sigmoidCoarse(x);
}

__device__ inline float sigmoidRestExact(float x) { return sigmoidExact(-x); }

__device__ inline float logSigmoid(float x) { return -log1pExp(-x); }

__device__ inline float logSigmoidExact(float x) { return -log1pExpExact(-x); }

__device__ inline float silu(float x) { return x * sigmoid(x); }

__device__ inline float siluCoarse(float x) { return x * sigmoidCoarse(x); }

__device__ inline float siluExact(float x) { return x * sigmoidExact(x); }

// tanh(softplus(x)) is n / (n + 2) with n = e (e + 2), and e = exp(x). Past x = 20 it is 1.
__device__ inline float mishOfExp(float x, float e) {
  const float n = e * (e + 2.f);
  return x * (n * reciprocalApprox(n + 2.f));
}

__device__ inline float mish(float x) { return mishOfExp(x, expf(fminf(x, 20.f))); }

__device__ inline float mishCoarse(float x) { return mishOfExp(x, expCoarse(fminf(x, 20.f))); }

__device__ inline float mishExact(float x) { return x * tanhf(log1pExpExact(x)); }

// 2^p is the normal distribution's tail beyond |x|, with p a minimax fit. It holds up to 5.55,
// past which PyTorch's float32 result is 0.
__device__ inline float normalCdf(float x) {
  const float a = fabsf(x);
  float p = fmaf(fmaf(-2.27802843e-8f, a, 7.02489842e-7f), a, -9.29128146e-6f);
  p = fmaf(fmaf(fmaf(p, a, 6.67936547e-5f), a, -2.47184653e-4f), a, -6.45836481e-5f);
  p = fmaf(fmaf(p, a, 7.02081481e-3f), a, -5.24866767e-2f);
  p = fmaf(fmaf(fmaf(p, a, -0.459207863f), a, -1.1511054f), a, -1.f);
  return fabsf((x > 0 ? 1.f : 0.f) - exp2Approx(p));
}

// 2^p is the normal distribution's tail beyond |x|, with p a minimax fit of low degree.
__device__ inline float normalCdfCoarse(float x) {
  const float a = fabsf(x);
  float p = fmaf(fmaf(-4.81137191e-4f, a, 7.15042464e-3f), a, -5.20310514e-2f);
  p = fmaf(fmaf(fmaf(p, a, -0.459709883f), a, -1.15095592f), a, -1.00000679f);
  return fabsf((x > 0 ? 1.f : 0.f) - exp2Approx(p));
}

__device__ inline float normalCdfExact(float x) { return 0.5f * erfcf(x * -0.707106781f); }

__device__ inline float gelu(float x) { return x * normalCdf(x); }

__device__ inline float geluCoarse(float x) { return x * normalCdfCoarse(x); }

__device__ inline float geluExact(float x) { return x * normalCdfExact(x); }

// 1 + tanh(u) is 2 sigmoid(2u). The constants include the factor -log2(e).
__device__ inline float geluTanh(float x) {
  return x * reciprocalApprox(1.f + exp2Approx(x * fmaf(x * x, -0.10294324f, -2.3022082f)));
}

// 1 + tanh(u) is 2 sigmoid(2u), which does not cancel.
__device__ inline float geluTanhExact(float x) {
  return x * sigmoidExact(x * fmaf(x * x, 7.13548163e-2f, 1.59576912f));
}

__device__ inline float elu(float x, float alpha) {
  const float below = alpha * expm1OfNegative(x);
  return x > 0 ? x : below;
}

__device__ inline float eluExact(float x, float alpha) { return x > 0 ? x : alpha * expm1f(x); }

__device__ inline float celu(float x, float alpha) { return x > 0 ? x : alpha * expm1f(x / alpha); }

__device__ inline float selu(float x) { return 1.05070099f * elu(x, 1.67326324f); }

__device__ inline float seluExact(float x) { return 1.05070099f * eluExact(x, 1.67326324f); }

__device__ inline float softplus(float x, float beta, float threshold) {
  const float below = log1pExp(x * beta) * (1.f / beta);
  return x * beta > threshold ? x : below;
}

__device__ inline float softplusExact(float x, float beta, float threshold) {
  return x * beta > threshold ? x : log1pExpExact(x * beta) / beta;
}

// The quarters keep the reciprocal of the largest floats from being flushed to zero.
__device__ inline float softsign(float x) {
  return x * reciprocalApprox(fmaf(fabsf(x), 0.25f, 0.25f)) * 0.25f;
}

__device__ inline float softsignExact(float x) { return x / (1.f + fabsf(x)); }
