"""Integers and truth values: promotion, wrap-around, division, bits and casts."""

import itertools
from dataclasses import replace
from math import inf, nan

import pytest
import torch
from samples import INTEGERS, RefusedError, sample

WHOLE = [dtype for dtype in INTEGERS if dtype != torch.bool]


def ends(dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    values = [low, low + 1, high - 1, high, high // 3, 1, 2, 7, 37, -2, -7]
    return torch.tensor([value for value in values if value >= low], dtype=dtype)


@pytest.fixture
def on_device(runner):
    """Compares on the interpreter, and always on the device too."""
    return replace(runner, share=1).compare


@pytest.mark.parametrize("dtype", WHOLE, ids=str)
def test_arithmetic_at_the_ends_of_the_range(on_device, dtype):
    x = ends(dtype)
    signs = ["+", "-", "*", "//", "%", "&", "|", "^", "<", "=="]
    codes = [f"x {sign} y" for sign in signs]
    codes += ["torch.fmod(x, y)", "torch.div(x, y, rounding_mode='trunc')", "torch.maximum(x, y)"]
    codes += ["-x", "~x", "x.abs()", "x.sign()", "x ** 2", "x ** 5", "x * 3 // 5 + 1", "x.relu()"]
    codes += ["x << n", "x >> n", "x ** n", "x.to(torch.uint8)", "x.to(torch.int8)", "x.bool()"]
    counts = torch.tensor([0, 1, 7, 8, 31, 32, 63, 64], dtype=dtype)
    on_device(sample(", ".join(codes), x=x[:, None], y=x[x != 0], n=counts))


def test_constants_are_exact(on_device):
    big = 2**62 + 1
    codes = [f"x + {big}", f"torch.full([2], {big}) - 1", f"torch.tensor([{big}, -3]) % 1000"]
    codes += ["torch.arange(5000, 5004) ** 2 % 2", f"torch.full([2], {2**53}) + 1 > {2**53}"]
    codes += [f"F.pad(x, [1, 1], value={2**40})", "x & 0xFF | 0b11 << 8"]
    on_device(sample(", ".join(codes), x=torch.tensor([1, -5])))


def test_promotion(agree):
    types = [*INTEGERS, torch.float16, torch.float32]
    pairs = [pair for pair in itertools.product(types, types) if set(pair) != set(WHOLE[:2])]
    code = "x * y, x * z, x < y, x * 2, x * 2.5, x * True, x / 2, torch.where(x > 1, x, y)"
    code += ", torch.cat([x, y]), z * 2, z * 0.5, x.sum(), x.sqrt()"
    values = torch.tensor([0, 1, 4])
    agree(sample(code, x=values.to(a), y=values.to(b), z=values[2].to(b)) for a, b in pairs)


def test_casts_from_real_numbers(on_device, runner):
    x = torch.tensor([0.0, -0.0, 0.9, -0.9, 1.5, -1.5, 100.7, -100.7, 127.9])
    codes = "x.int(), x.long(), x.char(), x.abs().byte(), x.bool(), (x * 1e16).long()"
    on_device(sample(codes, x=x))
    # PyTorch leaves these open.
    case = sample("x.int(), x.long()", x=torch.tensor([nan, inf, -inf, 3e30]))
    for device in ("reference", runner.device):
        for found in runner.run(case, 2, device):
            info = torch.iinfo(found.dtype)
            assert found.tolist() == [0, info.max, info.min, info.max]


def test_division_by_zero_and_its_one_overflow(runner):
    x = torch.tensor([5, torch.iinfo(torch.int64).min])
    case = sample("x // y, x % y", x=x, y=torch.tensor([0, -1]))
    for device in ("reference", runner.device):
        quotient, rest = runner.run(case, 2, device)
        assert (quotient.tolist(), rest.tolist()) == ([0, x[1]], [0, 0])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_reductions(on_device, dtype):
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(-(2**62), 2**62, (5, 700), generator=generator).to(dtype)
    x[1, 300:] = 0
    codes = "x.sum(1), x.sum(), x.amax(1), x.amin(0), x.any(1), x.all(1), (x | 1).prod(1)"
    codes += ", x.sum(1, dtype=torch.uint8)" + ", x.argmax(1), x.argmin()" * (dtype != torch.bool)
    on_device(sample(codes, x=x))


def test_products_of_integers_are_exact(on_device):
    x = torch.arange(24).reshape(4, 6) * (2**30 + 1)
    on_device(sample("x @ x.T, x.int() @ x.int().T", x=x))


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("(x > 0) + (x < 1)", r"write a \| b .* a.float\(\) \+ b"),
        ("x & 15", "expected integers or truth values"),
        ("x.byte() + x.char()", "int16"),
        ("x[x > 0]", "size that depends on data"),
        ("x.argsort(0)", "stays with PyTorch"),
        ("x.byte().masked_fill(x > 0, 300)", "300 does not fit"),
    ],
)
def test_what_is_refused(runner, code, reason):
    with pytest.raises(RefusedError, match=reason):
        runner.run(sample(code, x=[3]), 1, "reference")
