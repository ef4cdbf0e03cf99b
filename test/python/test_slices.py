"""Backward passes that take their batch in slices."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from fusec.kernel import Plan
from fusec.pytorch.slices import Samples

APART = {
    "mean": lambda y: F.gelu(y).mean((2, 3)),
    "pool": lambda y: F.max_pool2d(F.leaky_relu(y), 8).flatten(1).softmax(-1),
    "along channels": lambda y: y.logsumexp(1, keepdim=True).sum(-1),
}
MIXED = {
    "mean": lambda y: F.gelu(y).mean((0, 2, 3)),
    "softmax": lambda y: y.softmax(-4).square().mean((2, 3)),
    "norm": lambda y: F.batch_norm(y, None, None, training=True).tanh().mean((2, 3)),
    "filters": lambda y: F.conv2d(y, y) / 3072,
    "shift": lambda y: (y * y.roll(1, 0)).mean((2, 3)),
    "count": lambda y: y.tanh().mean((2, 3)) * torch.arange(12, device=y.device)[:, None],
}


@pytest.fixture
def launches(monkeypatch):
    """Of any plan. Whatever can be is cut into four."""
    monkeypatch.setattr(Samples, "count_slices", lambda *_: 4)
    found, launch = [], Plan.launch
    monkeypatch.setattr(Plan, "launch", lambda *given: found.append(1) or launch(*given))
    return found


def assert_gradients_agree(target, tail, memory_format=torch.contiguous_format, order=1):
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 12, 3).to(target.tensors, memory_format=memory_format)
    x = torch.randn(12, 2, 18, 18, device=target.tensors).to(memory_format=memory_format)

    def gradients(function, layer, x):
        leaves = [x.requires_grad_(), *layer.parameters()]
        found = [function(x)]
        for _ in range(order):
            loss = sum(each.cos().sum() for each in found)
            found = torch.autograd.grad(loss, leaves, create_graph=order > 1)
        return found

    wide = copy.deepcopy(layer).double()
    exact = gradients(lambda x: tail(wide(x)), wide, x.double())
    found = gradients(target.compile(lambda x: tail(layer(x)), precision="f32"), layer, x)
    largest = max(each.norm() for each in exact)
    for ours, theirs in zip(found, exact, strict=True):
        assert (ours - theirs).norm() < 3e-6 * largest


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", APART)
def test_slices_give_the_gradients_of_the_whole_batch(target, launches, name, memory_format):
    assert_gradients_agree(target, APART[name], memory_format)
    assert len(launches) >= 5


@pytest.mark.emulated
def test_a_sliced_pass_is_differentiable(target, launches):
    assert_gradients_agree(target, APART["mean"], order=2)
    assert len(launches) >= 7


@pytest.mark.parametrize("name", MIXED)
def test_samples_that_meet_are_not_sliced(target, launches, name):
    assert_gradients_agree(target, MIXED[name])
    assert len(launches) == 2


@pytest.mark.parametrize(("dtype", "bias"), [(torch.bfloat16, [6]), (torch.float32, [8, 6])])
def test_no_slices_where_their_terms_would_be_rounded_or_a_bias_has_the_batch(
    target, launches, dtype, bias
):
    x, w, b = (target.randn(*shape).to(dtype).requires_grad_() for shape in ([8, 5], [6, 5], bias))
    target.compile(lambda x: F.linear(x, w, b).tanh())(x).sum().backward()
    assert len(launches) == 2


def test_no_slices_of_a_product_of_the_batch_with_itself(target, launches):
    x = target.randn(8, 8, requires_grad=True)
    (found,) = torch.autograd.grad(target.compile(lambda x: F.linear(x, x).tanh())(x).sum(), x)
    torch.testing.assert_close(found, torch.autograd.grad(F.linear(x, x).tanh().sum(), x)[0])
    assert len(launches) == 2


@pytest.mark.gpu
def test_the_gradient_before_a_global_pool_is_never_whole(target):
    layer = nn.Conv2d(8, 64, 3).cuda()
    x = torch.randn(128, 8, 256, 256, device="cuda")
    loss = target.compile(lambda x: APART["mean"](layer(x)))(x).sum()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss.backward()
    assert torch.cuda.max_memory_allocated() - before < 128 * 64 * 254 * 254 * 4 / 4


@pytest.mark.parametrize(
    ("size", "workspace", "count"), [(128, 2400, 8), (128, 700, 1), (90, 2400, 9), (127, 2400, 1)]
)
def test_only_a_large_workspace_is_cut_and_into_equal_slices(size, workspace, count):
    image = (size, 8, 256, 256), torch.float32, torch.device("cpu")
    assert Samples(size, None, [], []).count_slices(workspace << 20, [image]) == count
