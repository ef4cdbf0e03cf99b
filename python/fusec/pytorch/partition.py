"""Which nodes form groups, and the order in which groups and PyTorch's calls run."""

from collections.abc import Container, Iterator, Mapping, Sequence

import torch
from torch.fx import Graph, Node

from fusec.pytorch.effects import (
    CONVERSIONS,
    broadcast_operand,
    is_aten,
    is_barrier,
    is_constant,
    is_counter,
    is_dropout,
    is_item,
    is_view,
    may_draw,
    own_name,
)
from fusec.pytorch.group import Group, switch_of
from fusec.pytorch.heads import Heads, split_by_heads, watches
from fusec.pytorch.operators import product_kind
from fusec.pytorch.statistics import expose_statistics
from fusec.pytorch.values import (
    bytes_of,
    is_call,
    is_tuple,
    memory_of,
    needs_gradient,
    tensors_of,
    value_of,
)

# Fusion seldom reaches across several products, and short specs compile side by side.
_MOST_PRODUCTS = 8
_MOST_CALLS = 200
# A backward pass holds all that its spec has saved until it ends, so those specs are shorter.
_SHORTER_WITH_GRADIENTS = 2


def repeat_broadcasts(graph: Graph) -> None:
    """Gives each user its own, since PyTorch would sum the gradient of one that leaves a spec."""
    for node in list(graph.nodes):
        is_summed = is_view(node) and needs_gradient(node) and broadcast_operand(node)
        if is_summed and all(is_aten(user) and not watches(user) for user in node.users):
            for user in sorted(node.users)[1:]:
                with graph.inserting_after(node):
                    user.replace_input_with(node, graph.node_copy(node))


def partition(
    graph: Graph, refusals: Container[Node], heads: Mapping[Node, Heads]
) -> list[Node | Group]:
    steps: list[Node | Group] = []
    for step in _runs(graph, refusals):
        if isinstance(step, Node):
            steps.append(step)
        else:
            for piece in _pieces(_with_late_views(step)):
                for part in split_by_heads(piece, heads):
                    steps += _close(part)
    return steps


def _runs(graph: Graph, refusals: Container[Node]) -> Iterator[Node | list[Node]]:
    """Gathers supported calls. A call of PyTorch's goes ahead of them if neither can tell."""
    shared = _maybe_shared(graph)
    run: dict[Node, None] = {}
    touched: set[torch.UntypedStorage] = set()
    for node in graph.nodes:
        arguments = node.all_input_nodes
        memory = memory_of(node, *arguments)
        if is_call(node) and node not in refusals:
            if run and tensors_of(node)[0].device != tensors_of(next(iter(run)))[0].device:
                yield list(run)
                run, touched = {}, set()
            run[node] = None
            touched |= memory | (shared if memory & shared else set())
            continue
        reads_number = isinstance(value_of(node), torch.SymFloat) and node.target == "item"
        interferes = is_call(node) and memory & touched and not (reads_number and _is_number(node))
        depends = any(argument in run for argument in arguments)
        draws_early = may_draw(node) and any(map(is_dropout, run))
        if run and (
            node.op == "output" or is_barrier(node) or interferes or depends or draws_early
        ):
            yield list(run)
            run, touched = {}, set()
        yield node


def _maybe_shared(graph: Graph) -> set[torch.UntypedStorage]:
    """Memory that may overlap without showing it: the caller's, and what unknown calls saw."""
    unknown = [
        node
        for node in graph.nodes
        if tensors_of(node) and not (is_aten(node) or is_item(node) or is_constant(node))
    ]
    seen = {each for node in unknown for each in [node, *node.all_input_nodes]}
    return memory_of(*(node for node in seen if not all(map(is_counter, tensors_of(node)))))


def _is_number(item: Node) -> bool:
    """Dynamo passes a Python float that varies as a float64 tensor, which no spec can change."""
    return bool(value_of(item.all_input_nodes[0]).dtype == torch.float64)


