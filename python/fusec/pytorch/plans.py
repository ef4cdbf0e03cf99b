"""Plans for a group, made before it has any tensors."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node

from fusec import _native
from fusec._libraries import Outline, PyTorch, instance
from fusec.kernel import Kernel, Plan
from fusec.pytorch.frames import NO_FRAMES, Frames
from fusec.pytorch.group import Group
from fusec.pytorch.naming import Open, hidden_sizes
from fusec.pytorch.values import Bindings, evaluate, value_of

# A parameter's shape, type and device, or None for a number.
Description = tuple[tuple[int, ...], torch.dtype, torch.device] | None


def describe(
    group: Group,
    bindings: Bindings,
    device: torch.device,
    which: Open = Open.NONE,
    frames: Frames = NO_FRAMES,
) -> tuple[Description, ...]:
    def shape(sizes: Iterable[Any]) -> tuple[int, ...]:
        return tuple(evaluate(size, bindings) for size in sizes)

    def dense_shape(node: Node) -> tuple[int, ...]:
        sizes, frame = value_of(node).shape, frames.parameters.get(node)
        return shape(frame.shape(sizes) if frame else sizes)

    found: list[Description] = [
        None
        if group.is_passed_by_value(node)
        else (dense_shape(node), value_of(node).dtype, device)
        for node in group.parameters
    ]
    found += [(shape([*value_of(x).shape, 0]), value_of(x).dtype, device) for x in group.blanks]
    if which == Open.ALL and (hidden := hidden_sizes(group, bindings)):
        found.append((shape([*hidden, 0]), torch.float32, device))
    return tuple(found)


def make_plan(kernel: Kernel, parameters: Sequence[Description]) -> Plan:
    return Plan(kernel.handle, _outlines(parameters), instance(PyTorch))


def workspace_of(plan: Plan, parameters: Sequence[Description]) -> int:
    results = [Outline.of(result.shape, result.dtype, plan.gpu) for result in plan.results]
    return _native.workspace_bytes(plan.handle, _outlines(parameters), _native.view(results, None))


def _outlines(parameters: Sequence[Description]) -> _native.Tensors:
    return _native.view([_outline(*found) if found else 1.0 for found in parameters], None)


def _outline(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Outline:
    gpu = device.index if device.type == "cuda" else None
    return Outline.of(shape, str(dtype).removeprefix("torch."), gpu)
