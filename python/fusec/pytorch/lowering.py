"""Dynamo's graph as ATen operators.

Each of PyTorch's functions and methods is run again on tensors without data, and replaced by the
operators that it came to. The other calls stay as they are, with the values that Dynamo gave them.
"""

import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_map_only

from fusec.pytorch.constants import spell_out_fills, spell_out_lists
from fusec.pytorch.effects import VIEW, erase_unused, is_item, own_name
from fusec.pytorch.operators import CONVOLUTIONS, is_in_table
from fusec.pytorch.recorder import Step, Untraceable, insert, record
from fusec.pytorch.transforms import BODY
from fusec.pytorch.values import (
    NEEDS_GRADIENT,
    SYMBOLIC,
    VARIABLE,
    is_call,
    is_plain,
    is_scalar,
    is_tensor,
    is_tuple,
    items_of,
    memory_of,
    size_inputs,
    size_node,
    symbols_of,
    tensors_of,
    value_of,
)

# Why a call stays as Dynamo had it, where that is not for want of an operator.
OBSTACLE = "fusec_obstacle"

SWITCHES = {"_set_grad_enabled", "_enter_autocast", "_exit_autocast"}


def lower(graph: Graph) -> None:
    # Making a module, as a slice of a `ModuleList` does, leaves such a call.
    for node in graph.find_nodes(op="call_function", target=torch._C._log_api_usage_once):
        graph.erase_node(node)
    spell_out_lists(graph)
    spell_out_fills(graph)
    fakes = [tensor for tensor in tensors_of(*graph.nodes) if is_plain(tensor)]
    calls = [node for node in graph.nodes if is_call(node)]
    _find_obstacles(graph, calls)
    if not fakes:
        return
    for node in graph.nodes:
        node.meta[NEEDS_GRADIENT] = any(tensor.requires_grad for tensor in tensors_of(node))
    for node in calls:
        node.meta[VIEW] = _shows_an_argument(node)
        # Only Dynamo's values know of the gradients that come through calls that stay as they are.
        tensors = tensors_of(node) or tensors_of(*node.all_input_nodes)
        has_gradient = any(tensor.requires_grad for tensor in tensors)
        node.meta[NEEDS_GRADIENT] = has_gradient and not is_scalar(node)
    switched: dict[Node, Any] = {}
    with fakes[0].fake_mode, _switches_kept():  # type: ignore[attr-defined]
        for node in calls:
            if node._erased:
                continue
            if own_name(node) in SWITCHES:
                switched[node] = _call(
                    node, *map_arg((node.args, node.kwargs), switched.__getitem__)
                )
                torch.set_autocast_cache_enabled(False)
            elif BODY in node.meta:
                lower(node.meta[BODY][1])
            elif is_scalar(node):
                _free_number(node)
            elif OBSTACLE not in node.meta and _is_pytorchs(node):
                _replace(node)
    erase_unused(graph)


@contextmanager
def _switches_kept() -> Iterator[None]:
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


def _find_obstacles(graph: Graph, calls: list[Node]) -> None:
    # Dynamo's record of such a tensor shows only its last shape.
    reshaped = memory_of(*filter(_changes_shape_in_place, calls))
    known = size_inputs(graph).keys()
    for node in calls:
        nodes = [node, *node.all_input_nodes]
        if memory_of(*nodes) & reshaped:
            node.meta[OBSTACLE] = "a tensor's shape may be changed in place"
        elif not all(map(is_plain, tensors_of(*nodes))):
            node.meta[OBSTACLE] = "a tensor is sparse, nested, transformed or of a subclass"
        elif symbols_of(nodes) - known:
            node.meta[OBSTACLE] = "a size depends on data"
        elif is_tuple(node) and not all(map(_takes_one, node.users)):
            node.meta[OBSTACLE] = "its results are used as a whole"
        elif node.kwargs.get("requires_grad"):
            node.meta[OBSTACLE] = "it makes a tensor that requires a gradient"


def _takes_one(node: Node) -> bool:
    return is_item(node) and isinstance(node.args[1], int)


def _changes_shape_in_place(node: Node) -> bool:
    name = own_name(node)
    packet = getattr(torch.ops.aten, name, None) if re.fullmatch(r"[a-z]\w*_", name) else None
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return "out" in node.kwargs or any(torch.Tag.inplace_view in each.tags for each in overloads)


