"""The tensors that PyTorch makes of Python's lists on the way, as calls of `torch.tensor`."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from fusec.pytorch.values import is_plain, is_tensor, value_of, with_value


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


def _as_index(subscript: Node, part: Any) -> Any:
    if not (isinstance(part, list) and part and all(type(each) is int for each in part)):
        return part
    source = value_of(subscript.all_input_nodes[0])
    with source.fake_mode, subscript.graph.inserting_before(subscript):
        made = subscript.graph.call_function(torch.tensor, (part,), {"device": source.device})
        return with_value(made, torch.tensor(part, device=source.device))
