"""Autocast widens `interpolate` on a GPU, but Dynamo traces a Python version that it skips.

So the types that Dynamo recorded are wrong from there on, as far as the wider value reaches.
"""

import re
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_map_only

from fusec.pytorch.effects import own_name
from fusec.pytorch.rerun import OBSTACLE, call, in_turn, is_pytorchs, switches_kept
from fusec.pytorch.transforms import BODY
from fusec.pytorch.values import (
    SYMBOLIC,
    hint,
    is_plain,
    memory_of,
    tensors_of,
    value_of,
    with_value,
)

_UNKNOWN = "autocast widens a resizing before it, and the types after that are not known"


def correct_types(graph: Graph) -> None:
    """Gives each node the value that it has in eager PyTorch."""
    _correct(graph, set())


def _correct(graph: Graph, changed: set[Node]) -> None:
    with switches_kept():
        for node in in_turn(graph):
            inputs = node.all_input_nodes
            if BODY in node.meta:
                _correct_body(node, changed)
            elif not tensors_of(node):
                continue
            elif any(map(_is_unknown, inputs)):
                node.meta[OBSTACLE] = _UNKNOWN
            elif changed.intersection(inputs) or _may_be_widened(node):
                _run_again(node, changed)


def _correct_body(node: Node, changed: set[Node]) -> None:
    body: Graph = node.meta[BODY][1]
    for parameter, argument in zip(body.find_nodes(op="placeholder"), node.args, strict=True):
        if isinstance(argument, Node) and _is_unknown(argument):
            parameter.meta[OBSTACLE] = _UNKNOWN
        elif argument in changed:
            changed.add(with_value(parameter, value_of(argument)))
    _correct(body, changed)
    output = body.output_node()
    if any(map(_is_unknown, output.all_input_nodes)):
        node.meta[OBSTACLE] = _UNKNOWN
    elif changed.intersection(output.all_input_nodes):
        changed.add(with_value(node, map_arg(output.args[0], value_of)))


def _is_unknown(node: Node) -> bool:
    return node.meta.get(OBSTACLE) == _UNKNOWN


def _may_be_widened(node: Node) -> bool:
    return (
        bool(re.match("interpolate|_?upsample", own_name(node)))
        and torch._C._is_any_autocast_enabled()
        and all(is_plain(x) and x.dtype.itemsize == 2 for x in tensors_of(node))
    )


def _run_again(node: Node, changed: set[Node]) -> None:
    traced, was_view = tensors_of(node), _is_view(node)
    try:
        value = _value_in_eager(node)
    except (RuntimeError, TypeError):
        value = None
    if value is None:
        node.meta[OBSTACLE] = _UNKNOWN
        return
    before = value_of(node)
    found = tensors_of(with_value(node, value))
    # A conversion copies for one type, and gives its argument for another.
    if was_view or _is_view(node) or [x.dtype for x in found] != [x.dtype for x in traced]:
        changed.add(node)
    else:
        with_value(node, before)


def _is_view(node: Node) -> bool:
    return bool(memory_of(node) & memory_of(*node.all_input_nodes))


def _value_in_eager(node: Node) -> Any:
    arguments = map_arg((node.args, node.kwargs), value_of)
    if OBSTACLE in node.meta or not (is_pytorchs(node) or own_name(node) == "getitem"):
        return None
    with enable_python_dispatcher():
        value = call(node, *arguments)
    if not _may_be_widened(node):
        return value
    # PyTorch's own version would fix the open sizes.
    fixed = tree_map_only(SYMBOLIC, hint, tree_map_only(Tensor, _at_usual_sizes, arguments))
    with no_python_dispatcher():
        dtype = call(node, *fixed).dtype
    with enable_python_dispatcher():
        return value.to(dtype)


def _at_usual_sizes(tensor: Tensor) -> Tensor:
    return torch.empty(
        [hint(size) for size in tensor.shape], dtype=tensor.dtype, device=tensor.device
    )
