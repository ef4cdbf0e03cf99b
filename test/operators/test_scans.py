"""Running sums and products."""

from dataclasses import replace
from math import inf, nan

import pytest
import torch
from samples import sample
from torch.utils._pytree import tree_map

import fusec

SCANS = ["cumsum", "cumprod", "logcumsumexp"]


def near_one(*shape):
    return 1 + torch.randn(shape, generator=torch.Generator().manual_seed(0)) / 50


@pytest.fixture
def compiled(request):
    """Compiles for the GPU if that is the tests' device, and else for the emulator."""
    if request.config.getoption("device") != "cuda":
        return lambda text: fusec.compile(text, device="emulator")
    return lambda text: (
        lambda *inputs: tree_map(torch.Tensor.cpu, fusec.compile(text)(*(x.cuda() for x in inputs)))
    )


@pytest.mark.parametrize("name", SCANS)
def test_any_axis_and_length(agree, name):
    shapes = [[1, 0], [2, 1], [32, 33], [3, 1100], [40_000, 2]]
    agree(sample(f"x.{name}({dim})", x=near_one(*shape)) for shape in shapes for dim in (0, -1))


@pytest.mark.parametrize(
    "code",
    [
        "(x + 10).cumsum(1), x.flip(1).cumsum(1).flip(1).tanh()",
        "x.cumprod(1), x.logcumsumexp(0)",
        "(x > 1).cumsum(1), x.bfloat16().cumsum(1)",
        "torch.cat([torch.zeros_like(x[:, :3]), x[:, :-1].cumsum(1)], 1), "
        "torch.cat([torch.ones_like(x), x.cumprod(0)])",
        "torch.cat([torch.ones_like(x[:, :1]), x.cumsum(1)], 1), "
        "torch.cat([torch.zeros_like(x[:1]), x.cumprod(0)])",
    ],
)
def test_on_the_device(runner, code):
    replace(runner, share=1).compare(sample(code, x=near_one(37, 1100)))


@pytest.mark.parametrize(
    ("shape", "dim"),
    [([1, 20001], 1), ([2, 5, 128], 2), ([9000, 3], 0), ([2, 150, 3, 44], 1), ([3, 17], 1)],
    ids=["in parts", "short rows", "few columns", "across memory", "shorter than a warp"],
)
def test_layouts_in_both_directions(runner, shape, dim):
    def python(x, g):
        results = x.requires_grad_().cumsum(dim), x.logcumsumexp(dim), (1 + x / 500).cumprod(dim)
        slopes = [torch.autograd.grad(y, x, g)[0] for y in results]
        return [y.detach() for y in results] + slopes

    results = [f"x.cumsum({dim})", f"x.logcumsumexp({dim})", f"(1 + x / 500).cumprod({dim})"]
    code = ", ".join(results + [f"grad({y}, x, g)" for y in results])
    case = sample(code, x=shape, g=near_one(*shape))
    replace(runner, share=1).compare(replace(case, python=python))


@pytest.mark.parametrize("name", ["cumprod", "logcumsumexp"])
def test_second_derivatives(runner, name):
    def python(x):
        (slope,) = torch.autograd.grad(
            getattr(x.requires_grad_(), name)(1).sin().sum(), x, create_graph=True
        )
        return torch.autograd.grad(slope.square().sum(), x)

    code = f"grad(grad(x.{name}(1).sin().sum(), x).square().sum(), x)"
    replace(runner, share=1).compare(replace(sample(code, x=near_one(3, 40)), python=python))


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("length", [12, 100, 50_000])
def test_no_part_of_a_product_overflows_or_vanishes_alone(compiled, length, is_open):
    x = torch.ones(4, length)
    x[0], x[0, 0] = 1e20, 0
    x[1, 0], x[1, -4:-2] = 1e-30, 1e30
    x[2, 0], x[2, -4:-2] = 1e30, -1e-30
    x[3, 0], x[3, 4:9] = 1e-42, 1e9
    text = f"""{"dim" if is_open else "const"} L = {length}
    kernel k(x: f32[4, L], i: i64[4, L]) {{
      return x.cumprod(1), x.prod(1), scatter_reduce(ones([4, 1]), 1, i, x, "prod")
    }}"""
    running, whole, scattered = compiled(text)(x, torch.zeros_like(x).long())
    exact = x.double().cumprod(1).float()
    torch.testing.assert_close(running, exact, rtol=1e-6, atol=0)
    torch.testing.assert_close(whole, exact[:, -1], rtol=1e-6, atol=0)
    torch.testing.assert_close(scattered, exact[:, -1:], rtol=1e-6, atol=0)


