"""mode="reduce-overhead". Without a GPU, a stand-in for CUDA graphs runs the work again."""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor, nn

import fusec
from fusec.pytorch import recording


class Rerun:
    """Like a replay, it takes no new arguments and fills the results of the recorded call."""

    def __init__(self, work, is_done):
        self.work, self.results, self.is_done = work, work(), is_done
        self.records_gradients = torch.is_grad_enabled()

    def replay(self):
        if not self.is_done:
            with torch.set_grad_enabled(self.records_gradients):
                results = self.work()
            for old, new in zip(self.results, results, strict=True):
                if isinstance(old, Tensor):
                    old.data.copy_(new.detach())
        self.is_done = False


class StandIn:
    def __init__(self, device):
        self.device = device

    def is_recording(self):
        return False

    def stream(self):
        return 0

    def record(self, work, beside=None):
        # A forward pass has had its effects by the time of its first replay.
        rerun = Rerun(work, is_done=beside is None)
        return rerun, rerun.results


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def replays(target, monkeypatch):
    """Grows by one at each replay."""
    seen, kind = [], torch.cuda.CUDAGraph if target.device == "cuda" else Rerun
    replay = kind.replay
    monkeypatch.setitem(recording.RECORDERS, "cpu", StandIn)
    monkeypatch.setattr(kind, "replay", lambda graph: (seen.append(graph), replay(graph)))
    return seen


def network(target):
    layers = nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)
    model = nn.Sequential(*layers).to(target.tensors)
    return model, copy.deepcopy(model)


def close(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_results_outlive_later_calls_and_follow_the_weights(target, replays, mode):
    model, eager = network(target)
    compiled, inputs = target.compile(model, cuda_graphs=True), target.randn(5, 4, 6)
    found, wanted = [], []
    for step, x in enumerate(inputs):
        with mode():
            found.append(compiled(x))
            wanted.append(eager(x))
        for each in model, eager:
            each[0].weight.data.mul_(1.5)[0] += step
    close(found, wanted)
    close(model.state_dict(), eager.state_dict())
    assert len(replays) == 4


def test_a_replaced_weight_and_another_size(target, replays):
    model, eager = network(target)
    compiled = target.compile(model.eval(), cuda_graphs=True, dynamic=True)
    with torch.no_grad():
        for rows in 4, 4, 5, 4, 5, 0, 4, 4:
            if rows:
                close(compiled(x := target.randn(rows, 6)), eager.eval()(x))
            else:
                model[3].bias = eager[3].bias = nn.Parameter(target.randn(3))
    assert len(replays) == 4


def test_training(target, replays):
    model, eager = network(target)
    compiled, kept = target.compile(model, cuda_graphs=True), []
    optimisers = [torch.optim.SGD(each.parameters(), 0.1) for each in (model, eager)]
    for x in target.randn(5, 4, 6):
        for call, optimiser in zip((compiled, eager), optimisers, strict=True):
            optimiser.zero_grad()
            call(given := x.clone().requires_grad_()).square().mean().backward()
            optimiser.step()
            kept.append(given.grad)
    close(model.state_dict(), eager.state_dict())
    close(kept[::2], kept[1::2])
    assert len(replays) == 4 + 3


def test_two_calls_before_their_backward_passes(target, replays):
    model, eager = network(target)
    compiled = target.compile(model, cuda_graphs=True)
    for x, y in target.randn(3, 2, 4, 6):
        found = []
        for call, module in (compiled, model), (eager, eager):
            first = call(x).square().sum()
            early = torch.autograd.grad(first, module[0].weight, retain_graph=True)
            found.append([early, torch.autograd.grad(first * call(y).sum(), module[0].weight)])
        close(*found)
    assert replays


def test_a_result_without_a_gradient_gives_its_weights_none(target, replays):
    def heads(x, a, b):
        return (x @ a).tanh(), (x @ b).exp(), x.argmax(1)

    a, b = (nn.Parameter(target.randn(6, 2)) for _ in range(2))
    compiled = target.compile(heads, cuda_graphs=True)
    for head in 0, 0, 0, 1, 0, 1:
        x = target.randn(4, 6)
        found, wanted = (
            torch.autograd.grad(call(x, a, b)[head].sum(), [a, b], allow_unused=True)
            for call in (compiled, heads)
        )
        close(found, wanted)
    assert len(replays) == 5 + 3


def test_a_gradient_of_a_gradient_raises(target, replays):
    model, _ = network(target)
    compiled, x = target.compile(model, cuda_graphs=True), target.randn(4, 6)
    compiled(x).sum().backward()
    with pytest.raises(fusec.UnsupportedError, match="a gradient of a gradient"):
        torch.autograd.grad(compiled(x).sum(), model[0].weight, create_graph=True)


def test_a_weight_that_changes_before_the_backward_pass_raises(target, replays):
    model, _ = network(target)
    compiled, x = target.compile(model, cuda_graphs=True), target.randn(4, 6)
    compiled(x).sum().backward()
    loss = compiled(x).sum()
    model[3].weight.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert len(replays) == 1


def test_a_written_input(target, replays):
    def append(cache, x, at):
        cache.index_copy_(0, at, x * 2)
        return cache.sum(0)

    compiled = target.compile(append, cuda_graphs=True)
    ours, theirs = (torch.zeros(5, 3, device=target.tensors) for _ in range(2))
    for at in torch.arange(4, device=target.tensors)[:, None]:
        x = target.randn(1, 3)
        close(compiled(ours, x, at), append(theirs, x, at))
    close(ours, theirs)
    assert (len(replays), ours._version) == (3, 4)


def test_each_replay_draws_a_mask_that_its_gradient_shares(target, replays):
    compiled = target.compile(lambda x: nn.functional.dropout(x, 0.5), cuda_graphs=True)
    x, masks = torch.ones(256, device=target.tensors, requires_grad=True), set()
    for _ in range(4):
        y = compiled(x)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
        masks.add(tuple(y.tolist()))
    assert (len(masks), len(replays)) == (4, 3 + 2)


@contextmanager
def unrecorded(replays, reason):
    with pytest.warns(UserWarning, match=f"without a CUDA graph: .*{reason}"):
        yield
    assert not replays


def test_a_result_that_views_an_input(target, replays):
    compiled = target.compile(lambda x: (x[0], x + 1), cuda_graphs=True)
    with unrecorded(replays, "shares memory"):
        for x in target.randn(3, 2, 4):
            assert compiled(x)[0].data_ptr() == x.data_ptr()


@pytest.mark.gpu
@pytest.mark.parametrize("replays", ["cuda"], indirect=True)
def test_a_call_that_waits_for_the_gpu(target, replays):
    compiled = torch.compile(lambda x: x.exp().inverse(), backend="fusec", mode="reduce-overhead")
    with unrecorded(replays, "synchroniz"):
        for x in target.randn(3, 4, 4):
            torch.testing.assert_close(compiled(x), x.exp().inverse(), rtol=1e-2, atol=1e-2)
    assert torch.rand(2, device="cuda").isfinite().all()


def test_the_mode_leaves_the_cpu_to_pytorch():
    compiled = torch.compile(lambda x: x + 1, backend="fusec", mode="reduce-overhead")
    assert [compiled(torch.ones(1)).item() for _ in range(3)] == [2, 2, 2]
