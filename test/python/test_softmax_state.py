"""A long softmax that weighs a product keeps its state for the backward pass."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

import fusec
import fusec.pytorch.means
from bench.accuracy import relative_error

QUERIES, KEYS, WIDTH = 96, 320, 16


def scores(q, k):
    return q @ k.mT / math.sqrt(q.shape[-1])


def lag(q, k):
    rows, columns = (torch.arange(each.shape[-2], device=q.device) for each in (q, k))
    return rows[:, None] - columns + 100


def plain(q, k, v):
    return scores(q, k).softmax(-1) @ v


def padded(q, k, v):
    """Some rows have only masked keys, and bf16 rounds the number that masks them."""
    mask = (lag(q, k) < 120).to(q.dtype) * -1e4
    return (scores(q, k).float() + mask).softmax(-1).to(v.dtype) @ v


def in_batches(q, k, v):
    weights = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).mul(0.25).view(2, 2, QUERIES, -1)
    return torch.bmm(weights.softmax(3).view(4, QUERIES, -1), v.flatten(0, 1))


def autocast(q, k, v):
    with torch.autocast(q.device.type, torch.bfloat16):
        return (q @ k.mT / 4).softmax(-1, v.dtype) @ v


def with_weights(q, k, v):
    weights = scores(q, k).softmax(-1)
    return weights @ v, weights


KEEPS = {
    "plain": plain,
    "causal": lambda q, k, v: scores(q, k).masked_fill(lag(q, k) < 0, -math.inf).softmax(-1) @ v,
    "capped and gated": lambda q, k, v: (5 * scores(q, k).tanh()).softmax(-1) @ v * q.sigmoid(),
    "padded": padded,
    "in batches": in_batches,
    "by columns": lambda q, k, v: v.mT @ scores(k, q).softmax(-2),
    "einsum": lambda q, k, v: torch.einsum("bhij,bhjd->bihd", scores(q, k).softmax(-1), v),
    "shared weights": lambda q, k, v: scores(q[:1], k[:1]).softmax(-1) @ v,
    "the other axis": lambda q, k, v: scores(q, k).softmax(-1).mT @ q + v,
    "a projection": lambda q, k, v: plain(q, k, v).transpose(1, 2).flatten(2) @ v[0, 0, :32],
}


@pytest.fixture(autouse=True)
def short_rows_count(monkeypatch):
    monkeypatch.setattr(fusec.pytorch.means, "_FEWEST_WEIGHTS", 256)


def draw(target, mean=0, dtype=torch.bfloat16, keys=KEYS, width=WIDTH):
    tensors = (target.randn(2, 2, rows, width) + mean for rows in (QUERIES, keys, keys))
    return [each.to(dtype).requires_grad_() for each in tensors]


def keeps_state(specs):
    return any("with_softmax_state" in spec for spec, *_ in specs)


def assert_weights_sum_to_one(model, inputs):
    """Those of the backward pass show in the gradient of the values, which come third."""
    y = model(*inputs)
    dv = torch.autograd.grad(y, inputs, torch.ones_like(y))[2]
    assert dv.double().sum().item() == pytest.approx(y.numel(), rel=5e-3)


def test_a_single_query_keeps_no_state(target, specs):
    q, k, v = (target.randn(1, 16, rows, 128).bfloat16() for rows in (1, 2048, 2048))
    inputs = [each.requires_grad_() for each in (q * 1e9, k, v)]
    assert_weights_sum_to_one(target.compile(F.scaled_dot_product_attention), inputs)
    assert not keeps_state(specs)


@pytest.mark.parametrize("name", KEEPS)
def test_gradients_from_the_state(compare, target, specs, name):
    compare(KEEPS[name], precision="bf16")(*draw(target))
    assert keeps_state(specs)


@pytest.mark.emulated
@pytest.mark.parametrize(("name", "mean"), [("causal", 10), ("padded", 3)])
def test_uncentred_inputs_in_kernels(compare, target, specs, name, mean):
    compare(KEEPS[name], precision="bf16")(*draw(target, mean))
    assert keeps_state(specs)


@pytest.mark.parametrize("device", ["reference", "kernels"])
@pytest.mark.parametrize("number", [-1e9, -1e20])
def test_a_mask_before_the_scale_on_whole_rows(request, target, specs, device, number):
    def model(q, k, v):
        return ((q @ k.mT).masked_fill(lag(q, k) < 120, number) / 32**0.5).softmax(-1) @ v

    device = request.config.getoption("device") if device == "kernels" else device
    target = replace(target, device=device)
    assert_weights_sum_to_one(target.compile(model), draw(target))
    assert keeps_state(specs)


@pytest.mark.emulated
@pytest.mark.parametrize("width", [16, 20])
def test_large_scores_from_projections_and_norms(target, specs, width):
    def model(x, y, v, w):
        q, k = F.rms_norm(F.linear(x, w), [width]) * 10, F.linear(y, w)
        return scores(q, k).softmax(-1) @ v

    x, y, v = draw(target, width=64)
    w = target.randn(width, 64).bfloat16().requires_grad_()
    assert_weights_sum_to_one(target.compile(model), [x, y, v, w])
    assert keeps_state(specs)


@pytest.mark.emulated
@pytest.mark.parametrize("keys", [320, 2048])
def test_two_launchers_compute_the_same_scores(target, keys):
    kernel = fusec.compile(
        f"""kernel attend(x: bf16[72, 256], y: bf16[{keys}, 256], w: bf16[32, 256],
                          v: bf16[{keys}, 8]) {{
          s = (rms_norm(linear(x, w), [32]) * 10) @ rms_norm(linear(y, w), [32]).mT * 10
          return softmax(where(arange(72)[:, None] < 70, s, -1e20) / sqrt(32), -1) @ v
        }}""",
        device=target.device,
    )
    shapes = (72, 256), (keys, 256), (32, 256), (keys, 8)
    (y,), backward = fusec.Passes(kernel, "x", "v")(*(target.randn(*s).bfloat16() for s in shapes))
    _, dv = backward(torch.ones_like(y))
    assert dv.double().sum().item() == pytest.approx(y.numel(), rel=5e-3)


@pytest.mark.parametrize("has_mask", [False, True])
def test_the_library_call_with_wide_heads(compare, target, specs, has_mask):
    def model(q, k, v):
        mask = lag(q, k) >= 120 if has_mask else None
        return F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], mask, enable_gqa=True)

    compare(model, precision="bf16")(*draw(target, width=72))
    assert keeps_state(specs)


def test_autocast(compare, target, specs):
    compare(autocast, precision="bf16")(*draw(target, dtype=torch.float32))
    assert keeps_state(specs)


def test_open_lengths(compare, target, specs):
    check = compare(KEEPS["causal"], precision="bf16", dynamic=True)
    for keys in (KEYS, 333):
        check(*draw(target, keys=keys))
    assert keeps_state(specs)


@pytest.mark.parametrize(
    ("model", "dtype"),
    [(with_weights, torch.bfloat16), (plain, torch.float32), (plain, torch.float16)],
)
def test_no_state_is_kept_of(compare, target, specs, model, dtype):
    compare(model, precision="f32" if dtype.itemsize == 4 else "bf16")(*draw(target, dtype=dtype))
    assert not keeps_state(specs)


def test_dropout_between_the_two(target, specs):
    """The gradient of the values shows the mask, so that those of the others can be checked."""

    def model(q, k, v):
        return F.dropout(scores(q, k).softmax(-1), 0.5) @ v

    inputs = draw(target, width=QUERIES)
    y = target.compile(model)(*inputs)
    picks = torch.eye(QUERIES, device=target.tensors).expand_as(y).to(y)
    (dropped,) = torch.autograd.grad(y, inputs[2], picks, retain_graph=True)
    dy = torch.randn_like(y)
    found = torch.autograd.grad(y, inputs, dy)
    q, k, v = (each.double() for each in inputs)
    exact = (scores(q, k).softmax(-1) * 2 * (dropped.mT != 0)) @ v
    for ours, expected in zip(found, torch.autograd.grad(exact, (q, k, v), dy), strict=True):
        assert relative_error(ours, expected) < 6e-3


def test_second_derivatives(target, specs):
    def penalty(model, inputs):
        gradients = torch.autograd.grad(model(*inputs).square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in gradients), inputs)

    inputs = draw(target)
    exact = penalty(plain, [each.double() for each in inputs])
    found, eager = penalty(target.compile(plain), inputs), penalty(plain, inputs)
    for ours, theirs, expected in zip(found, eager, exact, strict=True):
        assert relative_error(ours, expected) <= 2 * relative_error(theirs, expected)
    assert keeps_state(specs)


@pytest.mark.emulated
@pytest.mark.parametrize(("batch", "keys"), [(1, 2048), (256, 2048), (256, 65536)])
def test_two_launchers_keep_it_too(target, batch, keys):
    """The usual batch decides whether the products run in one loop."""
    kernel = fusec.compile(
        f"""dim B = {batch}, L = {4 * batch + 8}
        kernel attend(q: bf16[B, L, 16], k: bf16[B, {keys}, 16], v: bf16[B, {keys}, 16]) {{
          return softmax(q @ k.mT / 4, -1) @ v
        }}""",
        device=target.device,
    )
    q, k, v, dy = (
        torch.rand(1, rows, 16).bfloat16().to(target.tensors) for rows in (8, keys, keys, 8)
    )
    inputs = [q, k, v]
    _, backward = fusec.Passes(kernel, "q", "k", "v")(*inputs)

    def in_pytorch(dtype):
        leaves = [each.to(dtype, copy=True).requires_grad_() for each in inputs]
        return torch.autograd.grad(plain(*leaves), leaves, dy.to(dtype))

    exact, eager = in_pytorch(torch.float64), in_pytorch(torch.bfloat16)
    for ours, theirs, expected in zip(backward(dy), eager, exact, strict=True):
        assert relative_error(ours, expected) <= 2 * relative_error(theirs, expected)
