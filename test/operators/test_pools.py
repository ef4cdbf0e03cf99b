"""Pools, over their arguments. What PyTorch refuses must be refused."""

import itertools
import random
from math import inf, nan

import pytest
from gradient_samples import gradient_of
from samples import sample

ranks = pytest.mark.parametrize("rank", [1, 2, 3])


def pools(kind, rank, count):
    draw = random.Random(rank)

    def per_axis(low, high):
        values = [draw.randint(low, high) for _ in range(rank)]
        return draw.choice([values[0], tuple(values)])

    for _ in range(count):
        options = {"stride": per_axis(1, 4), "padding": per_axis(0, 2), "ceil_mode": True}
        if kind == "max":
            options["dilation"] = per_axis(1, 3)
        else:
            options["count_include_pad"] = False
            if rank > 1 and draw.random() < 0.3:
                options["divisor_override"] = draw.choice([1, 5, -2, 0])
        words = [f"{key}={value}" for key, value in options.items() if draw.random() < 0.6]
        # For three axes alone, PyTorch wants the window to fit without the padding.
        sizes = range(4 if (kind, rank) == ("avg", 3) else 1, 12)
        yield sample(
            f"F.{kind}_pool{rank}d({', '.join(['x', str(per_axis(1, 4)), *words])})",
            x=[*draw.choice([[2], [2, 3], [1, 1]]), *draw.sample(sizes, rank)],
        )


@ranks
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_windows(agree, kind, rank, effort):
    agree(pools(kind, rank, 50 * effort))


@ranks
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_adaptive(agree, kind, rank, effort):
    draw = random.Random(rank)
    wanted = [1, 2, 3, 4, 5, 7, 13] + [None] * (rank > 1)
    agree(
        sample(
            f"F.adaptive_{kind}_pool{rank}d(x, {draw.choices(wanted, k=rank)})",
            x=[2, 3, *draw.sample(range(1, 13), rank)],
        )
        for _ in range(15 * effort)
    )


@pytest.mark.parametrize(
    "code",
    [
        "F.max_pool2d(x, 3, 2, 1)",
        "F.max_pool2d(x, 2, ceil_mode=True)",
        "F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)",
        "F.adaptive_max_pool2d(x, (3, 4))",
        "F.adaptive_avg_pool2d(x, (3, 4))",
    ],
)
def test_special_values_stay_in_their_windows(agree, code):
    case = sample(code, x=[1, 4, 7, 9])
    x = case.tensors["x"][0]
    x[0, 3, 4], x[1, 0, 0], x[2, 6, 8], x[3] = nan, inf, -inf, -inf
    agree([case])


def test_fold(agree):
    settings = ["3, 1, 1, 1", "2, 1, 0, 2", "(2, 3), (2, 1), (0, 2), (1, 3)", "3, stride=4"]
    codes = [f"F.fold(F.unfold(x, {each}).sin(), (7, 9), {each})" for each in settings]
    codes += ["F.fold(x[0, 0], (7, 9), 2)", "F.fold(x[0, :, :4], (4, 4), 2)"]
    agree(sample(code, x=[2, 3, 7, 9]) for code in codes)
    agree(gradient_of(sample(code, x=[2, 3, 7, 9])) for code in codes[:4])


def test_antialiased_and_cubic_resizing(agree):
    sizes = ["size=(3, 4)", "size=(1, 23)", "size=(13, 5)", "scale_factor=0.37", "scale_factor=2"]
    modes = ["'bicubic'", "'bicubic', antialias=True", "'bilinear', antialias=True"]
    cases = itertools.product(sizes, modes, [False, True])
    codes = [f"F.interpolate(x, {s}, mode={m}, align_corners={a})" for s, m, a in cases]
    codes += ["F.interpolate(x, 4, mode='nearest', antialias=True)"]
    agree(sample(code, x=[1, 2, 13, 17]) for code in codes)
