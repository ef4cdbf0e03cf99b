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
        assert "kLowScale" in invocation.emit().read_text(), "the product is not split"
        return invocation.run([x, w], request.config.getoption("device"))[0]

    return multiply


def draw(product):
    torch.manual_seed(0)
    call, x_shape, w_shape = PRODUCTS[product]
    return call, torch.randn(x_shape), torch.randn(w_shape)


def sparse(terms):
    return torch.randn(32, terms) * (torch.rand(32, terms) < 32 / terms)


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
        ("linear(x, w) - 20", [0.1, 0.2, 0.3, 0.4]),
        ("layer_norm(linear(x, w), [64])", [0.3, 0.9]),
    ],
)
def test_the_mean_of_a_few_terms_cancels(multiply, call, shares, arch):
    torch.manual_seed(0)
    places = torch.rand(32, 1056).argsort()[:, : len(shares)]
    x = torch.zeros(32, 1056).scatter(1, places, torch.tensor(shares).float().expand(32, -1))
    assert_bounded(multiply, call, x, torch.randn(64, 1056) + 20, arch)
