"""NaN, infinities and badly scaled values through each reduction, alone and after each product."""

import math
import subprocess

import pytest
import torch
from torch.nn import functional as F

from bench.accuracy import PRECISIONS, judge, pytorch_at, relative_error
from bench.spec import Invocation, Spec

# What a step follows: the call, and the shapes of its input and weight.
HEADS = {
    "alone": ("x", [6, 24, 9, 14], [1]),
    "linear": ("linear(x, w)", [6, 4, 6, 64], [72, 64]),
    "conv": ("conv2d(x, w, padding=1)", [6, 8, 9, 14], [24, 8, 3, 3]),
    "deconv": ("conv_transpose2d(x, w, stride=2, padding=1)", [6, 8, 5, 7], [8, 24, 3, 3]),
    "depthwise": ("conv2d(x, w, groups=24)", [6, 24, 9, 14], [24, 1, 3, 3]),
}
# These read the same in a spec and in Python.
STEPS = {
    "clamps": [
        "relu6(y)",
        "hardtanh(leaky_relu(y, 0.1))",
        "clamp(y, -s, s)",
        "minimum(s, y) - s",
        "hardsigmoid(y) + hardswish(y)",
    ],
    "extremes": [
        "amax(y, dim=1)",
        "amin(tanh(y), dim=[2, 3])",
        "amax(y * -s, dim=3)",
        "max_pool2d(relu(y), 2)",
        "max_pool2d(y * -2, 3, stride=2, padding=1, ceil_mode=True)",
    ],
    "sums": [
        "mean(silu(y), dim=[2, 3])",
        "sum(sigmoid(y), dim=1)",
        "avg_pool2d(y, 2)",
        "mean(y, dim=[2, 3])",
    ],
    "softmax": [
        "softmax(y, dim=1)",
        "log_softmax(y, dim=3)",
        "logsumexp(y, dim=1)",
        "logsumexp(y, dim=[2, 3])",
    ],
    "norms": [
        "layer_norm(y, y.shape[3:])",
        "instance_norm(y)",
        "max_pool2d(group_norm(y, 2) * s, 2)",
        "mean(group_norm(y, 2), dim=[2, 3])",
    ],
}
MODES = [
    "f32",
    pytest.param("tf32", marks=pytest.mark.sweep),
    pytest.param("ieee", marks=pytest.mark.sweep),
]
every_form = pytest.mark.parametrize(("head", "steps"), [(h, s) for h in HEADS for s in STEPS])


def in_pytorch(call, **tensors):
    return eval(call, {**vars(torch), **vars(F)}, tensors)


@pytest.fixture
def compute(fusec, tmp_path, request):
    """Returns each step's name, its result, and PyTorch's as a function of the element type.

    Each step has a copy of the product to itself, so that nothing keeps the two from fusing.
    The usual batch is large, so that the products run on tensor cores.
    """

    def compute(head, steps, x, w, precision, options=()):
        call, (_, channels, height, width), w_shape = HEADS[head]
        s = torch.tensor(0.75)
        numbers = range(len(steps))
        inputs = ", ".join(f"x{i}: f32[N, {channels}, {height}, {width}]" for i in numbers)
        body = "".join(f"x = x{i}\ny = {call}\nr{i} = {steps[i]}\n" for i in numbers)
        results = ", ".join(f"r{i}" for i in numbers)
        spec = Spec(f"""dim N = 4096
            kernel k({inputs}, w: f32{w_shape}, s: f32[]) {{\n{body}return {results}\n}}""")
        invocation = Invocation(fusec, spec, tmp_path, {}, ["--precision", precision, *options])
        device = request.config.getoption("device")
        found = invocation.run([*[x] * len(steps), w, s], device, len(steps))

        def theirs(step):
            return lambda dtype: in_pytorch(
                step, y=in_pytorch(call, x=x.to(dtype), w=w.to(dtype)), s=s.to(dtype)
            )

        return [(step, y, theirs(step)) for step, y in zip(steps, found, strict=True)]

    return compute


def draw(head):
    torch.manual_seed(0)
    _, x_shape, w_shape = HEADS[head]
    return torch.randn(x_shape), torch.randn(w_shape) / 4


def poison(x):
    """Each sample gets a case of its own, and the last stays finite."""
    x[0, 1, 2, 3] = math.nan
    x[1, -1, -1, -1] = math.inf
    x[2, 0, 0, 0] = -math.inf
    x[3, 2, 1, 1], x[3, 2, 1, 2] = math.inf, -math.inf
    x[4, :, 2] = -math.inf
    return x


def assert_within_bound(step, found, theirs, precision):
    def at_precision():
        with pytorch_at(PRECISIONS[precision], "cpu"):
            return [theirs(torch.float32)]

    verdict = judge([found], [theirs(torch.float64)], PRECISIONS[precision], at_precision)
    assert verdict.passed, f"{step}: {verdict}"


@pytest.mark.parametrize("precision", MODES)
@every_form
def test_nan_and_infinities_come_out_as_pytorchs(compute, head, steps, precision):
    x, w = draw(head)
    for step, y, theirs in compute(head, STEPS[steps], poison(x), w, precision, ["--no-rewrites"]):
        assert_within_bound(step, y, theirs, precision)


