"""Reductions and norms, over their arguments. What PyTorch refuses must be refused."""

import itertools
from math import inf, nan

import pytest
import torch
from samples import sample

REDUCTIONS = ["sum", "mean", "amax", "amin", "var", "std", "logsumexp"]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_any_axes(agree, name):
    axes = [0, -1, (1,), (0, 2), (3, 1), (-1, 0, 2), (0, 1, 2, 3), (1, -3), 4]
    agree(
        sample(f"torch.{name}(x, dim={dim}, keepdim={keep})", x=shape)
        for (dim, keep), shape in itertools.product(
            zip(axes, itertools.cycle([True, False])), [[3, 5, 2, 7], [2, 1, 0, 3]]
        )
    )


@pytest.mark.parametrize("name", [*REDUCTIONS, "softmax", "log_softmax"])
def test_special_values(agree, name):
    rows = torch.tensor(list(itertools.product([nan, inf, -inf, 1.5, -200], repeat=3)))
    agree([sample(f"torch.{name}(x, 1)", x=rows), sample(f"torch.{name}(x, 0)", x=rows.T)])


def test_the_values_of_max_and_min(agree):
    codes = ["torch.max(x, dim=1)[0]", "x.min(0, True).values", "x.max(-1, keepdim=True)[0][1]"]
    agree(sample(code, x=[3, 5]) for code in codes)


def test_corrections(agree):
    words = ["correction=0", "correction=1.5", "correction=5", "correction=9", "unbiased=False"]
    names = ["var", "std", "var_mean", "std_mean"]
    agree(sample(f"torch.{name}(x, 1, {word})", x=[3, 5]) for name in names for word in words)


def test_softmax(agree):
    agree(
        sample(f"F.{name}(x * 30, dim={dim})", x=shape)
        for name in ["softmax", "log_softmax"]
        for dim in [0, 1, -1, 3]
        for shape in ([3, 5, 7], [2, 1, 0])
    )


def subsets(*names):
    return [[n for n in names if n in kept] for kept in ([], names[:1], names[1:], names)]


def keywords(names):
    return "".join(f", {name}={name}" for name in names)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(agree, training):
    agree(
        sample(
            f"F.batch_norm(x, {', '.join(running or ['None'] * 2)}{keywords(affine)}, "
            f"training={training}, momentum=0.3, eps=1e-3)",
            x=shape,
            **{name: [3] for name in running + affine},
        )
        for shape in ([5, 3], [1, 3], [1, 3, 4], [0, 3, 4], [2, 3, 4, 5], [2, 3, 2, 4, 5], [2, 4])
        for running in ([], ["running_mean", "running_var"])
        for affine in subsets("weight", "bias")[:: 1 if len(shape) == 4 else 3]
        if training or running or shape[0] > 0
    )


@pytest.mark.parametrize("own", [True, False])
def test_instance_norm(agree, own):
    agree(
        sample(
            f"F.instance_norm(x{keywords(running + affine)}, use_input_stats={own}, momentum=0.3)",
            x=shape,
            **{name: [3] for name in running + affine},
        )
        for shape in ([2, 3, 7], [2, 3, 1], [1, 3, 4, 5], [2, 3, 2, 4, 5])
        for running in ([], ["running_mean", "running_var"])
        for affine in ([], ["weight", "bias"])
    )


def test_group_norm(agree):
    agree(
        sample(f"F.group_norm(x, {groups}{keywords(affine)})", x=shape, **{n: [6] for n in affine})
        for shape in ([3, 6], [2, 6, 5, 7], [0, 6, 5])
        for groups in [1, 2, 4, 6]
        for affine in subsets("weight", "bias")[:: 1 if groups == 2 else 3]
    )


def test_layer_norm_and_rms_norm(agree):
    agree(
        sample(
            f"F.{name}(x, {last}{keywords(affine)}, eps=1e-3)",
            x=[3, 5, 7],
            **dict.fromkeys(affine, last),
        )
        for name, affines in [("layer_norm", subsets("weight", "bias")), ("rms_norm", [["weight"]])]
        for last in ([7], [5, 7], [3, 5, 7], [5], [])
        for affine in affines
    )


def test_normalize(agree):
    x = sample("", x=[3, 5, 7]).tensors["x"]
    x[1] = 0
    orders = [1, 2, 3, 0.5, "inf"]
    agree(sample(f"F.normalize(x, {p}, {dim})", x=x) for p in orders for dim in [0, -1, (1, 2)])


@pytest.mark.parametrize(
    "code",
    [
        "x.var(-1)",
        "F.layer_norm(x, [64])",
        "F.group_norm(x, 2)",
        "F.instance_norm(x)",
        "F.batch_norm(x, None, None, training=True)",
    ],
)
def test_a_large_mean_does_not_cancel_the_variance(agree, code):
    agree([sample(code, x=sample("", x=[3, 4, 64]).tensors["x"] + 1e4)])