def _with_late_views(run: Sequence[Node]) -> list[Node]:
    """Each view goes just before its first user, so that no cut need part them."""
    inside, order = set(run), dict[Node, None]()
    waiting = {n for n in run if _is_single_view(n) and not inside.isdisjoint(n.users)}

    def place(node: Node) -> None:
        for source in node.all_input_nodes:
            if source in waiting and source not in order:
                place(source)
        order[node] = None

    for node in run:
        if node not in waiting:
            place(node)
    return list(order)


def _is_single_view(node: Node) -> bool:
    return is_view(node) and not (is_item(node) or is_tuple(node))


def _pieces(run: Sequence[Node]) -> Iterator[Sequence[Node]]:
    """Cuts a run that is too long, or whose products follow different TF32 switches.

    Each dropout gets a spec, and so a seed, of its own. Its mask then does not depend on the cuts,
    which may differ when checkpointing runs the same code again with gradients.
    """
    divisor = _SHORTER_WITH_GRADIENTS if any(map(_is_differentiated, run)) else 1
    most_products, most_calls = _MOST_PRODUCTS // divisor, _MOST_CALLS // divisor
    while run:
        products = [index for index, node in enumerate(run) if product_kind(node)]
        switch = next(filter(None, map(switch_of, run)), None)
        excess = (
            index
            for count, index in enumerate(products)
            if count == most_products or switch_of(run[index]) not in (None, switch)
        )
        end = next(excess, len(run))
        first = max((index + 1 for index in products[:2] if index < end), default=1)
        dropouts = [index for index, node in enumerate(run[:end]) if is_dropout(node)]
        if len(dropouts) > 1:
            first, end = dropouts[0] + 1, dropouts[1]
        if end > most_calls:
            first, end = most_calls // 2, most_calls
        if end < len(run):
            # The items of a tuple follow it directly, and stay with it.
            while end < len(run) and is_item(run[end]):
                end += 1
            cuts = [cut for cut in range(end, first - 1, -1) if cut == end or not is_item(run[cut])]
            end = min(cuts, key=lambda cut: _cost_of_cut(run, cut))
        yield run[:end]
        run = run[end:]


def _is_differentiated(node: Node) -> bool:
    """Under `no_grad` a weight's view still claims a gradient."""
    return needs_gradient(node) and not is_view(node)


def _exits(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The values that later steps need: those to compute, and views for PyTorch to take of them.

    So a view shares memory with its source, and has its strides, just as it would in PyTorch.
    """
    inside = set(nodes)
    wanted = {node for node in nodes if not inside.issuperset(node.users)}
    for node in reversed(nodes):
        if node in wanted and is_view(node):
            wanted.update(node.all_input_nodes)
    leaving = [node for node in nodes if node in wanted]
    return [n for n in leaving if not is_view(n)], [n for n in leaving if is_view(n)]


def _cost_of_cut(run: Sequence[Node], cut: int) -> tuple[int, int]:
    """The bytes that cross it, and then the views that PyTorch must take."""
    results, views = _exits(run[:cut])
    return bytes_of(*(node for node in results if not is_tuple(node))), len(views)


def _with_shared_casts(nodes: Sequence[Node]) -> list[Node]:
    """Autocast converts a tensor again for each product, and each copy would be saved."""
    inside, first = set(nodes), dict[object, Node]()
    for node in nodes:
        if own_name(node) in CONVERSIONS and inside.issuperset(node.users) and not is_view(node):
            key = node.args[0], value_of(node).dtype, value_of(node).stride(), needs_gradient(node)
            if (earlier := first.setdefault(str(key), node)) is not node:
                node.replace_all_uses_with(earlier)
                node.graph.erase_node(node)
                inside.remove(node)
    return [node for node in nodes if node in inside]


def _close(nodes: Sequence[Node]) -> list[Node | Group]:
    nodes = expose_statistics(_with_shared_casts(nodes))
    results, views = _exits(nodes)
    group = Group(nodes, results)
    return [group, *views] if group.calls else [*views]
