"""Plans for a group, made before it has any tensors."""

from collections.abc import Sequence

import torch

from fusec import _native
from fusec._libraries import Outline, PyTorch, instance
from fusec.kernel import Kernel, Plan
from fusec.pytorch.group import Group
from fusec.pytorch.values import Bindings, evaluate, value_of
from fusec.pytorch.writer import stored_type

# A parameter's shape, type and device, or None for a number.
Description = tuple[tuple[int, ...], torch.dtype, torch.device] | None


def describe(group: Group, bindings: Bindings, device: torch.device) -> tuple[Description, ...]:
    return tuple(
        None
        if group.is_passed_by_value(node)
        else (tuple(evaluate(s, bindings) for s in value_of(node).shape), stored_type(node), device)
        for node in group.parameters
    )


def make_plan(kernel: Kernel, parameters: Sequence[Description]) -> Plan:
    outlines = [_outline(*found) if found else 1.0 for found in parameters]
    return Plan(kernel.handle, _native.view(outlines, None), instance(PyTorch))


def _outline(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Outline:
    gpu = device.index if device.type == "cuda" else None
    return Outline.of(shape, str(dtype).removeprefix("torch."), gpu)