@every_form
def test_rewrites_keep_the_same_results_finite(compute, head, steps):
    x, w = draw(head)
    for step, y, theirs in compute(head, STEPS[steps], poison(x), w, "f32"):
        exact = theirs(torch.float64)
        assert torch.equal(y.isfinite(), exact.isfinite()), step
        assert torch.equal(y[0].isnan(), exact[0].isnan()), step
        assert_within_bound(step, y.where(y.isfinite(), exact), theirs, "f32")


@pytest.mark.sweep
@pytest.mark.parametrize("scale", [1e-15, 1e15])
@every_form
def test_tiny_and_huge_values(compute, head, steps, scale):
    x, w = draw(head)
    for step, y, theirs in compute(head, STEPS[steps], x * scale, w, "f32"):
        assert_within_bound(step, y, theirs, "f32")


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize(("head", "precision"), [("alone", "f32"), ("conv", "ieee")])
def test_a_large_mean(compute, head, steps, precision):
    """These steps magnify a product's error, which leaves no room for a split one's."""
    x, w = draw(head)
    # Only `--check` measures an error against the terms of a product that cancelled.
    for step, y, theirs in compute(head, STEPS[steps], x + 300, w, precision, ["--check"]):
        if head == "alone":
            assert_within_bound(step, y, theirs, precision)


@pytest.mark.parametrize("head", HEADS)
def test_variance_of_nan_and_infinities(compute, head):
    x, w = draw(head)
    steps = ["var(y, dim=1)", "std(y, dim=[2, 3])"]
    for step, y, theirs in compute(head, steps, poison(x), w, "f32"):
        assert_within_bound(step, y, theirs, "f32")


@pytest.mark.parametrize("mean", [1e2, 1e4])
def test_variance_loses_no_more_than_the_rounding_of_its_mean(compute, mean):
    """PyTorch is no yardstick here, since on the CPU it takes a variance in float64."""
    x, w = draw("alone")
    steps = ["var(y, dim=1)", "var(y, dim=3)", "var(y, dim=[0, 2, 3])"]
    for step, y, theirs in compute("alone", steps, x + mean, w, "f32"):
        assert relative_error(y, theirs(torch.float64)) <= mean * 2**-24, step


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(
    "code",
    [
        "(x.float().view(-1, 4, 256) @ w.float()).sum(1)",
        "F.pad(x[:, :128].float(), [0, 128], value=100001.0) @ w.float()",
        "torch.tanh(x.float() @ w.float() / 16)",
    ],
)
def test_a_product_after_float_has_its_precision(fusec, run, code, dtype):
    spec = f"dim N = 4096\nkernel k(x: {dtype}[N, 256], w: {dtype}[256, 256]) {{ return {code} }}"
    x, w = (torch.randn(rows, 256).to(PRECISIONS[dtype].dtype) for rows in (8, 256))
    exact = eval(code.replace("float()", "double()"), {"x": x, "w": w, "F": F, "torch": torch})
    assert relative_error(run(spec, x, w)[0], exact) < 3e-6
    # The emulator's coarse instructions are exact.
    emitted = subprocess.run([fusec, "-"], input=spec, capture_output=True, text=True, check=True)
    assert "tanhApprox" not in emitted.stdout


def test_a_16_bit_parameter_is_read_back_rounded(run):
    x, state = torch.randn(8), torch.zeros(8, dtype=torch.bfloat16)
    (rest,) = run("kernel k(x: f32[8], mut m: bf16[8]) { m = x; return x - m }", x, state)
    assert torch.equal(state, x.bfloat16())
    assert torch.equal(rest, x - state)


@pytest.fixture
def contracting(tmp_path, monkeypatch):
    """Makes the emulator's compiler fuse products into sums, as the GPU's does."""
    compiler = tmp_path / "contracting"
    compiler.write_text('#!/bin/sh\nexec c++ "$@" -O2 -ffp-contract=fast\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("FUSEC_CXX", str(compiler))


@pytest.mark.parametrize("precision", ["f32", "ieee"])
@pytest.mark.parametrize("width", [20, 70000])
@pytest.mark.usefixtures("contracting")
def test_an_element_is_no_distance_from_itself(run, precision, width):
    spec = f"""kernel k(x: f32[8, {width}]) {{
        z = x * 0.3
        s = silu(x)
        return (softmax(x * 0.7, dim=1), z - amax(z, dim=1, keepdim=true),
                amax(s, dim=1, keepdim=true) - s, x * 0.9 - floor(x * 0.9))
    }}"""
    torch.manual_seed(0)
    x = torch.randn(8, width) * 1e12
    chosen, below, above, fraction = run(spec, x, precision=precision, results=4)
    assert torch.equal(chosen, (x == x.amax(1, keepdim=True)).float())
    assert not below.amax(1).any()
    assert not above.amin(1).any()
    assert torch.equal(fraction, x * 0.9 - (x * 0.9).floor())
