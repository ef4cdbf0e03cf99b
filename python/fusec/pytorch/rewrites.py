"""Changes to a graph that keep its meaning, and put more of it within a spec's reach."""

import operator
from collections.abc import Container

import torch
from torch.fx import Graph, Node, map_arg

from fusec.pytorch.calls import (
    CONVERSIONS,
    OUT_OF_PLACE,
    is_constant,
    is_in_place,
    is_item,
    is_random,
    is_view,
    operator_name,
)
from fusec.pytorch.values import (
    SYMBOLIC,
    formula,
    is_call,
    is_plain,
    is_scalar,
    items_of,
    memory_of,
    size_inputs,
    symbols_of,
    tensors_of,
    value_of,
    with_value,
)

# A mark on the nodes that give a dropout's factors.
MASK = "fusec_mask"

_MAY_DO_NOTHING = {*CONVERSIONS, "contiguous", "cpu", "cuda"}


def simplify(graph: Graph) -> None:
    """Frees numbers from the tensors that they were read off, and drops calls that do nothing."""
    inputs = size_inputs(graph)
    for node in [node for node in graph.nodes if is_call(node)]:
        value, name = value_of(node), operator_name(node)
        if not node.args and "input" in node.kwargs:
            _put_input_first(node)
        if isinstance(value, SYMBOLIC) and value.node.expr.is_number:
            _substitute(node, value.node.pytype(value.node.expr))
        elif _is_size(node) and tensors_of(*node.all_input_nodes):
            symbols = sorted(symbols_of([node]), key=str)
            if inputs.keys() >= set(symbols):
                with graph.inserting_before(node):
                    sizes = tuple(inputs[symbol] for symbol in symbols)
                    size = graph.call_function(formula(node, symbols), (sizes,))
                node.replace_all_uses_with(with_value(size, value))
                graph.erase_node(node)
        elif name in _MAY_DO_NOTHING or (name.startswith("dropout") and not is_random(node)):
            source = node.args[0] if node.args else None
            # Dynamo's strides are not always those that PyTorch's own kernels give.
            sets_order = name == "contiguous" or "memory_format" in node.kwargs
            if isinstance(source, Node) and value_of(source) is value and not sets_order:
                node.replace_all_uses_with(source)
                graph.erase_node(node)
    erase_unused(graph)


def _put_input_first(node: Node) -> None:
    """The rewrites of in-place calls and of dropout look for their tensor there."""
    if is_in_place(node) or is_random(node):
        node.args = (node.kwargs["input"],)
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != "input"}


def _is_size(node: Node) -> bool:
    return is_scalar(node) and all(type(item) in (int, torch.SymInt) for item in items_of(node))


def _substitute(node: Node, number: float) -> None:
    for user in list(node.users):
        user.args = map_arg(user.args, lambda argument: number if argument is node else argument)
        user.kwargs = map_arg(
            user.kwargs, lambda argument: number if argument is node else argument
        )


def erase_unused(graph: Graph) -> None:
    """Erases only numbers, constants and items of tuples, which surely have no effects."""
    for node in reversed(graph.nodes):
        if is_call(node) and not node.users and value_of(node) is not None:
            is_number = is_scalar(node) and (
                operator_name(node) == "item" or not tensors_of(*node.all_input_nodes)
            )
            if is_number or is_constant(node) or is_item(node):
                graph.erase_node(node)


def is_barrier(node: Node) -> bool:
    """Whether it may change how later calls work, as `no_grad` and `autocast` do."""
    return is_call(node) and not tensors_of(node) and not is_scalar(node)


def expose_masks(graph: Graph, refusals: Container[Node]) -> None:
    """Writes each dropout as a product with its factors, which the gradient will need again."""
    for node in [n for n in graph.nodes if is_call(n) and n not in refusals and is_random(n)]:
        (source, *settings), value = node.args, value_of(node)
        in_place = is_in_place(node)
        with graph.inserting_before(node):
            # In 16 bits, the factor would be rounded on its way to the gradient.
            ones = graph.call_function(torch.ones_like, (source,), {"dtype": torch.float32})
            with_value(ones, torch.ones_like(value, dtype=torch.float32))
            mask = graph.create_node(node.op, node.target, (ones, *settings), node.kwargs, "mask")
            with_value(mask, torch.ones_like(value_of(ones)))
            mask.meta[MASK] = mask.meta[OUT_OF_PLACE] = True
            product = graph.call_function(operator.imul, (source, mask))
        if not in_place:
            product.meta[OUT_OF_PLACE] = True
        node.replace_all_uses_with(with_value(product, value))
        graph.erase_node(node)


def make_out_of_place(graph: Graph, refusals: dict[Node, str]) -> None:
    """Lets each supported in-place call give a new tensor.

    Where the old tensor can still be seen, PyTorch then copies the new one into it.
    """
    nodes = list(graph.nodes)
    position = {node: index for index, node in enumerate(nodes)}
    sharers: dict[torch.UntypedStorage, list[Node]] = {}
    # Other kinds of tensors can share memory without showing it.
    all_plain = all(map(is_plain, tensors_of(*nodes)))
    last_barrier = -1
    for index, node in enumerate(nodes):
        last_barrier = index if is_barrier(node) else last_barrier
        supported = is_call(node) and node not in refusals
        if supported and OUT_OF_PLACE not in node.meta and is_in_place(node):
            target, (memory,) = node.all_input_nodes[0], memory_of(node)
            later = {user for user in target.users if position[user] > index}
            unseen = all_plain and all(
                is_call(other)
                and (other is target or all(position[user] <= index for user in other.users))
                and (position[other] > last_barrier or not other.users)
                for other in sharers[memory]
            )
            node.meta[OUT_OF_PLACE] = True
            if unseen:
                target.replace_all_uses_with(node, later.__contains__)
            else:
                with graph.inserting_after(node):
                    copy = with_value(graph.call_method("copy_", (target, node)), value_of(node))
                node.replace_all_uses_with(copy, lambda user: user is not copy)  # noqa: B023
                position[copy], refusals[copy] = index, "it stores the result of an in-place call"
                sharers[memory].append(copy)
        for memory in memory_of(node):
            sharers.setdefault(memory, []).append(node)


def is_arithmetic(node: Node) -> bool:
    """Whether the call does more than view, move or count."""
    results = tensors_of(node)
    moves = operator_name(node) in {*_MAY_DO_NOTHING, "clone", "copy", "setitem", "tensor"}
    counts = bool(results) and all(t.ndim == 0 and t.dtype == torch.int64 for t in results)
    counts = counts and not any(t.ndim for t in tensors_of(*node.all_input_nodes))
    makes_room = operator_name(node).removeprefix("new_").startswith("empty")
    return bool(results or tensors_of(*node.all_input_nodes)) and not (
        moves or counts or makes_room or is_scalar(node) or is_item(node) or is_view(node)
    )
