"""A model that writes to its inputs or buffers, as a kernel with `mut` parameters."""

import copy

import pytest
import torch
from torch import nn

import fusec


def old_and_new(cache, x, at):
    old = cache.sum(1)
    view = cache[:, 1]
    cache[:, 1] = x[:, 0]
    return old + view


def copy_outlives_the_write(cache, x, at):
    kept, flat = torch.zeros_like(cache).copy_(cache), cache.mT.reshape(-1)
    cache[0] = 7
    return kept + cache + flat.view_as(cache)


def two_writes(cache, x, at):
    cache[:, at] = x
    between = cache * 2
    cache[1:, :2] += x[1:]
    return between - cache


def swaps(cache, x, at):
    first = cache[0].clone()
    cache[0] = cache[1]
    cache[1] = first
    return cache


def fills_a_new_tensor(cache, x, at):
    out = cache * 2
    before = out.exp()
    out[:, 1:3] = x
    out[0, at] = x[1]
    return out + before


def layer_and_position(cache, x, at):
    cache[1, :, at] = x[0].T[:1]
    cache[2][at, 1:] = x[0, :, 1:]
    return cache[1]


def pairs(cache, x, at):
    cache[at, :, at] = x[0, :, :1]
    return cache.mean(0)


WRITES = {
    **{f.__name__: f for f in [old_and_new, copy_outlives_the_write, two_writes, swaps]},
    **{f.__name__: f for f in [fills_a_new_tensor, layer_and_position, pairs]},
    "arithmetic": lambda cache, x, at: cache.mul_(0.5).add_(1) * 2,
    "index_copy": lambda cache, x, at: cache.index_copy_(1, at, x).sum(1),
    "index_add on a part": lambda cache, x, at: cache[1].index_add_(0, at, x[0]) + cache,
    "transposed": lambda cache, x, at: cache.mT.copy_(x[:, 0, :, None]) + 1,
    "zeroed": lambda cache, x, at: cache[:, ::2].zero_().sum() + cache,
    "never read": lambda cache, x, at: (cache[0].copy_(x[0, 0]), x + 1)[1],
}


@pytest.mark.parametrize("model", WRITES.values(), ids=WRITES.keys())
def test_an_input(target, model):
    at = torch.tensor([2, 0], device=target.tensors)
    inputs = target.randn(3, 5, 4), target.randn(3, 2, 4), at
    theirs = copy.deepcopy(inputs)
    spec = fusec.export(model, inputs, open_batch=False)
    torch.testing.assert_close(inputs, theirs, rtol=0, atol=0)
    kernel = fusec.compile(spec, device=target.device)
    assert kernel.mutated == ([] if model is fills_a_new_tensor else [0])
    for _ in range(2):
        torch.testing.assert_close(kernel(*inputs), model(*theirs))
        torch.testing.assert_close(inputs, theirs)


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(6, 4))
        self.register_buffer("length", torch.tensor(0))

    def forward(self, x):
        self.rows[self.length + torch.arange(2, device=x.device)] = x
        self.length += 2
        return self.rows.sum(0) / self.length


def test_buffers_and_their_count(target):
    model = History().to(target.tensors)
    spec = fusec.export(model, target.randn(2, 4))
    assert "mut rows: f32[6, 4], mut length: i64[]" in spec
    kernel, state = fusec.compile(spec, device=target.device), copy.deepcopy([*model.buffers()])
    for x in target.randn(3, 2, 4):
        torch.testing.assert_close(kernel(x, *state), model(x))
    assert state[1] == 6


def test_a_written_input_keeps_its_batch_open(target):
    def append(cache, k, at):
        cache[:, at] = k
        return cache.sum(1)

    at = torch.tensor([3], device=target.tensors)
    spec = fusec.export(append, [target.randn(2, 5, 4), target.randn(2, 1, 4), at])
    assert "  cache[:, at] = k\n" in spec
    inputs = target.randn(7, 5, 4), target.randn(7, 1, 4), at
    theirs = copy.deepcopy(inputs)
    torch.testing.assert_close(fusec.compile(spec, device=target.device)(*inputs), append(*theirs))
    torch.testing.assert_close(inputs, theirs)


def test_refuses_a_write_that_another_input_would_see():
    x = torch.ones(4)
    with pytest.raises(fusec.UnsupportedError, match="in-place"):
        fusec.export(lambda a, b: a.add_(1) + b, [x, x])
