"""Integers, indices and losses through torch.compile and fusec.export."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fusec

# Each takes x: f32[4, 6], and i: i64[4] with values below 4.
SPELLINGS = {
    "bits": lambda x, i: ((i << 3) ^ (i >> 1) | ~i & 37, (i > 1) ^ (x[:, 0] > 0)),
    "division": lambda x, i: ((i - 9) // 4, (i - 9) % 4, (i + 2**53).div(2, rounding_mode="trunc")),
    "promotion": lambda x, i: (i / 2, i.int() * i, i.byte() - 2, i[:, None] * x.half(), i.sum()),
    "casts": lambda x, i: ((x * 50).to(torch.int8), i.bool(), (x > 0).long().sum(1)),
    "new tensors": lambda x, i: (
        torch.arange(5000, 5004, device=i.device) ** 2 % 2 + torch.tensor(3)
    ),
    "in place": lambda x, i: (i + 1).mul_(i).bitwise_and_(6),
    "subscripts": lambda x, i: (x[i - 4] * 2, x[1:][:, i] + 1, x[i, i] + 1, x[None][0, :, i] + 1),
    "gathers": lambda x, i: (
        x.gather(1, i[:, None]) + x.index_select(1, i) + x.take(i) + x.take_along_dim(i[None], 1)
    ),
    "embedding": lambda x, i: (
        F.embedding(i.view(2, 2), x, padding_idx=0) @ F.one_hot(i, 6).T.float()
    ),
    "extremes": lambda x, i: (x.argmax(1), x.argmin(), *x.max(0), x.min(1).indices),
    "pools": lambda x, i: (
        *F.max_pool2d(x[None], 2, return_indices=True),
        *F.adaptive_max_pool1d(x, 4, return_indices=True),
    ),
    "resampling": lambda x, i: (
        F.interpolate(x[None, None], scale_factor=2),
        F.interpolate(x[None], size=9, mode="nearest-exact"),
        F.interpolate(x[None, None], (5, 7), mode="bilinear", align_corners=True),
        F.grid_sample(x[None, None], x.view(1, 4, 3, 2), "bilinear", "border", False),
    ),
    "einsum": lambda x, i: torch.einsum("ij,kj->ik", x, x) + torch.cdist(x, x + 1).diagonal(),
    "cross": lambda x, i: torch.linalg.cross(x[:, :3], x[:, 3:]).prod(1),
}
LOSSES = {
    "cross_entropy": lambda x, i: F.cross_entropy(x, i, ignore_index=1, label_smoothing=0.1),
    "nll_loss": lambda x, i: F.nll_loss(x.log_softmax(1), i, x[0].detach().abs(), reduction="none"),
    "kl_div": lambda x, i: F.kl_div(x, x.softmax(0), reduction="batchmean"),
    "huber": lambda x, i: F.huber_loss(x, x.flip(0), delta=2.0) + F.smooth_l1_loss(x, -x, beta=0.5),
    "logits": lambda x, i: F.binary_cross_entropy_with_logits(
        x, (x > 0).to(x), pos_weight=x[0].detach().exp(), reduction="sum"
    ),
    "triplets": lambda x, i: F.triplet_margin_loss(x, x.flip(0), x.flip(1), swap=True),
    "values of max": lambda x, i: x.max(1).values.square() * i,
}


def classes(target):
    return torch.tensor([3, 1, 0, 3], device=target.tensors)


@pytest.mark.parametrize("function", SPELLINGS.values(), ids=SPELLINGS.keys())
def test_one_spec_covers(target, launches, function):
    x, i = target.randn(4, 6), classes(target)
    torch.testing.assert_close(target.compile(function)(x, i), function(x, i))
    assert len(launches) == 1


@pytest.mark.parametrize("function", LOSSES.values(), ids=LOSSES.keys())
def test_losses_and_their_gradients(compare, target, function):
    assert compare(function)(target.randn(4, 6, requires_grad=True), classes(target)) == 1


def test_binary_cross_entropy_has_eagers_gradient_at_its_ends(target):
    x = torch.tensor([0.0, 0.0, 1.0, 1.0, 0.3], device=target.tensors, requires_grad=True)
    labels = torch.tensor([0.0, 1.0, 0.0, 1.0, 1.0], device=target.tensors)

    def loss(x, labels):
        return F.binary_cross_entropy(x, labels)

    calls = target.compile(loss), loss
    torch.testing.assert_close(*(torch.autograd.grad(call(x, labels), x) for call in calls))


def test_an_embedding_trains_in_one_spec(compare, target, capsys):
    model = nn.Sequential(nn.Embedding(40, 8), nn.Linear(8, 3))
    assert compare(model, strict=False, explain=True)(classes(target).repeat(3)) == 1
    assert "Left to PyTorch" not in capsys.readouterr().err


def test_writes_by_index(compare, target):
    def function(x, i):
        summed = torch.zeros_like(x).index_add(0, i, x[i].tanh())
        return summed.scatter_add(1, i[None], x[:1, :4]).index_put([i], x[0], True)

    assert compare(function)(target.randn(4, 5, requires_grad=True), classes(target)) == 1


def test_an_index_out_of_range_raises():
    call = torch.compile(lambda x, i: x.exp()[i], backend="fusec", options={"device": "reference"})
    with pytest.raises(fusec.OutOfRangeError):
        call(torch.randn(3), torch.tensor([0, 3]))


COUNTS = {
    "a step": lambda x, t: x / t + (t - 9) * 0.5,
    "an exact step": lambda x, t: x.long() + t * 2**55,
    "a position": lambda x, t: x.narrow(1, t, 1) * t,
    "a length": lambda x, t: x[:, :t].softmax(1) * torch.arange(t, device=x.device),
}


@pytest.mark.parametrize("grad", [False, True], ids=["inference", "autograd"])
@pytest.mark.parametrize("function", COUNTS.values(), ids=COUNTS.keys())
def test_an_integer_that_changes_needs_no_new_spec(compare, target, specs, function, grad):
    check, x = compare(function), target.randn(3, 12, requires_grad=grad)
    for step in range(2, 10):
        if step == 4:
            before = set(specs)
        assert check(x, step) == 1
    assert specs == before


@pytest.mark.parametrize("shift", ["T", "-T"])
def test_a_roll_by_an_open_size(target, shift):
    text = f"dim T = 4\nkernel k(x: f32[3, 5], steps: f32[T, 0]) {{ return roll(x, {shift}, 1) }}"
    kernel, x = fusec.compile(text, device=target.device), target.randn(3, 5)
    for count in 0, 2, 5, 13:
        expected = x.roll(count if shift == "T" else -count, 1)
        assert torch.equal(kernel(x, target.randn(count, 0)), expected)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(4, 8), nn.Linear(8, 5)

    def forward(self, tokens, keep):
        return (self.head(self.table(tokens)) * keep[:, None]).argmax(1)


def test_export(target):
    model, inputs = Tokens().to(target.tensors), (classes(target), classes(target) > 0)
    spec = fusec.export(model, inputs)
    assert "tokens: i64[N], keep: bool[N]" in spec
    kernel = fusec.compile(spec, device=target.device)
    assert torch.equal(kernel(*inputs, *model.parameters()), model(*inputs))


class Stepping(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        self.in_place, self.step = in_place, nn.Buffer(torch.tensor(1))

    def forward(self, x):
        if self.in_place:
            self.step.add_(1)
        else:
            self.step = self.step + 1
        return x * self.step


def test_export_does_not_lose_a_count_that_the_result_reads():
    with pytest.raises(fusec.UnsupportedError, match=r"replaces model\S*step"):
        fusec.export(Stepping(in_place=False), torch.randn(2, 3))
    spec = fusec.export(Stepping(in_place=True), torch.randn(2, 3))
    kernel, step = fusec.compile(spec, device="reference"), torch.tensor(1)
    assert [kernel(torch.ones(1, 3), step).sum() for _ in range(2)] == [6, 9]


@pytest.mark.parametrize("trained", ["q", "k", "v", "b", "qkvb"])
def test_attention_saves_what_its_gradients_read(compare, target, trained):
    def attend(q, k, v, b):
        return F.scaled_dot_product_attention(q, k, v, b, enable_gqa=True)

    shapes = {"q": (2, 4, 3, 8), "k": (2, 2, 5, 8), "v": (2, 2, 5, 6), "b": (3, 5)}
    inputs = [target.randn(*shape, requires_grad=name in trained) for name, shape in shapes.items()]
    assert compare(attend)(*inputs) == 1


SCANS_AND_WRITES = {
    "cumsum": lambda x, y, i: (x * y).cumsum(1),
    "cumprod": lambda x, y, i: (x + y).cumprod(0),
    "logcumsumexp": lambda x, y, i: (x + y).logcumsumexp(1),
    "index_add": lambda x, y, i: x.index_add(0, i, y, alpha=2),
    "index_copy": lambda x, y, i: x.index_copy(0, i[:3], y[:3]),
    "scatter": lambda x, y, i: x.scatter(1, i[None, :3], y[:1, :3]),
    "scatter_reduce": lambda x, y, i: x.scatter_reduce(0, i[:, None].expand(4, 5), y, "amax"),
    "padding": lambda x, y, i: F.embedding(i, x * y, padding_idx=1),
    "resampling": lambda x, y, i: F.interpolate((x * y)[None], size=8, mode="linear"),
}


@pytest.mark.parametrize("name", SCANS_AND_WRITES)
def test_gradients_of_scans_and_writes(compare, target, name):
    x, y = (target.randn(4, 5, requires_grad=True) for _ in range(2))
    assert compare(SCANS_AND_WRITES[name])(x, y, classes(target)) == 1
