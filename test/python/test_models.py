"""Whole networks through torch.compile and fusec.export."""

import copy
from functools import partial

import pytest
import torch
import torchvision
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import fusec


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        pytest.param("mobilenet_v2", marks=pytest.mark.sweep),
        pytest.param("densenet121", marks=pytest.mark.sweep),
    ],
)
def test_image_classifiers(compare, target, name):
    model = torchvision.models.get_model(name).eval().requires_grad_(False)
    assert compare(model)(target.randn(2, 3, 32, 32)) > 1


@pytest.mark.parametrize(
    "name", ["mobilenet_v2", pytest.param("densenet121", marks=pytest.mark.sweep)]
)
def test_a_network_of_hundreds_of_weights_is_one_spec(compare, target, name):
    check = compare(torchvision.models.get_model(name).eval().requires_grad_(False))
    x = target.randn(2, 3, 32, 32)
    kernel = fusec.compile(fusec.export(check.model, x), device=target.device)
    weights = [each for each in check.model.state_dict().values() if each.is_floating_point()]
    check.compiled = lambda x: kernel(x, *weights)
    assert check(x) == 1


def test_a_transformer_layer_needs_nothing_of_pytorch(compare, target):
    model = nn.Sequential(nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True))
    assert compare(model)(target.randn(2, 5, 16)) <= 2


def small_cnn():
    def stage(before, after):
        conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
        return conv, nn.BatchNorm2d(after), nn.ReLU(inplace=True), nn.MaxPool2d(2)

    return nn.Sequential(*stage(8, 32), *stage(32, 64), nn.Flatten(), nn.Linear(64 * 16, 10))


def small_transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 64, dropout=0, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Flatten(1, 2), layer, nn.Flatten(), nn.Linear(128 * 16, 10))


@pytest.mark.parametrize("steps", [2, pytest.param(200, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("make", [small_cnn, small_transformer])
def test_training_follows_eagers_loss_and_repeats_its_bits(target, make, steps):
    batch = 256 if target.device == "cuda" else 2
    x, labels = target.randn(batch, 8, 16, 16), torch.randint(10, [batch], device=target.tensors)
    start = make().to(target.tensors)

    def losses(wrap):
        model, found = copy.deepcopy(start), []
        optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)
        step = wrap(lambda: nn.functional.cross_entropy(model(x), labels))
        for _ in range(steps):
            optimiser.zero_grad()
            (loss := step()).backward()
            optimiser.step()
            found.append(loss.detach())
        return torch.stack(found)

    # PyTorch's other kernels for attention do not repeat their bits.
    with sdpa_kernel(SDPBackend.MATH):
        first, second = (losses(partial(target.compile, strict=False)) for _ in range(2))
        torch.testing.assert_close(first, losses(lambda step: step), rtol=1e-2, atol=0)
    assert first[-1] < first[0]
    assert torch.equal(first, second)


def test_steps_of_an_optimiser(compare, target):
    check = compare(nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1)))
    x = target.randn(16, 6)
    for call, model in [(check.compiled, check.model), (check.eager, check.eager)]:
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(5):
            optimiser.zero_grad()
            (call(x) - x[:, :1]).square().mean().backward()
            optimiser.step()
    assert len(check.launches) == 10
    torch.testing.assert_close(check.model.state_dict(), check.eager.state_dict())