def _shows_an_argument(node: Node) -> bool:
    """An in-place call gives the argument itself."""
    operands = tensors_of(*node.all_input_nodes)
    is_new = all(value_of(node) is not tensor for tensor in operands)
    return is_new and bool(memory_of(node) & memory_of(*node.all_input_nodes))


def _is_pytorchs(node: Node) -> bool:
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


def _call(node: Node, args: Any, kwargs: Any) -> Any:
    if node.target == "contiguous":
        # The method does not reach the operator where it expects no work.
        return torch.ops.aten.contiguous.default(*args, **kwargs)
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


def _free_number(node: Node) -> None:
    """Frees a size from the tensor that it was read off."""
    value = value_of(node)
    if isinstance(value, SYMBOLIC) and value.node.expr.is_number:
        _substitute(node, value.node.pytype(value.node.expr))
    elif tensors_of(*node.all_input_nodes) and all(
        type(item) in (int, torch.SymInt) for item in items_of(node)
    ):
        with node.graph.inserting_before(node):
            if size := size_node(node.graph, value):
                node.replace_all_uses_with(size)
                node.graph.erase_node(node)


def _substitute(node: Node, number: float) -> None:
    for user in list(node.users):
        user.args, user.kwargs = map_arg(
            (user.args, user.kwargs), lambda argument: number if argument is node else argument
        )


def _replace(node: Node) -> None:
    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    try:
        result, steps = record(lambda: _call(node, args, kwargs))
        # A method such as `requires_grad_` changes a tensor without any operator.
        changes = own_name(node).endswith("_") or result is None
        if changes and not steps:
            return
        if _is_converted_inside(node, result, steps):
            result, steps = record(lambda: _call(node, *_in_type_of(node, (args, kwargs))))
        if not _agrees(result, value_of(node)):
            node.meta[OBSTACLE] = "autocast converts a tensor inside it"
            return
        made = insert(_without_stray_detach(steps), result, node, node.all_input_nodes)
    except (Untraceable, RuntimeError, TypeError):
        return
    if is_tensor(node):
        _hand_over(node, made)
    for item in list(node.users):
        _hand_over(item, made[item.args[1]])
        node.graph.erase_node(item)
    node.graph.erase_node(node)


def _is_converted_inside(node: Node, result: object, steps: list[Step]) -> bool:
    """Whether autocast acts on the parts of an operator that we keep whole.

    It widens the operands of a part such as the last of `cross_entropy`, or narrows those of a
    product. Converting the whole call's operands instead loses no more bits.
    """
    expected = value_of(node)
    is_real = is_tensor(node) and expected.is_floating_point()
    if not is_real or not torch._C._is_any_autocast_enabled():
        return False
    if any(step.op._schema.is_mutable for step in steps):
        return False
    # A convolution with a named padding is such an operator.
    return not _agrees(result, expected) or any(
        isinstance(each, Tensor) and each.dtype != step.result.dtype
        for step in steps
        if step.op.overloadpacket.__name__ in CONVOLUTIONS
        for each in step.args
    )


def _in_type_of(node: Node, arguments: Any) -> Any:
    dtype = value_of(node).dtype
    return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, arguments)


def _agrees(found: object, expected: object) -> bool:
    if isinstance(found, tuple | list) and isinstance(expected, tuple | list):
        return len(found) == len(expected) and all(map(_agrees, found, expected))
    if isinstance(found, Tensor) and isinstance(expected, Tensor):
        return (found.dtype, found.ndim) == (expected.dtype, expected.ndim)
    return found is None and expected is None


def _without_stray_detach(steps: list[Step]) -> list[Step]:
    """A function such as `zeros` detaches its result if something else holds it, as we do."""
    if len(steps) == 2 and steps[1].op is torch.ops.aten.detach.default:
        first, last = steps
        is_new = not (first.is_view or first.op._schema.is_mutable)
        if last.args[0] is first.result and is_new and not first.result.requires_grad:
            return [replace(first, result=last.result)]
    return steps


def _hand_over(node: Node, made: Node) -> None:
    """Dynamo names a node after the variable that it was assigned to, or else its function."""
    name = re.sub(r"_\d+$", "", node.name)
    if name != "input" and not name.endswith(own_name(node).strip("_")):
        made.meta.setdefault(VARIABLE, name)
    node.replace_all_uses_with(made)
