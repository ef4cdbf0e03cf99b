"""How the backend cuts whole networks into specs."""

import pytest
import torch
from torch import nn

import fusec


class Patches(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Conv2d(3, 8, 2, stride=2), nn.Linear(8, 4)
        self.token = nn.Parameter(torch.randn(1, 1, 8))

    def forward(self, image):
        token = self.token.expand(len(image), -1, -1)
        return self.head(torch.cat([token, self.embed(image).flatten(2).mT], 1))


@pytest.mark.parametrize("trains", [False, True])
def test_a_view_goes_into_the_spec_that_reads_it(compare, target, trains):
    with torch.set_grad_enabled(trains):
        assert compare(Patches())(target.randn(2, 3, 4, 4)) == 2


def test_products_of_16_bits_share_a_spec_whatever_their_kind(compare, target):
    check = compare(Patches().bfloat16().requires_grad_(False), precision="bf16")
    assert check(target.randn(2, 3, 4, 4).bfloat16()) == 1


@pytest.mark.parametrize(("trains", "count"), [(False, 1), (True, 2)])
def test_specs_are_shorter_in_training(compare, target, trains, count):
    model = nn.Sequential(*(each for _ in range(8) for each in (nn.Linear(4, 4), nn.Tanh())))
    assert compare(model.requires_grad_(trains))(target.randn(3, 4)) == count


def test_an_operator_that_pytorch_defines_by_others(compare, target):
    def steps(x):
        return torch.diff(x, prepend=x[:, :1] - 1).exp()

    assert compare(steps)(target.randn(3, 5, requires_grad=True)) == 1


@pytest.mark.emulated
def test_a_result_that_a_norm_reads_is_stored_once(compare, target, launches):
    def normed(x, w):
        y = nn.functional.conv2d(x, w, padding=1)
        return y, nn.functional.batch_norm(y, None, None, training=True)

    x = target.randn(4, 16, 8, 8).contiguous(memory_format=torch.channels_last)
    assert compare(normed)(x, target.randn(16, 16, 3, 3)) == 1
    if target.device != "reference":
        steps = fusec._native.text(launches[0].handle, 2).split("\n  fuses")[1:]
        assert steps
        assert not [each for each in steps if each.split("\n")[0].strip() == "out0"]


def test_norms_count_their_batches_in_one_call(compare, target):
    shared = nn.BatchNorm1d(3)
    check = compare(nn.Sequential(shared, nn.BatchNorm1d(3), nn.BatchNorm1d(3), shared))
    check(x := target.randn(4, 3))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        check.compiled(x)
    assert [each.name for each in profile.events()].count("aten::_foreach_add_") == 1
    assert [int(each.num_batches_tracked) for each in check.model] == [4, 2, 2, 4]
