"""fusec.export."""

import math

import pytest
import torch
from torch import nn

import fusec


class ConvBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(8)

    def forward(self, image):
        return self.norm(self.conv(image)).relu_().mean((2, 3))


def test_reads_like_a_written_spec():
    assert fusec.export(ConvBlock().eval(), torch.ones(4, 3, 16, 16)) == (
        """\
dim N = 4

kernel conv_block(image: f32[N, 3, 16, 16], conv_weight: f32[8, 3, 3, 3], norm_weight: f32[8],
                  norm_bias: f32[8], norm_running_mean: f32[8], norm_running_var: f32[8]) {
  return image |> conv2d(conv_weight, padding=1)
    |> batch_norm(norm_running_mean, norm_running_var, norm_weight, norm_bias) |> relu
    |> mean([2, 3])
}
"""
    )


def test_keeps_the_models_names_and_subscripts():
    def gate(x):
        hidden = x[:, 1:, 0, ::2].exp().relu_()
        return hidden * hidden.mT

    assert fusec.export(gate, torch.ones(4, 3, 2, 4)).splitlines()[3:5] == [
        "  hidden = relu(exp(x[:, 1:, 0, ::2]))",
        "  return hidden * transpose(hidden, -2, -1)",
    ]


def test_leaves_the_model_and_its_inputs_alone():
    model, x = ConvBlock(), torch.randn(4, 3, 8, 8)
    assert "mut norm_running_mean" in fusec.export(model, [x])
    assert model.norm.num_batches_tracked == 0
    assert not model.norm.running_mean.any()
    assert not vars(x)


def test_needs_no_data():
    with torch.device("meta"):
        model, x = nn.Linear(16384, 16384), torch.empty(128, 16384)
    spec = fusec.export(model, x, name="wide", open_batch=False)
    assert spec.startswith("kernel wide(input: f32[128, 16384], weight: f32[16384, 16384],")


def test_a_function_of_several_tensors(target):
    def exp(a, b):
        shared = (a - b).exp()
        return b, shared / shared.sum(1, keepdim=True), shared.T

    spec = fusec.export(exp, (torch.ones(4, 3), torch.ones(4, 3)))
    a, b = target.randn(6, 3), target.randn(6, 3)
    torch.testing.assert_close(fusec.compile(spec, device=target.device)(a, b), exp(a, b))


def test_unused_and_repeated_inputs_keep_their_places(target):
    x = torch.ones(4)
    kernel = fusec.compile(fusec.export(lambda a, b, c: a - c, (x, x, x)), device=target.device)
    a, b, c = (target.randn(5) for _ in range(3))
    assert torch.equal(kernel(a, b, c), a - c)


def test_nested_inputs_keep_their_order(target):
    def model(pair, named, last):
        return last - pair[1] * named["scale"] / pair[0]

    a, b, c, d = (target.randn(4) for _ in range(4))
    kernel = fusec.compile(fusec.export(model, [(a, b), {"scale": c}, d]), device=target.device)
    assert kernel.parameters == ("pair_0", "pair_1", "named_scale", "last")
    a, b, c, d = (target.randn(7) for _ in range(4))
    torch.testing.assert_close(kernel(a, b, c, d), model((a, b), {"scale": c}, d))


def at_most(x, size):
    if len(x) > size:
        raise ValueError("the batch is too large")
    return 1


NEED_THE_BATCH = {
    "reciprocal": lambda x: x * (1 / x.size(0)),
    "root": lambda x: x / math.sqrt(x.size(0)),
    "reciprocal of a root": lambda x: x * (x.size(0) + 1) ** -0.5,
    "squeezed away": lambda x: x.squeeze(0).reshape(x.squeeze(0).shape[1], -1) * 2,
    "maximum": lambda x: x / max(x.size(0), 7),
    "branch below": lambda x: x * 2 if x.size(0) > 3 else x,
    "branch far above": lambda x: x.view(-1) * 2 if x.size(0) < 100_000 else x,
    "branch at 1": lambda x: x - x.mean(0) if x.size(0) > 1 else x,
    "branch to another operator": lambda x: x * 2 if x.size(0) % 2 == 0 else x.lgamma(),
    "branch at one size": lambda x: x * (2 if len(x) == 100 else 1),
    "branch at a large size": lambda x: x * (2 if len(x) == 1_234_567 else 1),
    "branch in a range": lambda x: x * (2 if 70 < len(x) < 90 else 1),
    "branch behind a branch": lambda x: x * (2 if len(x) > 70 and len(x) % 97 == 0 else 1),
    "branch on the elements": lambda x: x * (2 if x.numel() == 404 else 1),
    "branch at 0": lambda x: x.sum(0) + (1 if len(x) == 0 else 2),
    "branch past a refusal": lambda x: x * (at_most(x, 9) if len(x) < 20 else 2),
    "squeezed": lambda x: x.squeeze().softmax(0),
    "clamped size": lambda x: x[:3].sum(0) / x[:3].size(0),
}


@pytest.mark.parametrize("model", NEED_THE_BATCH.values(), ids=NEED_THE_BATCH.keys())
def test_fixes_a_batch_that_the_model_needs(target, model):
    x, y = target.randn(6, 4), target.randn(5, 4)
    spec = fusec.export(lambda x, y: (model(x), y * 2), [x, y])
    assert "(x: f32[6, 4], y: f32[N, 4])" in spec
    torch.testing.assert_close(fusec.compile(spec, device=target.device)(x, y), (model(x), y * 2))


