"""Each row of the table of derivatives against central differences, in the float64 interpreter."""

import re
from pathlib import Path

import pytest
import torch
from samples import Sample

LIB = Path(__file__).parents[2] / "lib"
ROWS = set(re.findall(r'(?m)^    \{"(\w+)"', (LIB / "Gradients/Derivatives.cpp").read_text()))

# `a`, `b` and `c` lie between -4 and 4.
UNARY = """neg abs square reciprocal exp exp2 expm1 sin cos atan sinh cosh asinh erf erfc relu
hardsigmoid hardswish sigmoid logsigmoid tanh silu mish gelu selu softsign sinc sign floor ceil
trunc round isnan isinf isfinite logical_not store recompute"""
BINARY = """add sub mul div remainder fmod floor_divide hypot copysign maximum minimum atan2
leaky_relu clamp_min clamp_max fmax fmin logaddexp lt le gt ge eq ne logical_and logical_or
logical_xor"""
USES = {
    **{name: f"{name}(a)" for name in UNARY.split()},
    **{name: f"{name}(a, b)" for name in BINARY.split()},
    **{name: f"{name}(a + 5)" for name in ["sqrt", "rsqrt", "log", "log2", "log10", "log1p"]},
    **{name: f"{name}(a / 5)" for name in ["tan", "asin", "acos", "atanh"]},
    **{name: f"{name}(a, b[0] + 5)" for name in ("elu", "celu")},
    "add_apart": "frac(a * b + c)",
    "sub_apart": "frac(a * b - c)",
    "acosh": "acosh(a + 6)",
    "pow": "pow(a + 5, b)",
    "where": "where(c > 0, a, b)",
    "relu6": "relu6(2 * a)",
    "hardtanh": "hardtanh(a, b - 2, b + c * c)",
    "softplus": "softplus(a, b[0] + 5, 3)",
    "gelu_tanh": 'gelu(a, approximate="tanh")',
    "tanh_slope": "grad(sum(tanh(a)), a)",
    "sigmoid_rest": "grad(sum(sigmoid(a)), a)",
    "normal_cdf": "grad(sum(gelu(a)), a)",
    "clamp": "clamp(a, b, c)",
    "xlogy": "xlogy(a, b + 5)",
    "binary_cross_entropy": "binary_cross_entropy(a / 10 + 0.5, b / 10 + 0.5)",
    "logit": "logit(a / 10 + 0.5)",
    "softmax": "softmax(a.view(4, -1), 1)",
    "norm_sqrt": "norm(a.view(4, -1), 2, 1)",
    "norm_pow": "norm(a.view(4, -1), 3, 1) + norm(b.view(4, -1), 1.5, 1)",
    "product": "prod(a.view(-1, 4) / 2, 1)",
    "cast": "a * int(b)",
    "ties_share": "amax(a.view(4, -1), 1)",
    "ties_and_nans_share": "min(a)",
}
# A difference cannot show these: they pass a gradient on, or stop it, whatever their value does.
NOT_SLOPES = {"detach", "round_f16", "round_bf16"}
# No operator is one of these.
INTERNAL = {"unrounded", "convert", "infinity_to_nan", "quotient", "single", "unscaled"}

# The slope along (u, v, w), by `grad` and by a difference; and then the slope of that slope.
SPEC = """f(a, b, c, u, v, w)
}
const H = 1e-6
def value(a, b, c) { return sum(sin(float(USE) / 8 + 1)) }
def along(y, a, b, c, u, v, w) {
  da, db, dc = grad(y, [a, b, c])
  return sum(da * u + db * v + dc * w)
}
def slope(a, b, c, u, v, w) { return along(value(a, b, c), a, b, c, u, v, w) }
def f(a, b, c, u, v, w) {
  a1, b1, c1, a0, b0, c0 = a + H * u, b + H * v, c + H * w, a - H * u, b - H * v, c - H * w
  first = slope(a, b, c, u, v, w)
  return (stack([first, along(first, a, b, c, u, v, w)]),
          stack([value(a1, b1, c1) - value(a0, b0, c0),
                 slope(a1, b1, c1, u, v, w) - slope(a0, b0, c0, u, v, w)]) / (2 * H))
"""


def test_every_function_has_a_row_and_every_row_a_use():
    functions = re.findall(r'\.name = "(\w+)"', (LIB / "Scalar/Functions.cpp").read_text())
    assert set(functions) <= ROWS
    assert set(USES) | NOT_SLOPES | INTERNAL == ROWS


@pytest.mark.parametrize("row", USES)
def test_against_differences(runner, row):
    generator = torch.Generator().manual_seed(0)
    tensors = {name: torch.rand(32, generator=generator) * 8 - 4 for name in "abcuvw"}
    derived, measured = runner.run(Sample(SPEC.replace("USE", USES[row]), tensors), 2, "reference")
    torch.testing.assert_close(derived, measured, rtol=1e-6, atol=1e-7)
