"""Which values a gradient passes through, and which it reads on its way."""

from collections.abc import Iterator
from typing import Any

from torch.fx import Node

from fusec.pytorch.calls import Call, arguments_of
from fusec.pytorch.effects import ATTENTION, CONVERSIONS, DROPOUTS, is_item, is_view, own_name
from fusec.pytorch.group import Group
from fusec.pytorch.operators import product_kind
from fusec.pytorch.values import is_real, is_tuple, needs_gradient

# Their derivatives do not depend on their floating-point tensors.
_LINEAR = """
    add cat channel_shuffle clone col2im constant_pad_nd contiguous detach diag_embed embedding fill
    flatten flip gather im2col index index_fill index_select masked_fill mean neg overwritten pad
    pixel_shuffle pixel_unshuffle repeat repeat_interleave reshape roll rsub select_scatter
    slice_scatter stack sub sum take take_along_dim tile tril triu unflatten where
"""
_AVERAGES = {f"{kind}_pool{rank}d" for kind in ("avg", "adaptive_avg") for rank in "123"}
_READ_NOTHING = {*_LINEAR.split(), *_AVERAGES, *CONVERSIONS, *DROPOUTS}


def operands(call: Call) -> list[Node]:
    """The tensors and numbers whose values it uses. Of the others it takes only the shape."""
    return [node for node in dict.fromkeys(_operands(call)) if node not in call.updates]


def _operands(call: Call) -> Iterator[Node]:
    arguments = [*call.arguments, *call.keywords.values()]
    if call.name == "expand_as":
        arguments = arguments[:1]
    elif call.name.endswith("_like"):
        arguments = arguments[1:]
    for argument in arguments:
        is_call = isinstance(argument, Call)
        yield from _operands(argument) if is_call else Call("", [argument]).nodes()


def sources(node: Node, call: Call) -> list[Node]:
    """Where its gradient may go. As in eager, what it overwrites gets zeros."""
    overwrites = own_name(node) in ("fill", "overwritten", "slice_scatter", "zero")
    return operands(call) + node.all_input_nodes[:overwrites]


def flowing_nodes(group: Group) -> set[Node]:
    """Those on a path of derivatives from a parameter that needs a gradient to a result."""
    reached = set(filter(needs_gradient, group.parameters))
    for node, call in group.calls.items():
        if carries_gradient(node) and not reached.isdisjoint(sources(node, call)):
            reached.add(node)
    flowing = reached.intersection(group.results)
    for node in reversed(group.calls):
        if node in flowing:
            flowing |= reached.intersection(sources(node, group.calls[node]))
    return flowing


def carries_gradient(node: Node) -> bool:
    if is_tuple(node) and any(map(is_item, node.users)):
        return any(map(needs_gradient, node.users))
    return needs_gradient(node) and own_name(node) != "detach"


def values_read(node: Node, call: Call, flowing: set[Node]) -> list[Node]:
    """The operands that the call's derivative needs."""
    given, name = operands(call), own_name(node)
    if is_item(node):
        return []
    unread: list[Any] = []
    if is_view(node) or name in _READ_NOTHING or "upsample_" in name:
        unread += filter(is_real, given)
    elif factors := factors_of(node):
        first, second, *offset = factors
        unread += [each for each in offset if each not in (first, second)]
        unread += [a for a, b in [(first, second), (second, first)] if b not in flowing]
    elif name == "div" and not node.kwargs.get("rounding_mode"):
        unread += node.args[:1] if node.args[1] not in (node.args[0], *flowing) else []
    elif name.endswith("_norm") and (bias := arguments_of(node).get("bias")):
        unread += [bias] if list(call.nodes()).count(bias) == 1 else []
    return [each for each in given if each not in unread]


def factors_of(node: Node) -> list[Any]:
    """The two factors of a product, and then what it adds, if anything. Empty for other calls."""
    if own_name(node) == "einsum":
        factors = list(arguments_of(node)["tensors"])
        return factors if len(factors) == 2 else []
    is_product = product_kind(node) or own_name(node) in ("mul", "outer")
    if not is_product or own_name(node) == ATTENTION:
        return []
    tensors = list(node.args[:3])
    return [*tensors[1:], tensors[0]] if "add" in own_name(node) else tensors
