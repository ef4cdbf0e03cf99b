"""The backend under autocast gives eager's types and values."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import fusec


def test_autocast(compare, target):
    def model(x, w):
        with torch.autocast(target.tensors, torch.bfloat16):
            y = F.linear(x, w).relu()
        return y, y + x

    x, w = (target.randn(16, 16, requires_grad=True) for _ in range(2))
    assert compare(model, precision="bf16")(x, w) >= 1


# Autocast has no rule for each of these, on a GPU or on the CPU, but has one for a part of it.
CONVERTED_INSIDE = {
    "cross_entropy": lambda x, w: F.cross_entropy(x, x.new_zeros(2, 6).long(), reduction="none"),
    "nll_loss": lambda x, w: F.nll_loss(x, x.new_zeros(2, 6).long(), reduction="none"),
    "interpolate": lambda x, w: F.interpolate(x, scale_factor=2),
    "reflect": lambda x, w: F.pad(x, [1, 1], "reflect"),
    "square": lambda x, w: x.square(),
    "norm": lambda x, w: torch.linalg.norm(x, dim=1),
    "same": lambda x, w: F.conv1d(x, w, padding="same"),
    "same_in_float32": lambda x, w: F.conv1d(w, w, padding="same"),
    "einsum": lambda x, w: torch.einsum("ijk,ijl->kl", w, w),
}


@pytest.mark.parametrize("name", CONVERTED_INSIDE)
def test_autocast_inside_an_operator(compare, target, name):
    def model(x, w):
        with torch.autocast(target.tensors, torch.bfloat16):
            return CONVERTED_INSIDE[name](F.conv1d(x, w), w)

    x, w = (target.randn(*shape, requires_grad=True) for shape in [(2, 4, 8), (4, 4, 3)])
    assert compare(model, precision="bf16")(x, w) >= 1


@pytest.fixture
def widened_resizing():
    """Gives the CPU the rule that CUDA's autocast has."""
    op = torch.ops.aten.upsample_nearest1d.default

    def widened(x, *arguments):
        with torch.autocast("cpu", enabled=False):
            return op(x.float(), *arguments)

    library = torch.library.Library("aten", "IMPL")
    library.impl(op, widened, "AutocastCPU")
    yield
    library._destroy()


def doubled(x):
    return F.interpolate(x, scale_factor=2)


def written_after_conversions(x, w):
    y = doubled(x)
    first, second, same = y.bfloat16(), y.bfloat16(), y.float()
    first += 1
    same *= 3
    return y, first, second


def in_checkpoint(function, x):
    return checkpoint(function, x, use_reentrant=False)


AFTER_RESIZING = {
    "alone": lambda x, w: doubled(x),
    "maps": lambda x, w: (doubled(x) + x[..., :1]).relu().mT,
    "parts": lambda x, w: [part * 2 for part in doubled(x).chunk(2, 1)],
    "product": lambda x, w: F.conv1d(torch.cat([doubled(x), x], -1), w),
    "type_read": lambda x, w: w.to(doubled(x).dtype) * 1.001,
    "after_a_break": lambda x, w: (doubled(x), torch._dynamo.graph_break(), doubled(-x))[::2],
    "writes": written_after_conversions,
    "into_checkpoint": lambda x, w: in_checkpoint(torch.sin, doubled(x)) * 2,
    "out_of_checkpoint": lambda x, w: in_checkpoint(doubled, x) * 2,
}
LEFT_TO_PYTORCH = {
    "cummax": lambda x, w: doubled(x).cummax(1).values * 2,
    "size_from_data": lambda x, w: (doubled(x) * 2)[w[:2, 0, 0] > -100] * 2,
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize("name", AFTER_RESIZING | LEFT_TO_PYTORCH)
def test_types_after_resizing(target, launches, widened_resizing, name, dynamic):
    def model(x, w):
        with torch.autocast(target.tensors, torch.bfloat16):
            return (AFTER_RESIZING | LEFT_TO_PYTORCH)[name](F.conv1d(x, w), w)

    # Small integers keep every sum exact.
    x, w = (target.randn(*shape).round().requires_grad_() for shape in [(2, 4, 8), (4, 4, 3)])
    with torch.autocast(target.tensors, torch.bfloat16):
        assert doubled(x.bfloat16()).dtype == torch.float32
    compiled = target.compile(model, strict=name not in LEFT_TO_PYTORCH, dynamic=dynamic)
    torch.testing.assert_close(compiled(x, w), model(x, w))
    assert launches


def resized(x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return doubled(x) * 3


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_resizing_without_autograd(target, widened_resizing, mode):
    x = target.randn(2, 3, 4).bfloat16()
    with mode():
        torch.testing.assert_close(target.compile(resized)(x), resized(x))


def test_pytorch_is_left_as_it_was(target, widened_resizing):
    op = torch.ops.aten.upsample_nearest1d.vec
    before = dict(op.py_kernels), list(torch._dynamo.callback_handler.end_callbacks)
    target.compile(resized)(target.randn(2, 3, 4).bfloat16())
    assert (op.py_kernels, torch._dynamo.callback_handler.end_callbacks) == before


def test_an_exported_resizing(widened_resizing):
    class Model(torch.nn.Module):
        def forward(self, x):
            return resized(x)

    x = torch.randn(2, 3, 4).bfloat16()
    torch.testing.assert_close(
        fusec.compile(fusec.export(Model(), [x]), device="reference")(x), resized(x)
    )
