"""Calls in place of the tensors that PyTorch makes of Python's lists and numbers on the way."""

import operator
from types import EllipsisType, NoneType
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node, map_arg

from fusec.pytorch.values import is_plain, is_scalar, is_tensor, value_of, with_value


def spell_out_lists(graph: Graph) -> None:
    for node in graph.nodes:
        if (
            len(node.args) < 2
            or not is_tensor(node.args[0])
            or not is_plain(value_of(node.args[0]))
        ):
            continue
        if node.target in (operator.getitem, operator.setitem):
            index = node.args[1]
            parts = [_as_index(node, part) for part in (index if type(index) is tuple else [index])]
            node.update_arg(1, tuple(parts) if type(index) is tuple else parts[0])
        elif node.target == "new_tensor" and len(node.all_input_nodes) == 1 and not node.kwargs:
            form = {"dtype": value_of(node).dtype, "device": value_of(node).device}
            node.op, node.target = "call_function", torch.tensor
            node.args, node.kwargs = node.args[1:], form


def spell_out_fills(graph: Graph) -> None:
    """`x[:, 0] = 1` as `x[:, 0].fill_(1)`."""
    for node in graph.find_nodes(op="call_function", target=operator.setitem):
        target, index, number = node.args
        parts = index if type(index) is tuple else [index]
        is_view = all(type(part) in (int, slice, NoneType, EllipsisType) for part in parts)
        if not (is_view and isinstance(number, int | float) and is_tensor(target)):
            continue
        tensor = value_of(target)
        if is_plain(tensor) and all(map(is_scalar, node.all_input_nodes[1:])):
            with tensor.fake_mode, enable_python_dispatcher(), graph.inserting_before(node):
                view = graph.call_function(operator.getitem, (target, index))
                with_value(view, tensor[map_arg(index, value_of)])
            node.op, node.target, node.args = "call_method", "fill_", (view, number)
            with_value(node, value_of(view))


def _as_index(subscript: Node, part: Any) -> Any:
    if not (isinstance(part, list) and part and all(type(each) is int for each in part)):
        return part
    source = value_of(subscript.all_input_nodes[0])
    with source.fake_mode, subscript.graph.inserting_before(subscript):
        made = subscript.graph.call_function(torch.tensor, (part,), {"device": source.device})
        return with_value(made, torch.tensor(part, device=source.device))
