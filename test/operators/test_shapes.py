"""Operators that rearrange elements. What PyTorch refuses must be refused."""

import itertools
import random

import pytest
from samples import sample


def test_slices(agree, effort):
    draw = random.Random(0)

    def bound():
        return draw.choice(["", "", *map(str, range(-7, 8))])

    def subscript():
        span = f"{bound()}:{bound()}:{draw.choice(['', 1, 2, 3])}"
        return draw.choice([span, span, span, ":", "None", str(draw.randint(-5, 4))])

    def subscripts():
        items = [subscript() for _ in range(draw.randint(1, 4))]
        if draw.random() < 0.3:
            items.insert(draw.randint(0, len(items)), "...")
        return ", ".join(items)

    agree(sample(f"x[{subscripts()}]", x=[4, 5, 6]) for _ in range(60 * effort))


def test_reshapes_of_permuted_tensors(agree):
    shapes = [(-1,), (6, -1), (4, 5, 6), (3, 1, 8, 5), (2, 2, 30), (7, -1), (-1, -1), (5, 25)]
    agree(
        sample(f"x.permute{order}.reshape{shape}", x=[4, 6, 5])
        for order in [(0, 1, 2), (2, 0, 1), (1, 0, -1)]
        for shape in shapes
    )


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_pad(agree, mode):
    widths = [(0, 0, 0, 0), (1, 2, 3, 0), (4, 4, 1, 1), (5, 0, 0, 0), (-1, 2, 1, -2), (0, 7, 0, 0)]
    agree(sample(f"F.pad(x, {pad}, mode={mode!r})", x=[2, 3, 4, 5]) for pad in widths)


@pytest.mark.parametrize("mode", ["replicate", "circular"])
def test_pad_of_one_element(agree, mode):
    cases = [((1, 1), 1), ((0, 1), 1), ((-2, 1), 3)]
    agree(sample(f"F.pad(x, {pad}, mode={mode!r})", x=[2, 3, size]) for pad, size in cases)


def test_cat_and_stack(agree):
    agree(
        sample(f"torch.{name}([a, b.exp(), a], dim={dim})", a=[2, 3, 4], b=b)
        for name, dim in itertools.product(["cat", "stack"], [0, 1, -1, 3])
        for b in ([2, 3, 4], [2, 5, 4], [2, 3, 0])
    )


def test_ranges(agree):
    codes = [
        "torch.arange(7) * x",
        "torch.arange(10, 3, -1) + x",
        "torch.arange(0.5, 4, 0.5, device=x.device) + x",
        "torch.arange(x.size(0)) / x.shape[-1]",
        "torch.arange(3, 0)",
        "torch.linspace(-1, 2, 7) * x",
        "torch.linspace(3, 5, 1) * x",
    ]
    agree(sample(code, x=[7]) for code in codes)
