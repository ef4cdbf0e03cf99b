"""Loops that each compute the same scores agree, so one's maximum fits the other's elements."""

import math

import pytest
import torch

from bench.accuracy import relative_error
from bench.spec import Invocation, Spec, execute

# Each as code on the scores `s`, and in PyTorch.
BLOCKS = {
    "gradient of a maximum": (
        "grad(sum(amax(s, -1)), w)",
        lambda s, x, v: (s == s.amax(-1, True)).to(s.dtype).mT @ x,
    ),
    "gradient of logsumexp": (
        "grad(sum(logsumexp(s, -1)), w)",
        lambda s, x, v: s.softmax(-1).mT @ x,
    ),
    "hard attention": (
        "float(s == amax(s, -1, keepdim=true)) @ v",
        lambda s, x, v: (s == s.amax(-1, True)).to(s.dtype) @ v,
    ),
}


@pytest.fixture
def error_of(fusec, tmp_path, request):
    def error_of(block, x, w, v, *options):
        code, expected = BLOCKS[block]
        spec = Spec(f"""dim N = 16384, S = 8192
            kernel k(x: f32[N, 64], w: f32[S, 64], v: f32[S, 64]) {{
              s = x @ w.mT
              return {code}
            }}""")
        invocation = Invocation(fusec, spec, tmp_path, {}, list(options))
        assert execute(fusec, *invocation.arguments(), "--explain").count(" inner and ") > 1
        found = invocation.run([x, w, v], request.config.getoption("device"))[0]
        return relative_error(found, expected(x.double() @ w.double().mT, x.double(), v.double()))

    torch.manual_seed(0)
    return error_of


@pytest.mark.parametrize(("arch", "precision"), [("sm_90", "f32"), ("sm_80", "tf32")])
def test_no_row_loses_its_gradient(error_of, arch, precision):
    x, w, v = torch.randn(4096, 64), torch.randn(2, 64), torch.randn(2, 64)
    options = ["--arch", arch, "--precision", precision]
    bound = {"f32": 3e-6, "tf32": 1e-3}[precision]
    assert error_of("gradient of a maximum", x, w, v, *options) <= bound


@pytest.mark.parametrize("rare", ["infinite key", "huge queries and values"])
@pytest.mark.parametrize("block", BLOCKS)
def test_what_one_loop_sums_again_changes_no_other_score(error_of, block, rare):
    x, w, v = torch.randn(40, 64) * 1e9, torch.randn(70, 64), torch.randn(70, 64)
    if rare == "infinite key":
        x[:, 0].abs_()
        w[3, 0] = -math.inf
    else:
        x, v = x * 1e16, v * 1e33
    assert error_of(block, x, w, v) <= 3e-6


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
@pytest.mark.parametrize("element", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("code", "scale"),
    [("softmax(s, -1) @ v", 2e38), ("sum(softmax(s, -1) * (x @ v.mT), -1)", 2e37)],
)
def test_a_weighted_mean_is_finite_where_its_sum_is_not(
    fusec, tmp_path, request, code, scale, element, arch
):
    spec = Spec(f"""dim N = 16384, S = 4096
        kernel k(x: {element}[N, 64], w: {element}[S, 64], v: {element}[S, 64]) {{
          s = x @ w.mT
          return {code}
        }}""")
    invocation = Invocation(fusec, spec, tmp_path, {}, ["--arch", arch])
    assert "running maximum" in execute(fusec, *invocation.arguments(), "--explain")
    torch.manual_seed(0)
    tensors = torch.rand(40, 64) / 8, torch.randn(77, 64), torch.rand(77, 64) * scale
    tensors = [one.bfloat16() if element == "bf16" else one for one in tensors]

    def in_pytorch(x, w, v):
        return eval(code, vars(torch), {"x": x, "v": v, "s": x @ w.mT})

    exact = in_pytorch(*(one.double() for one in tensors))
    bound = max(3e-6, 2 * relative_error(in_pytorch(*tensors), exact))
    found = invocation.run(tensors, request.config.getoption("device"))[0]
    assert relative_error(found, exact) <= bound < 0.1
