"""Autocast widens `interpolate` on a GPU, but Dynamo traces a Python version that autocast skips.

The types that it then records are wrong, and so is each `y.dtype` that it folds into the graph.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._dynamo.callback import callback_handler
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._ops import OpOverloadPacket
from torch.fx import GraphModule

from fusec.pytorch.effects import own_name
from fusec.pytorch.values import tensors_of


@cache
def _resizings() -> list[OpOverloadPacket]:
    names = torch._C._dispatch_get_all_op_names()
    found = (re.fullmatch(r"aten::(_?upsample_\w+d(?:_aa)?)\.vec", name) for name in names)
    return [getattr(torch.ops.aten, each[1]) for each in found if each]


def _is_widened(resizing: OpOverloadPacket, x: Tensor) -> bool:
    """Whether autocast has a rule for it, which is always to take float32."""
    if x.device.type not in ("cpu", "cuda") or not x.is_floating_point() or x.itemsize > 2:
        return False
    key = f"Autocast{x.device.type.upper()}"
    return torch._C._dispatch_has_kernel_for_dispatch_key(resizing.default._schema.name, key)


def _as_in_eager(
    resizing: OpOverloadPacket, kernel: Callable[..., Any], x: Tensor, *rest: Any
) -> Any:
    widens = _is_widened(resizing, x) and torch.is_autocast_enabled(x.device.type)
    return kernel(x.float() if widens else x, *rest)


@contextmanager
def traced_as_in_eager() -> Iterator[None]:
    with ExitStack() as patches:
        for each in _resizings():
            own = each.vec.py_kernels.items()
            kernels = {key: partial(_as_in_eager, each, kernel) for key, kernel in own}
            patches.enter_context(mock.patch.dict(each.vec.py_kernels, kernels))
            patches.enter_context(mock.patch.dict(each.vec._dispatch_cache, clear=True))
        yield


class _Retrace:
    """Holds the change to PyTorch until Dynamo is done with the frame, however that ends."""

    def __init__(self) -> None:
        self.patches = ExitStack()
        self.patches.enter_context(traced_as_in_eager())
        callback_handler.register_end_callback(self)

    def __call__(self, _: object) -> None:
        self.patches.close()
        # Dynamo is going through the list.
        callback_handler.end_callbacks = [
            x for x in callback_handler.end_callbacks if x is not self
        ]


def trace_again_if_mistyped(module: GraphModule) -> None:
    """Called from a backend, which then gets a graph with eager's types."""
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    calls = [(own_name(node), node) for graph in graphs for node in graph.nodes]
    resized = [node for name, node in calls if re.match("interpolate|_?upsample", name)]
    casts = torch._C._is_any_autocast_enabled() or "_enter_autocast" in dict(calls)
    if not casts or any(isinstance(each, _Retrace) for each in callback_handler.end_callbacks):
        return
    if any(_is_widened(each, x) for x in tensors_of(*resized) for each in _resizings()):
        _Retrace()
        # This is the one restart that a backend may ask for.
        raise TensorifyScalarRestartAnalysis(restart_reason="autocast widens a resizing")
