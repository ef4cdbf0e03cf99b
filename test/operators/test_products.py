"""Products, over their arguments. What PyTorch refuses must be refused."""

import random

import pytest
import torch
from samples import sample


def test_matmul_broadcasts_and_takes_vectors(agree):
    left = [[5], [3, 5], [2, 3, 5], [4, 1, 3, 5], [0, 5], [3, 4], []]
    right = [[5], [5, 7], [2, 5, 7], [1, 2, 5, 1], [3, 5, 7], [5, 0]]
    agree(sample("a @ b", a=a, b=b) for a in left for b in right)


def test_transposed_operands_and_several_products(agree):
    codes = [
        "a.mT @ b",
        "a @ b.transpose(-1, -2)",
        "a[0].T @ b[1]",
        "(a @ a.mT, b.mT @ b)",
        "F.softmax(a @ b.mT / 3, dim=-1) @ b",
        "F.linear(F.relu(F.linear(a, b[0])), b[1].T)",
        "a[:, :, :0] @ b.mT[:, :0]",
    ]
    agree(sample(code, a=[2, 6, 9], b=[2, 6, 9]) for code in codes)


def test_linear(agree):
    inputs = [[6], [3, 6], [2, 3, 6], [0, 6], [3, 5]]
    agree(sample("F.linear(x, w)", x=x, w=w) for x in inputs for w in ([4, 6], [6], [1, 6]))
    biases = [[4], [1], [], [5], [1, 4], [2, 4]]
    agree(sample("F.linear(x, w, b)", x=[3, 6], w=[4, 6], b=b) for b in biases)


def convolutions(rank, transposed, count):
    draw = random.Random(rank)

    def per_axis(low, high):
        values = [draw.randint(low, high) for _ in range(rank)]
        return draw.choice([values[0], tuple(values), values])

    for _ in range(count):
        groups, inputs, outputs = draw.choice([1, 1, 2, 3]), draw.randint(1, 3), draw.randint(1, 3)
        options = {"stride": per_axis(1, 3), "padding": per_axis(0, 3), "dilation": per_axis(1, 3)}
        if transposed:
            options["output_padding"] = per_axis(0, 2)
        elif draw.random() < 0.3:
            options["padding"] = draw.choice(["same", "valid"])
        words = [f"{key}={value!r}" for key, value in options.items() if draw.random() < 0.7]
        bias = {"b": [groups * outputs]} if draw.random() < 0.7 else {}
        arguments = ", ".join(["x", "w", *bias, *words, f"groups={groups}"])
        channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
        batch = draw.choice([[], [1], [2], [2], [3]])
        yield sample(
            f"F.conv{'_transpose' * transposed}{rank}d({arguments})",
            x=[*batch, groups * inputs, *draw.sample(range(1, 10), rank)],
            w=[*channels, *(draw.randint(1, 4) for _ in range(rank))],
            **bias,
        )


@pytest.mark.parametrize("transposed", [False, True], ids=["direct", "transposed"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(agree, rank, transposed, effort):
    # oneDNN lets through some transposed convolutions with empty results.
    with torch.backends.mkldnn.flags(enabled=False):
        agree(convolutions(rank, transposed, 50 * effort))


@pytest.mark.parametrize("special", ["inf", "nan"])
@pytest.mark.parametrize(
    "code",
    [
        "F.conv2d(x, w, stride=2, padding=1)",
        "F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1)",
        "F.conv_transpose2d(x, w, stride=4)",
        "F.conv_transpose2d(x, w, stride=2, dilation=2)",
    ],
)
def test_a_special_input_reaches_only_its_own_outputs(agree, code, special):
    case = sample(code, x=[1, 2, 5, 6], w=[2, 2, 3, 3])
    case.tensors["x"][0, 1, 2, 3] = float(special)
    agree([case])
