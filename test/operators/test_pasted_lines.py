"""Spellings and ends where an obvious definition differs from PyTorch's."""

import itertools

import pytest
import torch
from samples import SCOPE, RefusedError, sample


def test_linalg_norm(agree):
    orders = [None, "'fro'", 1, -1, "inf", "-inf", 0, 3]
    forms = ["x[0], {}", "x[0, 0], {}", "x, {}", "x, {}, (2, 0)", "x, {}, -2, keepdim=True"]
    pairs = itertools.product(forms, orders)
    agree(sample(f"torch.linalg.norm({form.format(o)})", x=[2, 3, 4]) for form, o in pairs)


@pytest.mark.filterwarnings("ignore:This overload")
def test_a_factor_before_the_tensors(agree):
    codes = [f"torch.{name}(x, 0.5, y, z)" for name in ("addcdiv", "addcmul")]
    codes += ["x.addcdiv(2, y, z)", "torch.addcdiv(x, y, z, value=0.5)"]
    agree(sample(code, x=[4], y=[4], z=shape) for code in codes for shape in ([], [4]))


def test_the_method_and_the_function_called_unfold(agree):
    codes = ["x.unfold(2, 2, 1)", "F.unfold(x, 2, 2, 1)", "torch.unfold_copy(x, 2, 2, 1)"]
    agree(sample(code, x=[2, 3, 5, 4]) for code in codes)


def test_a_type_after_a_device(runner):
    case = sample("x.to(x.device, torch.float16).float()", x=[64])
    assert torch.equal(runner.run(case, 1, "reference")[0], case.tensors["x"].half().float())


def test_lerp_and_linspace_reach_their_ends(runner):
    x, y = sample("", x=[64]).tensors["x"] * 1e4, sample("y", y=[64]).tensors["y"]
    codes = ["torch.lerp(x, y, 1.0)", "y.lerp(x, 0)", "x.lerp(y, torch.ones_like(x))"]
    codes += ["torch.linspace(-1e4, 0.1, 42)[::41]", "torch.linspace(0.3, 7, 1)"]
    case = sample(", ".join(codes), x=x, y=y)
    for code, ours in zip(codes, runner.run(case, len(codes), runner.device), strict=True):
        assert torch.equal(ours, eval(code, SCOPE | case.tensors)), code


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("x * math.remainder(7, 4)", "not the remainder of '%'"),
        ("torch.linalg.norm(x, 2)", "needs singular values"),
        ("F.relu(x, inplace=True) + x", "may have been overwritten"),
        ("F.leaky_relu(x[0], 0.1, True) + x", "may have been overwritten"),
    ],
)
def test_what_would_mean_something_else_is_refused(runner, code, reason):
    with pytest.raises(RefusedError, match=reason):
        runner.run(sample(code, x=[2, 3]), 1, "reference")


def test_working_in_place_on_a_value_that_is_not_used_again(agree):
    codes = ["F.relu(x * 2, inplace=True) + x", "F.dropout(x, 0.5, False, True) + x"]
    agree(sample(code, x=[5]) for code in codes)
