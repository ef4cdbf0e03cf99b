"""Long sums, and values at the ends of each type's range."""

import math

import pytest
import torch
from torch.nn import functional as F

from bench.accuracy import relative_error

LARGEST_TF32 = float.fromhex("0x1.ffcp127")
# A schedule is chosen for the usual size, and has to be accurate at any other.
usual_or_not = pytest.mark.parametrize("usual", ["", "dim K = 64\n"], ids=["fixed", "open"])
product_modes = pytest.mark.parametrize("precision", ["f32", "tf32", "ieee"])
# The operator, PyTorch's function, and the shapes of `x` and `w`.
every_product = pytest.mark.parametrize(
    ("call", "function", "shapes"),
    [
        ("linear", F.linear, ([256, 128], [128, 128])),
        ("conv2d", F.conv2d, ([4, 32, 18, 34], [64, 32, 3, 3])),
    ],
    ids=["linear", "conv"],
)


def product(call, shapes):
    """With a usual batch that is large enough for tensor cores."""
    sample = ", ".join(map(str, shapes[0][1:]))
    return f"""dim N = 65536
        kernel k(x: f32[N, {sample}], w: f32{shapes[1]}) {{ return {call}(x, w) }}"""


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@usual_or_not
@pytest.mark.parametrize("shape", ["2, K", "K, 2"])
def test_long_reductions(run, usual, shape):
    axis = shape.split(", ").index("K")
    x = (torch.rand(2, 500_000) + 0.1).movedim(1, axis).contiguous()
    x.select(1 - axis, 0).fill_(0.1)  # Equal terms all round the same way.
    spec = f"""{usual}kernel k(x: f32[{shape}]) {{
      return sum(x, dim={axis}), var(x, dim={axis}), logsumexp(x, dim={axis}) - 13
    }}"""
    total, variance, rest = run(spec, x, results=3)
    assert relative_error(total, x.double().sum(axis)) <= 3e-6
    assert relative_error(variance, x.double().var(axis)) <= 3e-6
    assert (rest - (x.double().logsumexp(axis) - 13)).abs().max() <= 3e-6


@usual_or_not
@pytest.mark.parametrize("precision", ["f32", "ieee"])
def test_long_products_of_positive_numbers(run, usual, precision):
    x, w = torch.rand(64, 16384), torch.rand(64, 16384)
    spec = usual + "dim N = 65536\nkernel k(x: f32[N, K], w: f32[64, K]) { return linear(x, w) }"
    (y,) = run(spec, x, w, precision=precision)
    assert relative_error(y, F.linear(x.double(), w.double())) <= 3e-6


@pytest.mark.parametrize(("precision", "most"), [("f32", 1.5e-6), ("ieee", 4e-7)])
@every_product
@pytest.mark.parametrize("mean", [0, 300])
def test_error_of_a_product(run, call, function, shapes, precision, most, mean):
    x, w = torch.randn(shapes[0]) + mean, torch.randn(shapes[1])
    (y,) = run(product(call, shapes), x, w, precision=precision)
    assert relative_error(y, function(x.double(), w.double())) <= most


@product_modes
@every_product
@pytest.mark.parametrize("large", [0, 1], ids=["input", "weight"])
def test_products_of_the_largest_floats(run, call, function, shapes, precision, large):
    operands = [torch.randn(shape) for shape in shapes]
    largest = LARGEST_TF32 if precision == "tf32" else torch.finfo().max
    operands[large] = operands[large].sign() * largest
    operands[1 - large] *= 1e-30
    (y,) = run(product(call, shapes), *operands, precision=precision)
    exact = function(*(operand.double() for operand in operands))
    assert relative_error(y, exact) <= (1e-3 if precision == "tf32" else 3e-6)


@product_modes
@every_product
@pytest.mark.parametrize("odd", [0, 1], ids=["input", "weight"])
def test_products_of_nan_and_infinities(run, call, function, shapes, precision, odd):
    operands = [torch.randn(shape) for shape in shapes]
    # Truncating the first NaN to TF32 would give an infinity, and rounding the second a zero.
    nans = torch.tensor([0x7F800001, 0x7FFFFFFF], dtype=torch.int32).view(torch.float32)
    operands[odd].flatten(1)[:4, 5] = torch.cat([nans, torch.tensor([math.inf, -math.inf])])
    (y,) = run(product(call, shapes), *operands, precision=precision)
    exact = function(*(operand.double() for operand in operands))
    assert relative_error(y, exact) <= (1e-3 if precision == "tf32" else 3e-6)


@every_product
@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_16_bit_products_of_nan_and_infinities(run, call, function, shapes, name, dtype):
    x, w = (torch.randn(shape).to(dtype) for shape in shapes)
    x.flatten(1)[:3, 5] = w.flatten(1)[:3, 8] = torch.tensor([math.nan, math.inf, -math.inf])
    (y,) = run(product(call, shapes).replace("f32", name), x, w)
    exact = function(x.double(), w.double())
    assert relative_error(y, exact) <= 2 * relative_error(exact.to(dtype), exact)


def test_float16_sums_may_pass_its_range(run):
    x = (torch.rand(2, 8, 32, 32) * 2e4 + 3e4).half()
    w = torch.full([8, 8, 1, 1], 1 / 8).half()
    spec = """kernel k(x: f16[2, 8, 32, 32], w: f16[8, 8, 1, 1]) {
      return mean(x, dim=[2, 3]), instance_norm(x), avg_pool2d(conv2d(x, w), 4), normalize(x / 8)
    }"""
    x64, w64 = x.double(), w.double()
    exact = [
        x64.mean((2, 3)),
        F.instance_norm(x64),
        F.avg_pool2d(F.conv2d(x64, w64), 4),
        F.normalize(x64 / 8),
    ]
    for found, wanted in zip(run(spec, x, w, results=4), exact, strict=True):
        assert relative_error(found, wanted) <= 2 * relative_error(wanted.half(), wanted)


def test_subnormal_numbers_pass_through_arithmetic(run):
    x = torch.randn(4, 64) * 1e-40
    spec = (
        "kernel k(x: f32[4, 64]) { return relu(x) * 2, amax(x, dim=1), sum(x, dim=1), x / x[:1] }"
    )
    doubled, top, total, ratio = run(spec, x, results=4)
    assert torch.equal(doubled, x.relu() * 2)
    assert torch.equal(top, x.amax(1)) and torch.equal(total, x.sum(1))
    assert relative_error(ratio, x.double() / x[:1].double()) <= 2e-7
