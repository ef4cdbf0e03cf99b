"""Running the calls of Dynamo's graph again, on tensors without data."""

import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import Graph, Node, map_arg

from fusec.pytorch.effects import own_name
from fusec.pytorch.operators import is_in_table
from fusec.pytorch.values import is_call, is_scalar, is_tensor, tensors_of

# Why a call stays as Dynamo had it, where that is not for want of an operator.
OBSTACLE = "fusec_obstacle"

SWITCHES = {"_set_grad_enabled", "_enter_autocast", "_exit_autocast"}


def in_turn(graph: Graph) -> Iterator[Node]:
    """Each call, with `no_grad` and `autocast` as they were for it. Use it in `switches_kept`."""
    switched: dict[Node, Any] = {}
    for node in list(filter(is_call, graph.nodes)):
        if own_name(node) in SWITCHES:
            switched[node] = call(node, *map_arg((node.args, node.kwargs), switched.__getitem__))
            torch.set_autocast_cache_enabled(False)
        elif not node._erased:
            yield node


@contextmanager
def switches_kept() -> Iterator[None]:
    """A graph may end inside `no_grad` or `autocast`. Autocast must keep no tensor of ours."""
    devices = ("cpu", "cuda")
    states = [(d, torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in devices]
    caches, depth = torch.is_autocast_cache_enabled(), torch.autocast_increment_nesting()
    torch.set_autocast_cache_enabled(False)
    try:
        with (
            torch.set_grad_enabled(torch.is_grad_enabled()),
            _disable_saved_tensors_hooks_during_tracing(),
        ):
            yield
    finally:
        while torch.autocast_decrement_nesting() >= depth:
            pass
        torch.set_autocast_cache_enabled(caches)
        for device, enabled, dtype in states:
            torch.set_autocast_enabled(device, enabled)
            torch.set_autocast_dtype(device, dtype)


def is_pytorchs(node: Node) -> bool:
    """Whether it is public, and takes and gives only tensors and numbers.

    Other functions may have a gradient of their own, which their operators would not show.
    """
    if not all(is_tensor(each) or is_scalar(each) for each in node.all_input_nodes):
        return False
    if not tensors_of(node) and node.target is not operator.setitem:
        return False
    if isinstance(node.target, OpOverload | OpOverloadPacket):
        return True
    is_private = re.match("_[^_]", own_name(node)) and not is_in_table(own_name(node))
    if is_private or (node.target is getattr and node.args[1] == "data"):
        return False
    module = getattr(node.target, "__module__", None) or ""
    is_own = re.fullmatch(r"_operator|torch(\._C.*|\._tensor|(\.nn)?\.functional)?", module)
    return node.op == "call_method" or node.target is getattr or bool(is_own)


def call(node: Node, args: Any, kwargs: Any) -> Any:
    if node.target == "contiguous":
        # The method does not reach the operator where it expects no work.
        return torch.ops.aten.contiguous.default(*args, **kwargs)
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)