ANY_BATCH = {
    "divisor": lambda x: x.view(x.size(0), -1).sum(0) / (x.numel() - 1),
    "clamped slice": lambda x: x[:3].mean(0),
    "merged": lambda x: x.view(-1, 2).view_as(x).T.contiguous(),
    "subscripts": lambda x: x[:, None, 1:][:, 0, ::2] + x[:, -1:],
    "branches that agree": lambda x: x.exp() if len(x) == 100 else torch.exp(x),
    "limit": lambda x: x * at_most(x, 512),
    "norm that refuses 1": lambda x: nn.functional.batch_norm(x, None, None, training=True),
}


@pytest.mark.parametrize("model", ANY_BATCH.values(), ids=ANY_BATCH.keys())
def test_leaves_the_batch_open_otherwise(target, model):
    kernel = fusec.compile(fusec.export(model, torch.ones(6, 4)), device=target.device)
    for x in (target.randn(2, 4), target.randn(9, 4)):
        torch.testing.assert_close(kernel(x), model(x))


def test_a_model_in_training_keeps_its_batch_open():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.ReLU6(inplace=True), nn.Dropout(inplace=True))
    assert "input: f32[N, 3]" in fusec.export(model, torch.ones(4, 3))


def test_fixes_a_batch_that_is_compared_with_another():
    spec = fusec.export(
        lambda x, y: (x * (2 if len(x) == 3 * len(y) else 1), y + 1),
        [torch.ones(6, 4), torch.ones(5, 4)],
    )
    assert "(x: f32[6, 4], y: f32[5, 4])" in spec


def test_two_batches_stay_open_where_the_model_refuses_an_empty_one():
    spec = fusec.export(
        lambda x, y: x.view(len(x), -1) @ y.T, [torch.ones(6, 2, 2), torch.ones(5, 4)]
    )
    assert "(x: f32[N, 2, 2], y: f32[N2, 4])" in spec


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.previous, self.history = step, torch.ones(4), [torch.ones(4)]
        self.register_buffer("average", torch.ones(4))
        self.register_buffer("scale", torch.ones(4))

    def forward(self, x):
        y = (x - self.average - self.previous - self.history[-1]) * self.scale
        self.step(self, x)
        return y


@pytest.mark.parametrize(
    ("step", "place"),
    [
        (lambda model, x: setattr(model, "average", model.average * 0.9 + x), "average"),
        (lambda model, x: setattr(model, "previous", x), "previous"),
        (lambda model, x: model.history.append(x), "history"),
    ],
)
def test_refuses_state_that_the_kernel_would_lose(step, place):
    with pytest.raises(fusec.UnsupportedError, match=rf"replaces model[^,]*{place}[^,]*, which"):
        fusec.export(Stateful(step), torch.ones(4))


def test_tells_a_model_that_is_too_large_from_a_bad_name():
    with pytest.raises(fusec.UnsupportedError, match="one spec: too many parameters"):
        fusec.export(lambda xs: xs[0] * 2, [[torch.ones(1)] * 4097])
    with pytest.raises(fusec.SpecError, match="'int'"):
        fusec.export(torch.relu, torch.ones(1), name="int")


def test_a_model_may_keep_what_it_never_reads():
    model = Stateful(lambda model, x: setattr(model, "shown", x * 2))
    assert "average: f32[4]" in fusec.export(model, torch.ones(4))
    assert not hasattr(model, "shown")


def test_awkward_names_stay_names():
    model = nn.Sequential()
    model.add_module("x) { return 0 } # é", nn.Linear(3, 3))
    model.add_module("1", nn.PReLU())
    kernel = fusec.compile(fusec.export(model, torch.ones(2, 3)), device="reference")
    x = torch.randn(5, 3)
    torch.testing.assert_close(kernel(x, *model.parameters()), model(x))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x.lgamma(), "lgamma at .*test_export.py"),
        (lambda x: x if x.sum() > 0 else -x, "one graph"),
        (lambda x: {"y": x + 1}, "must return a tensor"),
        (lambda x: x * x.sum().item(), "item at .*test_export.py.*use the tensor itself"),
        (lambda x: x.short(), "int16"),
        (lambda x: (x * 2, torch.tensor(2, dtype=torch.int16)), "a result is of type torch.int16"),
    ],
)
def test_refuses_what_a_spec_cannot_do(model, message):
    with pytest.raises(fusec.UnsupportedError, match=message):
        fusec.export(model, torch.ones(4))


def test_a_refusal_names_the_size():
    shapes = [{1: torch.export.Dim.AUTO}]
    with pytest.raises(fusec.UnsupportedError, match=r"open size inputs\[0\]\.shape\[1\]"):
        fusec.export(lambda x: x * x.shape[1] ** -0.5, torch.ones(4, 6), dynamic_shapes=shapes)


def test_padding_to_a_multiple_keeps_the_size_open(target):
    def pooled(x):
        return nn.functional.pad(x, [0, (4 - x.shape[1] % 4) % 4]).view(len(x), -1, 4).sum(2)

    spec = fusec.export(pooled, torch.ones(3, 10), dynamic_shapes=[{1: torch.export.Dim.AUTO}])
    assert "(4 - K % 4) % 4" in spec
    kernel = fusec.compile(spec, device=target.device)
    for length in (7, 12, 13):
        x = target.randn(3, length)
        torch.testing.assert_close(kernel(x), pooled(x))


def test_a_batch_that_the_trace_divides_by(target):
    def attend(y):
        return nn.functional.scaled_dot_product_attention(y[:, None], y, y)

    shapes = [dict.fromkeys(range(4), torch.export.Dim.AUTO)]
    y = target.randn(2, 1, 4, 6)
    kernel = fusec.compile(fusec.export(attend, y, dynamic_shapes=shapes), device=target.device)
    torch.testing.assert_close(kernel(y), attend(y))