@pytest.mark.parametrize("length", [12, 200, 50_000])
@pytest.mark.parametrize(
    "code", ["x.cumprod(1)", "x.prod(1)", 'torch.scatter_reduce(x[:, :1] ** 0, 1, i, x, "prod")']
)
def test_no_gradient_of_a_product_overflows_for_the_factors_after_it(compiled, code, length):
    x = torch.ones(5, length)
    x[0, :12] = torch.arange(12) * 1e5
    x[1, 0], x[1, 6:8] = 1e-30, 1e25
    x[2, 2], x[2, 3], x[2, 6:8] = 0, 1e-30, 1e25
    x[3, 1], x[3, 4], x[3, 5:9] = 0, 0, 1e20
    x[4, :3] = torch.tensor([1e30, 0, 1e30])
    i = torch.zeros_like(x).long()
    text = f"kernel k(x: f32[5, {length}], i: i64[5, {length}]) {{ return grad(sum({code}), x) }}"
    wide = x.double().requires_grad_()
    (exact,) = torch.autograd.grad(eval(code, {"torch": torch, "x": wide, "i": i}).sum(), wide)
    found = compiled(text)(x, i)
    torch.testing.assert_close(found, exact.float(), rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["cumprod", "prod"])
def test_second_derivatives_of_products_hold_beside_zeros_and_small_factors(compiled, name):
    x = torch.ones(4, 20)
    x[:, :4] = torch.tensor([[1, 1, 1e-8, 0], [1e-25, 2, 3, 0], [1e-30, -2, 1e20, 0], [0, 3, 0, 2]])
    text = f"kernel k(x: f32[4, 20]) {{ return grad(sum(grad(sum(x.{name}(1)), x)), x) }}"
    wide = x.double().requires_grad_()
    (first,) = torch.autograd.grad(getattr(wide, name)(1).sum(), wide, create_graph=True)
    (exact,) = torch.autograd.grad(first.sum(), wide)
    torch.testing.assert_close(compiled(text)(x), exact.float(), rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["cumprod", "prod"])
def test_gradients_of_products_are_nan_where_pytorchs_are(compiled, name):
    x = torch.ones(4**4, 20)
    x[:, :4] = torch.cartesian_prod(*[torch.tensor([0, 2, torch.inf, torch.nan])] * 4)
    x = x[(x == 0).any(1)]
    found = compiled(f"kernel k(x: f32[N, 20]) {{ return grad(sum(x.{name}(1)), x) }}")(x)
    (exact,) = torch.autograd.grad(getattr(x.requires_grad_(), name)(1).sum(), x)
    # An infinity may become NaN.
    torch.testing.assert_close(found[~exact.isinf()], exact[~exact.isinf()], equal_nan=True)


def test_blocks_hand_on_their_totals_through_several_bands(runner):
    length = 1_100_001
    x, i = torch.randn(2, length), torch.randint(-(2**62), 2**62, (length,))
    code = "x.cumsum(1), i.cumsum(0), (x > 0).cumsum(1), (i | 1).cumprod(0)"
    replace(runner, share=1).compare(sample(code, x=x, i=i))


def test_one_long_row_is_read_once(runner):
    spec = runner.folder / "k.fuse"
    spec.write_text("kernel k(x: f32[25000000]) { return cumsum(exp(x), 0) }")
    assert "reads 100.0 MB, writes 100.0 MB" in runner.call(
        sample(""), spec, "--explain", "-o", "k.cu"
    )


def test_many_rows_are_read_once(runner):
    spec = runner.folder / "k.fuse"
    spec.write_text("kernel k(x: f32[1000, 25000]) { return cumsum(exp(x), 1) }")
    report = runner.call(sample(""), spec, "--explain", "-o", "k.cu")
    assert "in 1 launch," in report
    assert "reads 100.0 MB, writes 100.0 MB" in report


@pytest.mark.parametrize(
    ("code", "launches"),
    [
        ("sum(exp(-cumsum(x, 2)) * x, 2)", 1),
        ("grad(sum(sin(cumsum(exp(x), 2))), x)", 1),
        # One kernel would have only eight blocks.
        ("softmax(cumsum(x, 2), 1)", 2),
    ],
)
def test_a_short_scan_runs_in_its_users_kernel(runner, code, launches):
    spec = runner.folder / "k.fuse"
    spec.write_text(f"kernel k(x: f32[8, 256, 256]) {{ return {code} }}")
    assert f"in {launches} launch" in runner.call(sample(""), spec, "--explain", "-o", "k.cu")


def test_an_open_length(runner):
    case = replace(sample("x.cumsum(1)", x=[3, 700]), shapes={"x": "[3, L]"})
    replace(runner, share=1).compare(case)


@pytest.mark.parametrize("name", SCANS)
def test_a_value_that_is_not_finite_reaches_only_later_results(runner, name):
    x = near_one(4, 70)
    x[0, 40], x[1, 17], x[2, :20], x[3, 33] = nan, inf, -inf, 0
    replace(runner, share=1).compare(sample(f"x.{name}(1)", x=x))


@pytest.mark.parametrize("name", SCANS)
def test_gradients(runner, name):
    def python(x, g):
        return torch.autograd.grad(getattr(x.requires_grad_(), name)(1), x, g)

    x = near_one(3, 70)
    x[0, 20] = x[1, 3] = x[1, 50] = 0
    runner.compare(replace(sample(f"grad(x.{name}(1), x, g)", x=x, g=[3, 70]), python=python))
