"""Float32 products on tensor cores err at most four times as much as PyTorch's FMAs do."""

import math

import pytest
import torch
from torch.nn import functional as F

from bench.accuracy import relative_error
from bench.spec import Invocation, Spec

# The call, and the shapes of its input and weight.
PRODUCTS = {
    "short": ("linear(x, w)", [96, 32], [128, 32]),
    "middling": ("linear(x, w)", [64, 544], [128, 544]),
    "long": ("linear(x, w)", [32, 4128], [64, 4128]),
    "few channels": ("conv2d(x, w)", [2, 8, 10, 18], [64, 8, 3, 3]),
    "many channels": ("conv2d(x, w)", [1, 64, 6, 18], [64, 64, 3, 3]),
}
# These lay their depth out in other ways: with taps in a step, backwards, or in ragged groups.
MORE_PRODUCTS = {
    "three channels": ("conv2d(x, w)", [1, 3, 12, 35], [64, 3, 4, 4]),
    "transposed": ("conv_transpose2d(x, w)", [1, 8, 6, 30], [8, 64, 3, 3]),
    "odd depth": ("linear(x, w)", [64, 1001], [136, 1001]),
    "sliced": ("linear(x[:, :520], w[:, :520])", [64, 528], [512, 528]),
    "channels last": (
        "conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)",
        [1, 6, 18, 120],
        [128, 3, 3, 120],
    ),
}
VALUES = {
    "positive": lambda x, w: (x.exp(), w.exp()),
    "tiny input": lambda x, w: (x * 1e-37, w * 1e30),
    "tiny weight": lambda x, w: (x * 1e30, w * 1e-37),
    "huge": lambda x, w: (x.sign() * torch.finfo().max, w * 1e-4),
    # The sum cancels, which magnifies every error as a later step could.
    "uncentred": lambda x, w: (x + 300, w - w.mean(list(range(1, w.ndim)), keepdim=True)),
}


@pytest.fixture
def multiply(fusec, tmp_path, request):
    def multiply(call, x, w, arch="sm_90"):
        sizes = ", ".join(map(str, x.shape[1:]))
        spec = Spec(f"""dim N = 8192
            kernel k(x: f32[N, {sizes}], w: f32{list(w.shape)}) {{ return {call} }}""")
        invocation = Invocation(fusec, spec, tmp_path, {}, ["--arch", arch])
        assert "probeSums" in invocation.emit().read_text(), "the product is not split"
        return invocation.run([x, w], request.config.getoption("device"))[0]

    return multiply


def draw(product):
    torch.manual_seed(0)
    call, x_shape, w_shape = (PRODUCTS | MORE_PRODUCTS)[product]
    return call, torch.randn(x_shape), torch.randn(w_shape)


def sparse(terms):
    return torch.randn(32, terms) * (torch.rand(32, terms) < 32 / terms)


def one_hot(tensor, dim):
    """Zeros, but for a power of two in each slice along `dim`."""
    flat = tensor.movedim(dim, 0).flatten(1)
    peaks = 2.0 ** torch.randint(-3, 4, [len(flat), 1]) * flat[:, :1].sign()
    hot = torch.zeros_like(flat).scatter(1, flat.argmax(1, keepdim=True), peaks)
    return hot.view(tensor.movedim(dim, 0).shape).movedim(0, dim).contiguous()


def in_pytorch(call, x, w):
    return eval(call, vars(F), {"x": x, "w": w, "sin": torch.sin})


def assert_bounded(multiply, call, x, w, arch="sm_90"):
    exact = in_pytorch(call, x.double(), w.double())
    bound = max(3e-6, 4 * relative_error(in_pytorch(call, x, w), exact))
    assert relative_error(multiply(call, x, w, arch), exact) <= bound


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("product", PRODUCTS)
def test_bound(multiply, product, values):
    call, x, w = draw(product)
    assert_bounded(multiply, call, *VALUES[values](x, w))


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
def test_a_long_sum_errs_no_more_than_a_short_one(multiply, arch):
    call, x, w = draw("long")
    exact = in_pytorch(call, x.double(), w.double())
    assert relative_error(multiply(call, x, w, arch), exact) <= 4e-7
    x, w = (3 * x).round(), (3 * w).round()
    assert torch.equal(multiply(call, x, w, arch), in_pytorch(call, x, w))


@pytest.mark.parametrize(
    ("hot", "arch"), [("input", "sm_90"), ("weight", "sm_90"), ("weight", "sm_80")]
)
@pytest.mark.parametrize("product", PRODUCTS | MORE_PRODUCTS)
def test_a_one_hot_operand_picks_whole_floats(multiply, product, hot, arch):
    call, x, w = draw(product)
    if hot == "input":
        x, w = one_hot(x, 0), w * 10 ** torch.empty_like(w).uniform_(-30, 30)
    else:
        x, w = x * 10 ** torch.empty_like(x).uniform_(-30, 30), one_hot(w, int("transpose" in call))
    exact = in_pytorch(call, x.double(), w.double())
    assert torch.equal(multiply(call, x, w, arch).double(), exact)


