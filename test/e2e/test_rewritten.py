"""Rewritten programs and long sums against PyTorch, on inputs that cancel or leave the range."""

import math

import pytest
import torch
from torch.nn import functional as F

from bench.accuracy import relative_error
from bench.spec import Invocation, Spec, execute


def eager(code, **tensors):
    return eval(code, {**vars(torch), **vars(F)}, tensors)


def spec_of(code, tensors):
    parameters = ", ".join(f"{name}: f32{list(x.shape)}" for name, x in tensors.items())
    return f"kernel k({parameters}) {{ return {code} }}"


def assert_within_bound(found, code, tensors):
    exact = eager(code, **{name: x.double() for name, x in tensors.items()})
    theirs = relative_error(eager(code, **tensors), exact)
    assert relative_error(found, exact) <= max(3e-6, 4 * theirs)


def residual():
    x, w = torch.randn(1024, 64) + 10, torch.randn(64, 64)
    return {"x": x, "w": w, "t": F.linear(x, w) + 0.1 * torch.randn(1024, 64) + 0.1}


def edges():
    w = torch.randn(8, 4, 3, 3)
    return {"x": torch.randn(4, 4, 34, 34) + 100, "w": w - w.mean([2, 3], keepdim=True)}


def uncentred():
    return {"x": torch.randn(8, 8, 32, 32) + 1000}


def huge():
    return {"x": torch.rand(16, 1024) * 1e37, "s": torch.full([16, 1], 1024.0)}


def huge_product():
    return {"x": torch.rand(256, 32) * 1e38, "w": torch.randn(16, 32) * 1e-20}


def huge_image():
    return {"x": torch.rand(1, 4, 34, 34) * 3e38, "w": torch.randn(8, 4, 3, 3) * 1e-20}


def tiny_scales():
    s = torch.full([64], 1e-25)
    return {"x": torch.randn(64, 64) * 1e30, "s": s, "t": s.clone()}


@pytest.mark.parametrize(
    ("code", "draw"),
    [
        ("(linear(x, w) - t).mean(0)", residual),
        ("conv2d(x, w).mean([2, 3])", edges),
        ("avg_pool2d(conv2d(x, w), 8)", edges),
        ("avg_pool2d(instance_norm(conv2d(x, w.abs())), 8)", edges),
        ("avg_pool2d(instance_norm(x), 4)", uncentred),
        ("avg_pool2d(instance_norm(0.1 - (x + x.mean(2, keepdim=True))), 8)", uncentred),
        ("group_norm(x, 2).mean([2, 3])", uncentred),
        ("batch_norm(x, None, None, training=True).mean([2, 3])", uncentred),
        ("(x / 1024).sum(1)", huge),
        ("(x / s).sum(1)", huge),
        ("avg_pool1d(avg_pool1d(x, 16), 16)", huge),
        ("linear(x, w).mean(0)", huge_product),
        ("x * s * t", tiny_scales),
    ],
)
def test_a_rewritten_program_keeps_the_bound(run, code, draw):
    torch.manual_seed(0)
    tensors = draw()
    (found,) = run(spec_of(code, tensors), *tensors.values())
    assert_within_bound(found, code, tensors)


@pytest.mark.parametrize(
    ("precision", "pool", "draw"),
    [
        ("f32", 2, edges),
        ("f32", 2, huge_image),
        ("tf32", 8, edges),
        ("tf32", 8, huge_image),
        ("bf16", 8, edges),
    ],
)
def test_a_large_product_keeps_the_bound_in_float32(
    fusec, request, tmp_path, draw, precision, pool
):
    """At its usual batch, this product is too large for float64."""
    torch.manual_seed(0)
    element = "bf16" if precision == "bf16" else "f32"
    x, w = (t.bfloat16() if element == "bf16" else t for t in draw().values())
    w = w.repeat(32, 1, 1, 1)
    code = f"avg_pool2d(conv2d(x, w), {pool})"
    spec = Spec(f"""dim N = 4096
        kernel k(x: {element}[N, 4, 34, 34], w: {element}{list(w.shape)}) {{ return {code} }}""")
    options = ["--precision", "tf32" if precision == "tf32" else "f32"]
    call = Invocation(fusec, spec, tmp_path, {}, options)
    assert "into an operand" in execute(
        fusec, *call.arguments(), "--emit", "mlir", "--stop-after", "simplify"
    )
    (found,) = call.run([x[:1], w], request.config.getoption("device"))
    exact = eager(code, x=x[:1].double(), w=w.double())
    theirs = relative_error(eager(code, x=x[:1], w=w), exact)
    bound = {"f32": max(3e-6, 4 * theirs), "tf32": 1e-3, "bf16": 2 * theirs}[precision]
    assert relative_error(found, exact) <= bound


@pytest.mark.parametrize(
    ("code", "infinite"),
    [
        ("sigmoid(linear(x, w).sum(1))", "x"),
        ("sigmoid(linear(x, w.abs()).sum(1))", "x"),
        ("linear(x, w).sum(1)", "x"),
        ("sigmoid(linear(x, w).sum(0))", "x"),
        ("sigmoid((x.abs() / (1 / s))[:, 2:].sum(1))", "s"),
        ("sigmoid(linear(x, w).sum(0))", "w"),
        ("(x / (1 / s))[:, 2:].sum(1)", "s"),
        ("tanh(tanh(x) * s).amax(1)", "s"),
        ("sigmoid((tanh(x[:, 2:]) * s).amax(1))", "s"),
        ("sigmoid(tanh(x[:, 2:]) * s).amax(1)", "s"),
        ("sigmoid(linear(x.abs() + 1, w).sum(0))", "w"),
        ("sigmoid(avg_pool1d((x - x.mean(1, keepdim=True)) * s, 2))", "s"),
        ("tanh(x + -s).amin(1)", "xs"),
        ("logcumsumexp(linear(x, -w.abs()).sum(1).flip(0), 0)", "x"),
        ("logcumsumexp(linear(x.abs(), -w).sum(0).flip(0), 0)", "w"),
        ("1 / (-(x * 0).abs() + 0.0)", ""),
    ],
)
def test_what_is_not_finite_comes_out_as_in_pytorch(run, code, infinite):
    torch.manual_seed(0)
    tensors = {"x": torch.randn(32, 64), "w": torch.randn(48, 64), "s": torch.randn(32, 1)}
    tensors["x"][0, 1] = 0
    for name in infinite:
        tensors[name][0, 0] = math.inf
    (found,) = run(spec_of(code, tensors), *tensors.values())
    torch.testing.assert_close(found, eager(code, **tensors), equal_nan=True)


@pytest.mark.parametrize(
    "code", ["sum(x, 0)", "var(x + x.flip(0), 0)", "logsumexp(x, 0) - 12", "x.T @ x"]
)
def test_a_fold_keeps_its_bound_far_beyond_its_usual_length(fusec, request, tmp_path, code):
    x = torch.full([1 << 18, 4], 0.1)
    x[::2] = 0.3
    x[::4] = 0.7
    spec = Spec(f"dim N = 2\nkernel k(x: f32[N, 4]) {{ return {code} }}")
    (found,) = Invocation(fusec, spec, tmp_path, {}).run([x], request.config.getoption("device"))
    assert relative_error(found, eager(code, x=x.double())) <= 3e-6
