"""In-place operators as pure ones, by PyTorch's functionalisation.

A write to memory that only known operators have seen disappears: later calls read the new value,
and take their views of it anew. Of any other write only the arithmetic becomes pure, and PyTorch
copies the result into place. A write that no spec could compute stays as it is.

An exported spec has no PyTorch beside it, so there those other writes become assignments.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from fusec.pytorch.assignments import assigned, first_version, subscript_of
from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import (
    ATEN,
    VIEW,
    erase_unused,
    is_arithmetic,
    is_aten,
    is_barrier,
    is_counter,
    is_item,
    is_view,
    overwritten,
    own_name,
    writes_first_argument,
)
from fusec.pytorch.recorder import Untraceable, erase_between, insert, nodes_between, record
from fusec.pytorch.support import refusals_among
from fusec.pytorch.values import (
    NEEDS_GRADIENT,
    VARIABLE,
    bytes_of,
    example_bindings,
    hint,
    is_tensor,
    memory_of,
    needs_gradient,
    value_of,
    with_value,
)

# Views that cannot be undone, or that part a value from its gradient.
_ONE_WAY = {"broadcast_to", "detach", "expand", "expand_as", "unfold"}
_INDEX_TYPES = (torch.int32, torch.int64)
# Each write to a part of a tensor adds a step for all its elements.
_MOST_PARTS = 4
# A pass over this many bytes takes as long as the launches that a write in place needs.
_BRIEF_PASS = 8 << 20


def functionalise(graph: Graph, device_type: str | None, assigns: bool = False) -> None:
    bindings, barrier = example_bindings(graph), None

    def are_supported(nodes: Sequence[Node]) -> bool:
        return not refusals_among(nodes, bindings, device_type)

    kept = _better_in_place(graph, are_supported)
    for node in list(graph.nodes):
        if is_barrier(node):
            barrier = node
        elif _is_write(node):
            is_removed = (node not in kept and _remove(node, barrier, are_supported)) or (
                assigns and _assign(node, are_supported)
            )
            if not is_removed and is_arithmetic(node) and not _may_overlap(node):
                _split(node, are_supported)
    erase_unused(graph)


def _is_write(node: Node) -> bool:
    return is_aten(node) and writes_first_argument(node.target) and is_tensor(node.args[0])


def _better_in_place(graph: Graph, are_supported: Callable[..., bool]) -> set[Node]:
    """Writes to parts of a tensor. As pure calls they may take one more pass over all of it."""
    parts: dict[Node, dict[Node, int]] = defaultdict(dict)
    for write in filter(_is_write, graph.nodes):
        base, target = _path_to(write)[0], write.all_input_nodes[0]
        if bytes_of(target) < bytes_of(base):
            parts[base][write] = bytes_of(target)
    kept: set[Node] = set()
    for base, writes in parts.items():
        is_cheap = bytes_of(base) <= max(2 * sum(writes.values()), _BRIEF_PASS)
        if is_cheap and len(writes) <= _MOST_PARTS and _is_known(base):
            _define(base)
            if are_supported([base]):
                continue
        kept.update(writes)
    return kept


def _define(base: Node) -> None:
    """Fills an `empty` tensor with zeros, which a spec can give."""
    if own_name(base) == "empty_like":
        base.target = torch.ops.aten.zeros_like.default
    elif own_name(base) == "empty" and "memory_format" not in base.kwargs:
        base.target = torch.ops.aten.zeros.default


def _path_to(write: Node) -> list[Node]:
    """A tensor, and the views that lead from it to the one that is written."""
    path = [write.all_input_nodes[0]]
    while is_aten(path[0]) and is_view(path[0]):
        path.insert(0, path[0].all_input_nodes[0])
    return path


def _may_overlap(write: Node) -> bool:
    """Whether two elements of its target may be one in memory."""
    target, reach = value_of(write.all_input_nodes[0]), 0
    for step, size in sorted(zip(map(hint, target.stride()), map(hint, target.shape), strict=True)):
        if size > 1 and step <= reach:
            return True
        reach += step * max(size - 1, 0)
    return any(own_name(each) in ("as_strided", "unfold") for each in _path_to(write))


def _remove(write: Node, barrier: Node | None, are_supported: Callable[..., bool]) -> bool:
    base, *views = _path_to(write)
    aliases = _aliases(base, write)
    is_private = (
        _is_known(base)
        and not is_view(base)
        and (barrier is None or barrier < base)
        and all(_is_known(user) for each in aliases for user in each.users if user < write)
        and not any(own_name(each) == "detach" for each in aliases)
        and not any(own_name(each) in _ONE_WAY for each in views)
    )
    value = _new_value(write, base, views, are_supported) if is_private else None
    if value is None:
        return False
    if VARIABLE in base.meta:
        value.meta[VARIABLE] = base.meta[VARIABLE]
    _renew(write, aliases, value)
    return True


def _assign(write: Node, are_supported: Callable[..., bool]) -> bool:
    base, *views = _path_to(write)
    first, aliases = first_version(base), _aliases(base, write)
    others = (node for node in write.graph.find_nodes(op="placeholder") if node is not first)
    if is_view(base) or (first.op == "placeholder" and memory_of(first) & memory_of(*others)):
        return False
    # A count of batches that nothing reads is the caller's.
    if is_counter(value_of(base)) and base is first and len(base.users) == 1:
        return False
    given, value = arguments_of(write), None
    picks = own_name(write) == "index_put_" and not given["accumulate"]
    picks = picks and all(value_of(i).dtype in _INDEX_TYPES for i in given["indices"] if i)
    if picks and (index := subscript_of(base, views, given["indices"])) is not None:
        value = _fitted(given["values"], given["self"], given["indices"])
    elif any(own_name(each) in _ONE_WAY - {"detach"} for each in views):
        return False
    elif (index := subscript_of(base, views, ())) is not None:
        if own_name(write) == "copy_" and is_tensor(given["src"]):
            write.update_arg(1, _fitted(given["src"], given["self"], []))
        value = _new_value(write, write.all_input_nodes[0], [], are_supported)
    else:
        index, value = (), _new_value(write, base, views, are_supported)
    if value is None:
        return False
    with write.graph.inserting_before(write):
        made = write.graph.call_function(assigned, (base, index, value))
    if VARIABLE in base.meta:
        made.meta[VARIABLE] = base.meta[VARIABLE]
    _renew(write, aliases, with_value(made, value_of(base)))
    return True


def _fitted(value: Node, target: Node, picks: Sequence[Node | None]) -> Node:
    """Ties its open sizes to the target's, which Dynamo leaves to the real call.

    PyTorch views away leading axes of size 1. That is undone, so a batch of 1 traces as others do.
    """
    part = value_of(target)
    with part.fake_mode:
        if picks:
            part = torch.ops.aten.index(part, [each and value_of(each) for each in picks])
        if own_name(value) == "view":
            whole, shape = value_of(value.all_input_nodes[0]), [*value_of(value).shape]
            if whole.ndim <= part.ndim and str([*whole.shape]) == str(
                [1] * (whole.ndim - len(shape)) + shape
            ):
                value = value.all_input_nodes[0]
        value_of(value).expand(part.shape)
    return value


def _renew(write: Node, aliases: Sequence[Node], value: Node) -> None:
    """Later calls read `value` for the first of `aliases`, and views of it for the rest."""
    renewed = {aliases[0]: value}
    with write.graph.inserting_before(write):
        for view in aliases[1:]:
            renewed[view] = write.graph.node_copy(view, lambda each: renewed.get(each, each))
    for old, new in renewed.items():
        old.replace_all_uses_with(new, lambda user: user > write)
    write.graph.erase_node(write)


def _split(write: Node, are_supported: Callable[..., bool]) -> None:
    target = write.all_input_nodes[0]
    if value := _new_value(write, target, [], are_supported):
        write.target, write.args, write.kwargs = torch.ops.aten.copy_.default, (target, value), {}


def _is_known(node: Node) -> bool:
    return is_aten(node.all_input_nodes[0] if is_item(node) else node)


def _aliases(base: Node, write: Node) -> list[Node]:
    """`base`, and the views of it that were taken before the write."""
    found = [base]
    for node in found:
        found += [
            u for u in node.users if u < write and is_view(u) and u.all_input_nodes[0] is node
        ]
    return sorted(found)


def _new_value(
    write: Node, base: Node, views: Sequence[Node], are_supported: Callable[..., bool]
) -> Node | None:
    """Adds the pure nodes for what `base` holds after the write, which goes through `views`."""
    tensor, previous = value_of(base), write.prev

    def replay() -> Tensor:
        part = whole = torch._to_functional_tensor(tensor)
        torch._enable_functionalization(reapply_views=True)
        try:
            for node in [*views, write]:
                args, kwargs = map_arg((node.args[1:], node.kwargs), value_of)
                part = node.target(part, *args, **kwargs)  # type: ignore[operator]
            torch._functionalize_sync(whole)
        finally:
            torch._disable_functionalization()  # type: ignore[no-untyped-call]
        return torch._from_functional_tensor(whole)

    known = [base, *(each for node in [*views, write] for each in node.all_input_nodes)]
    try:
        with tensor.fake_mode, torch.no_grad(), torch._C._DisableAutocast():
            result, steps = record(replay)
        value: Node = insert(steps, result, write, known)
    except (Untraceable, RuntimeError):
        return None
    if _order(result) != _order(tensor):
        with write.graph.inserting_before(write):
            value = with_value(write.graph.call_function(overwritten, (base, value)), tensor)
        value.meta |= {ATEN: True, VIEW: False, NEEDS_GRADIENT: needs_gradient(write)}
    _erase_unused_views(previous, write, value)
    made = nodes_between(previous, write)
    if value is base or not are_supported(made):
        erase_between(previous, write)
        return None
    # The views that later calls take were recorded in this memory.
    return with_value(value, tensor)


def _order(tensor: Any) -> str:
    return str(tensor.stride())


def _erase_unused_views(first: Node, last: Node, kept: Node) -> None:
    for node in reversed(nodes_between(first, last)):
        if is_view(node) and not node.users and node is not kept:
            node.graph.erase_node(node)