# The tensor cores keep results below 2**88. The others are summed again.
@pytest.mark.parametrize("top", [86, 127])
@pytest.mark.parametrize("product", ["short", "middling", "few channels"])
def test_floats_stay_whole_at_both_ends_of_their_range(multiply, product, top):
    call, x, w = draw(product)
    ends = torch.tensor([2.0**-124, 2.0**top])[torch.randint(2, x.shape)]
    x, w = (1 + torch.rand_like(x)) * x.sign() * ends, one_hot(w, 0).sign()
    assert torch.equal(multiply(call, x, w).double(), in_pytorch(call, x.double(), w.double()))


@pytest.mark.parametrize("product", ["short", "middling", "few channels"])
def test_a_product_next_to_the_largest_float_stays_finite(multiply, product):
    call, x, w = draw(product)
    x, w = x.sign() * torch.finfo().max, one_hot(w, 0).sign() * torch.rand_like(w) * 0.99
    assert_bounded(multiply, call, x, w)


@pytest.mark.parametrize("product", ["short", "middling", "few channels"])
def test_differences_of_close_values_are_exact(multiply, product):
    call, x, w = draw(product)
    x, w = x + 1e4, one_hot(w, 0).sign()
    w -= w.roll(1, 1)
    assert torch.equal(multiply(call, x, w).double(), in_pytorch(call, x.double(), w.double()))


# PyTorch rounds such a product once. Two TF32 parts would lose the first factor's last bit.
@pytest.mark.parametrize("factor", [1 + 4095 * 2.0**-23, 0.37])
@pytest.mark.parametrize("product", ["short", "middling", "few channels"])
def test_a_single_term_errs_about_as_one_rounding_does(multiply, product, factor):
    call, x, w = draw(product)
    w = one_hot(w, 0) * factor
    exact = in_pytorch(call, x.double(), w.double())
    assert relative_error(multiply(call, x, w), exact) <= 3 * relative_error(exact.float(), exact)


@pytest.mark.parametrize("terms", [512, 1056, 4096])
def test_zeros_spare_pytorch_half_of_its_roundings(multiply, terms):
    torch.manual_seed(0)
    call, x, w = "linear(x, w)", torch.randn(32, terms).relu(), torch.randn(64, terms)
    exact = in_pytorch(call, x.double(), w.double())
    theirs = relative_error(in_pytorch(call, x, w), exact)
    assert relative_error(multiply(call, x, w), exact) <= 4 * theirs


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
@pytest.mark.parametrize("product", ["short", "middling", "long"])
def test_infinities_meet_as_in_pytorch(multiply, product, arch):
    call, x, w = draw(product)
    x[0, 3], x[1, 3], x[2, 3], x[3, 5] = math.inf, -math.inf, 0, math.nan
    w[0, 3], w[1, 3], w[2, 3] = math.inf, 0, 1
    found, expected = multiply(call, x, w, arch), in_pytorch(call, x, w)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


# Zeros cost PyTorch's FMAs no rounding, so however long these sums are, it errs little.
@pytest.mark.parametrize(
    "call",
    [
        "softmax(linear(x, w), 1)",
        "sin(linear(x, w))",
        "tanh(linear(x, w) * 4)",
        "relu6(linear(x, w) * 32)",
        "linear(x, w) - linear(x * 0.875, w)",
    ],
)
@pytest.mark.parametrize("terms", [1056, 4128])
def test_a_long_sum_of_few_terms_that_a_later_step_magnifies(multiply, terms, call):
    torch.manual_seed(0)
    assert_bounded(multiply, call, sparse(terms), torch.randn(64, terms) * 3)


@pytest.mark.parametrize("terms", [1056, 4128])
def test_a_long_sum_of_few_terms_whose_mean_a_norm_removes(multiply, terms):
    torch.manual_seed(0)
    call = "layer_norm(linear(x, w), [64])"
    assert_bounded(multiply, call, sparse(terms), torch.randn(64, terms) + 10)


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
@pytest.mark.parametrize(
    ("call", "shares"),
    [
        ("linear(x, w)", [1, -1]),
        ("linear(x, w) - {}", [1]),
        ("linear(x, w) - {}", [0.1, 0.2, 0.3, 0.4]),
        ("layer_norm(linear(x, w), [64])", [0.3, 0.9]),
    ],
)
@pytest.mark.parametrize("mean", [20, 3000])
def test_the_mean_of_a_few_terms_cancels(multiply, call, shares, arch, mean):
    torch.manual_seed(0)
    places = torch.rand(32, 1056).argsort()[:, : len(shares)]
    x = torch.zeros(32, 1056).scatter(1, places, torch.tensor(shares).float().expand(32, -1))
    assert_bounded(multiply, call.format(mean), x, torch.randn(64, 1056) + mean, arch)
