"""A write in place as an assignment, which only an exported spec has.

One to an input or a buffer makes that a `mut` parameter. Later calls read the assignment's node,
so the graph stays a list of values.
"""

import operator
import sys
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node

from fusec.pytorch.calls import Call, arguments_of
from fusec.pytorch.effects import own_name
from fusec.pytorch.values import is_tensor, value_of, with_value

ASSIGN = "="
"""The name of its call, whose arguments are those of `assigned`."""

_ALL = slice(None)


def assigned(tensor: Tensor, index: tuple[Any, ...], value: Tensor) -> Tensor:
    """Stands for the language's `tensor[index] = value`, and gives the tensor after it."""
    tensor[index] = value
    return tensor


def is_assignment(node: Node) -> bool:
    return node.target is assigned


def first_version(node: Node) -> Node:
    while is_assignment(node):
        node = node.all_input_nodes[0]
    return node


def assignment_call(node: Node) -> Call:
    first = first_version(node)
    return Call(ASSIGN, list(node.args), updates=[first] if first.op == "placeholder" else [])


def spell_out_numbers(graph: Graph) -> None:
    """For `x[i] = 0`, PyTorch would make a real tensor, which no operator records."""
    for node in graph.find_nodes(op="call_function", target=operator.setitem):
        target, _, number = node.args
        if is_tensor(target) and isinstance(number, int | float):
            with graph.inserting_before(node):
                made = graph.call_method("new_full", (target, (), number))
            with value_of(target).fake_mode:
                node.update_arg(2, with_value(made, value_of(target).new_full((), number)))


def subscript_of(base: Node, views: Sequence[Node], picks: Sequence[Node | None]) -> Any:
    """One index for these views of `base` and then `index_put`'s tensors, or else None."""
    parts: list[Any] = [_ALL] * value_of(base).ndim
    left = list(range(len(parts)))

    def take(axis: int, part: object) -> bool:
        is_free = parts[axis] == _ALL
        parts[axis] = part if part != _ALL else parts[axis]
        return is_free or part == _ALL

    for view in views:
        name = own_name(view)
        if name in ("alias", "detach"):
            continue
        if name not in ("select", "slice"):
            return None
        given = arguments_of(view)
        if name == "select":
            fits = take(left.pop(given["dim"]), given["index"])
        else:
            end, step = given["end"], given["step"]
            bounds = given["start"] or None, None if end == sys.maxsize else end
            fits = take(left[given["dim"]], slice(*bounds, None if step == 1 else step))
        if not fits:
            return None
    if not all(take(axis, pick) for axis, pick in zip(left, picks, strict=False) if pick):
        return None
    while parts and parts[-1] == _ALL:
        parts.pop()
    return tuple(parts)
