"""The compiled functions keep the errors that the manual's table gives, against PyTorch."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from bench.accuracy import relative_error
from bench.launcher import Call, Library, current_arch, nvcc_target
from bench.spec import Invocation, Spec

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "numerics.md"
ROW = r"\| `(\w+)` \| `(\w+)` \|.*\| (\S+) \| (\S+) \| (?:all|(\S+) to (\S+)) \|"
CALLS = {"gelu_tanh": 'gelu(v, approximate="tanh")', "celu": "celu(v, 1.7)"}
# PyTorch's own forms of GELU cancel, even in float64.
DEFINITIONS = {
    "gelu": lambda x: x * (torch.erfc(-x / math.sqrt(2)) / 2),
    "gelu_tanh": lambda x: x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "celu": lambda x: F.celu(x, 1.7),
}


def definition(name):
    return DEFINITIONS.get(name) or getattr(F, name, None) or getattr(torch, name)


@dataclass
class Promise:
    function: str
    form: str
    absolute: float
    relative: float
    least: float
    most: float

    def errors(self, x, found):
        """The largest absolute and relative error. NaN and infinities have to agree."""
        exact = definition(self.function)(x.double())
        finite = exact.abs() < 3.4e38
        overflowed = (found / exact > 0.99) | (found == exact) | (found.isnan() & exact.isnan())
        assert torch.where(finite, found.isfinite(), overflowed).all(), self.form
        error = torch.where(finite, (found - exact).abs(), 0)
        size = torch.where(finite, exact.abs(), 1)
        promised = (x >= self.least) & (x <= self.most) & (size > 1e-35)
        return (error / size.clamp(min=1)).max(), torch.where(promised, error / size, 0).max()


def promises(coarse):
    return [
        Promise(name, form, float(a), float(r), float(least or "-inf"), float(most or "inf"))
        for name, form, a, r, least, most in re.findall(ROW, MANUAL.read_text())
        if form.endswith(("Coarse", "Approx")) == coarse
    ]


def problem(precision):
    """The promises, a spec that applies their functions to `x`, and its other parameters."""
    rows = promises(coarse=precision == "tf32")
    results = ", ".join(CALLS.get(row.function, f"{row.function}(v)") for row in rows)
    if precision != "tf32":
        return rows, f"kernel k(x: f32[N, 64]) {{\n v = x\n return {results}\n}}", lambda x: []
    # Only a kernel with a product takes the coarse forms. This one adds zero.
    spec = f"""kernel k(x: f32[N, 64], a: f32[N, 64], w: f32[64, 64]) {{
      v = linear(a, w) + x
      return {results}
    }}"""
    return rows, spec, lambda x: [torch.zeros_like(x), x.new_zeros(64, 64)]


def floats(bits):
    return bits.to(torch.int32).view(torch.float32).view(-1, 64)


def assert_kept(rows, errors):
    for row, (absolute, relative) in zip(rows, errors, strict=True):
        print(f"{row.form:12} absolute {absolute:.2e}, relative {relative:.2e}")
    broken = [
        r.form for r, e in zip(rows, errors, strict=True) if e[0] > r.absolute or e[1] > r.relative
    ]
    assert rows and not broken


@pytest.mark.parametrize("precision", ["f32", "tf32"])
def test_a_sample_of_the_floats(run, precision):
    rows, spec, others = problem(precision)
    x = floats(torch.arange(1 << 14) * 262139)
    x[0, :4] = torch.tensor([math.inf, -math.inf, math.nan, torch.finfo().max])
    x = torch.cat([x, torch.linspace(-12, 12, 1 << 13).view(-1, 64)])
    results = run(spec, x, *others(x), precision=precision, results=len(rows))
    assert_kept(rows, [row.errors(x, y) for row, y in zip(rows, results, strict=True)])


def test_a_difference_from_a_near_target_keeps_the_bound(run):
    """It magnifies every error of a function, wherever in its range the values gather."""
    names = [row.function for row in promises(coarse=False)] + ["exp", "expm1", "tanh", "celu"]
    calls = [CALLS.get(name, f"{name}(v)") for name in names]
    torch.manual_seed(0)
    sizes = torch.tensor([0.01, 0.1, 0.2, 0.3, 0.6, 0.9, 1.3, 2, 2.9, 4, 6, 10, 30])
    x = torch.cat([-sizes, sizes])[:, None] * torch.empty(26, 512).uniform_(0.85, 1.15)
    theirs = [eval(call, vars(torch) | vars(F), {"v": x}) for call in calls]
    exact = torch.stack([definition(name)(x.double()) for name in names])
    near = (exact * (1 + 1e-3 * torch.randn_like(exact))).float()
    results = ", ".join(f"{call} - near[{number}]" for number, call in enumerate(calls))
    spec = f"kernel k(v: f32{list(x.shape)}, near: f32{list(near.shape)}) {{ return {results} }}"
    ours = run(spec, x, near, results=len(calls))
    for call, found, peer, value, target in zip(calls, ours, theirs, exact, near, strict=True):
        for row, expected in enumerate(value - target):
            bound = max(3e-6, 4 * relative_error(peer[row] - target[row], expected))
            assert relative_error(found[row], expected) <= bound, f"{call} near {x[row, 0]}"


def test_16_bits_hide_the_error_of_some_coarse_forms(fusec, tmp_path):
    spec = Spec("""kernel k(x: bf16[64]) {
      return silu(x), tanh(x), sigmoid(x.float()), (mish(x) > 0.3).float()
    }""")
    source = Invocation(fusec, spec, tmp_path, {}, []).emit().read_text()
    kernels = source[source.index("__global__") :]
    forms = re.findall(r"\b((?:silu|tanh|sigmoid|mish)(?:f|Coarse|Approx)?)\(", kernels)
    assert set(forms) == {"siluCoarse", "tanhf", "sigmoid", "mish"}


@pytest.mark.parametrize(
    ("dtype", "result", "is_coarse"),
    [
        ("f32", "1 - tanh(y) ** 2", False),
        ("f32", "atanh(tanh(y))", False),
        ("f32", "tanh(y) * 2", True),
        ("f32", "softmax(tanh(y) * 30, 1)", True),
        ("bf16", "1 - tanh(y) ** 2", True),
    ],
)
def test_a_saturated_tanh_is_coarse_unless_it_may_cancel(fusec, tmp_path, dtype, result, is_coarse):
    """The emulator's tanh.approx is exact, so only the source can tell."""
    spec = Spec(f"""kernel k(x: {dtype}[8192, 64], w: {dtype}[64, 64]) {{
      y = linear(x, w)
      return {result}
    }}""")
    source = Invocation(fusec, spec, tmp_path, {}, ["--precision", "tf32"]).emit().read_text()
    assert ("tanhApprox(" in source) == is_coarse


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["f32", "tf32"])
def test_every_float(fusec, tmp_path, precision):
    rows, spec, others = problem(precision)
    arch, count = current_arch(), 1 << 24
    options = ["--arch", arch, "--precision", precision]
    invocation = Invocation(fusec, Spec(spec), tmp_path, {"N": str(count // 64)}, options)
    source = invocation.emit()
    assert all(f"{row.form}(" in source.read_text() for row in rows)
    x = torch.empty(count // 64, 64, device="cuda")
    library = Library(invocation, source, [nvcc_target(arch, arch)])
    call = Call(library, [x, *others(x)], [x] * len(rows))
    worst = torch.zeros(len(rows), 2, dtype=torch.float64, device="cuda")
    for first in range(0, 1 << 32, count):
        x.copy_(floats(torch.arange(first, first + count, device="cuda")))
        call()
        for largest, row, y in zip(worst, rows, call.results, strict=True):
            largest.copy_(largest.maximum(torch.stack(row.errors(x, y))))
    assert_kept(rows, worst.tolist())
