"""fusec.export."""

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
        (lambda x: x.cumsum(0), "cumsum at .*test_export.py"),
        (lambda x: x if x.sum() > 0 else -x, "one graph"),
        (lambda x: x.add_(1) * 2, "in-place"),
        (lambda x: {"y": x + 1}, "must return a tensor"),
        (lambda x: x.long(), "int64"),
    ],
)
def test_refuses_what_a_spec_cannot_do(model, message):
    with pytest.raises(fusec.UnsupportedError, match=message):
        fusec.export(model, torch.ones(4))
