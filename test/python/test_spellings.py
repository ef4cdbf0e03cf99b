"""Ways in which published models spell things, each of which must stay wholly in specs."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fusec


def masks_with_a_typed_zero(x):
    zero = torch.tensor(0.0, device=x.device, dtype=x.dtype)
    return x + torch.where(x > 0, zero, -1e4)


def normalises_by_lists(x):
    mean = torch.tensor([0.485, 0.456, 0.406], device=x.device, dtype=x.dtype).view(3, 1, 1)
    return (x - mean) / x.new_tensor([[[2]], [[4]], [[5]]])


def assigns_by_a_list(x):
    y = x.sin()
    y[:, [2, 0]] = x[:, :2]
    return y


BLOCKS = [
    masks_with_a_typed_zero,
    normalises_by_lists,
    lambda x: x[..., [-2], :] * x[:, [2, 0, 0]],
    lambda x: x[:, :, [0, 1], [3, -1]].exp(),
    lambda x: x[:, [0, 1, 2] * 9].exp(),
    lambda x: F.fold(F.unfold(x, 3, padding=1, stride=2).tanh(), (6, 8), 3, padding=1, stride=2),
    lambda x: x.unfold(3, 4, 2).softmax(-1),
    lambda x: F.interpolate(x, (9, 5), mode="bicubic"),
    lambda x: F.interpolate(x, (4, 3), mode="bilinear", antialias=True),
    lambda x: x * torch.eye(6, 8, device=x.device, dtype=x.dtype) + x[0, 0].diag().sum(),
    lambda x: torch.constant_pad_nd(x, [1, 2], 0.5).aminmax(dim=1)[1],
]


@pytest.mark.parametrize("block", BLOCKS)
def test_in_one_spec(compare, target, block):
    assert compare(block)(target.randn(2, 3, 6, 8, requires_grad=block is not BLOCKS[-1])) == 1


@pytest.mark.parametrize("block", BLOCKS[:2])
def test_a_constant_keeps_its_16_bits(compare, target, block):
    assert compare(block, precision="bf16")(target.randn(2, 3, 6, 8, dtype=torch.bfloat16)) == 1


def test_an_assignment_by_a_list(compare, target):
    assert compare(assigns_by_a_list, strict=False)(target.randn(2, 3, 4, requires_grad=True)) >= 1


def decodes_boxes(x):
    y = x.sigmoid() * 1
    y[..., :2] = y[..., :2].clone() * 2 - 0.5
    y[..., 2] += x[..., 3]
    return y.sin()


def clears_a_border(x):
    y = x * 2
    y[:, 0] = 0
    y[:, 1:, -1:] = 0.5
    return y.exp()


def rotates_into_an_empty_tensor(x):
    y = torch.empty_like(x)
    y[..., ::2] = x[..., ::2] - x[..., 1::2]
    y[..., 1::2] = x[..., ::2] * x[..., 1::2]
    return y.tanh()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("block", [decodes_boxes, clears_a_border, rotates_into_an_empty_tensor])
def test_a_write_to_a_part_stays_in_its_spec(compare, target, block, dynamic):
    assert compare(block, dynamic=dynamic)(target.randn(2, 3, 6, requires_grad=True)) == 1


def test_many_writes_to_parts_are_pytorchs(compare, target, specs):
    def block(x):
        y = torch.zeros_like(x)
        for step in range(8):
            y[step] = x[step].sin()
        return y

    compare(block)(target.randn(8, 4))
    assert not any("scatter" in spec for spec, *_ in specs)


def test_a_small_write_to_a_large_tensor_is_pytorchs(compare, target, specs):
    def block(x):
        y = x * 2
        y[:, 0] += 1
        return y

    compare(block)(target.randn(3, 1 << 20))
    assert not any("scatter" in spec for spec, *_ in specs)


def test_a_write_through_overlapping_windows_is_pytorchs(compare, target):
    def block(x):
        y = x.sin()
        y.unfold(1, 2, 2)[:, :, 0].mul_(2)
        return y + 1

    compare(block, strict=False)(target.randn(3, 8))


def test_a_write_to_overlapping_windows_runs(compare, target):
    check = compare(lambda x: x.unfold(1, 2, 1).clamp_(min=0), strict=False)
    assert check(target.randn(3, 8)) == 0
    x = target.randn(3, 8)
    expected = x.clamp(min=0)
    target.compile(lambda windows: windows.clamp_(min=0), strict=False)(x.unfold(1, 2, 1))
    assert torch.equal(x, expected)


@pytest.mark.parametrize("dim", [0, 2, None])
def test_weight_norm(compare, target, dim):
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 6, 3), dim=dim)
    assert compare(layer)(target.randn(2, 4, 9)) == 1


def test_a_token_that_is_expanded_for_several_specs(compare, target):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.token = nn.Parameter(torch.empty(1, 8))
            self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(6))

        def forward(self, x):
            tokens = self.token.expand(len(x), -1)
            for layer in self.layers:
                x = layer(x).tanh() * tokens
            return x

    assert compare(Model())(target.randn(3, 8)) > 1


def test_a_slice_of_a_list_of_layers(compare, target):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))

        def forward(self, x):
            x = x.sin()
            for layer in self.layers[:2]:
                x = layer(x)
            return x

    assert compare(Model())(target.randn(3, 8)) == 1
    assert fusec.export(Model(), torch.ones(3, 8)).count("linear") == 2


def test_a_draw_for_each_sample_does_not_end_a_spec(target, launches):
    def block(x):
        y = x.sin()
        return x + y * y.new_empty((len(y), 1)).bernoulli_(0.5).div_(0.5)

    x, results = target.randn(64, 8), []
    for call in (block, target.compile(block, strict=False)):
        torch.manual_seed(1)
        results.append(call(x))
    torch.testing.assert_close(*results)
    assert len(launches) == 1
