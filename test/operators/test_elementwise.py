"""Arithmetic, activations and dropout."""

import itertools
import math
from math import inf, nan

import pytest
import torch
from samples import sample

SPECIAL = torch.tensor([nan, inf, -inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 3, -3, 6, 25, -25])


@pytest.mark.parametrize("sign", ["+", "-", "*", "/", "//", "%", "**", "<", "<=", "==", "!=", ">"])
def test_infix_operators(agree, sign):
    codes = [f"x {sign} y", f"x {sign} 2", f"x {sign} 0.5", f"(-3) {sign} y"]
    agree(sample(code, x=SPECIAL[:, None], y=SPECIAL) for code in codes)


def test_powers(agree):
    agree(sample(f"x ** {p}", x=SPECIAL) for p in [-3, -2, -1, -0.5, 0, 1, 1.5, 3, 4, 5])


def test_precedence_is_pythons(agree):
    codes = [
        "-x ** 2 + 2 ** -y",
        "2 ** 3 ** 2 * x - y - 1 / 4 / x",
        "x * (7 // -2) + y * (-7 % 3) + 7.5 // 2",
        "(x > 0) & (y > 0) | ~(x < y)",
        "x if 3 > 2 and not 0 else y",
    ]
    agree(sample(code, x=[9], y=[9]) for code in codes)


@pytest.mark.parametrize(
    "code",
    [
        *(f"F.{name}(x)" for name in ["relu", "relu6", "silu", "mish", "sigmoid", "tanh", "selu"]),
        *(f"F.{name}(x)" for name in ["hardswish", "hardsigmoid", "softsign", "logsigmoid"]),
        "F.leaky_relu(x), F.leaky_relu(x, -1.5)",
        "F.gelu(x, approximate='tanh'), F.gelu(x.clamp(max=100))",
        "F.hardtanh(x), F.hardtanh(x, -0.5, 2)",
        "F.elu(x), F.elu(x, alpha=0.3), F.celu(x, 2)",
        "F.softplus(x), F.softplus(x, beta=2, threshold=3), F.softplus(x, beta=-1)",
        "F.threshold(x, 0.5, 7), F.hardshrink(x), F.softshrink(x)",
        "torch.nan_to_num(x, 1, 2, 3), torch.sign(x), torch.frac(x)",
    ],
)
def test_activations_of_special_values(agree, code):
    agree([sample(code, x=SPECIAL)])


def test_nan_wins_every_comparison_of_sizes(agree):
    codes = [
        "torch.maximum(x, y), torch.minimum(x, y)",
        "torch.clamp(x, y, z), x.clamp(min=y), x.clamp(max=z)",
        "torch.where(x > y, y, z), x.where(y < z, 2)",
    ]
    agree(sample(code, x=SPECIAL[:, None, None], y=SPECIAL[:, None], z=SPECIAL) for code in codes)


def test_broadcasting(agree):
    shapes = [[], [1], [3], [2, 1], [2, 3], [4, 1, 1], [0], [2]]
    agree(sample("x - y", x=x, y=y) for x, y in itertools.combinations(shapes, 2))


def masks(runner, code, shape, count=1, seed=0):
    ones = sample(code, x=torch.ones(shape))
    return runner.run(ones, count, runner.device, "--seed", str(seed))


def has_rate(events, rate):
    deviation = math.sqrt(rate * (1 - rate) / events.numel())
    return abs(float(events.double().mean()) - rate) < 5 * deviation


def test_dropout_has_its_rate_and_scale_and_is_independent(runner):
    code = "F.dropout(x, 0.2), F.dropout(x, 0.2)"
    first, second = masks(runner, code, [200, 150], 2)
    assert first.unique().tolist() == [0, 1.25]
    assert has_rate(first == 0, 0.2)
    other_seed = masks(runner, code, [200, 150], 2, seed=1)[0]
    pairs = [(first, second), (first, other_seed), (first[::2], first[1::2])]
    for a, b in [*pairs, (first[:, ::2], first[:, 1::2])]:
        assert has_rate((a == 0) & (b == 0), 0.04)
    assert torch.equal(first, masks(runner, code, [200, 150], 2)[0])


def test_channel_dropout_drops_whole_channels(runner):
    (mask,) = masks(runner, "F.dropout2d(x, 0.5)", [30, 40, 2, 3])
    assert torch.equal(mask, mask[:, :, :1, :1].expand_as(mask))
    assert has_rate(mask[:, :, 0, 0] == 0, 0.5)
