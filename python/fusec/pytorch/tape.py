"""What a group's forward pass leaves for its backward pass.

The backward pass reads some values. Each is saved, or computed again from others that are. The
cheapest choice is a minimum cut between the group's parameters and those values, where every cost
is counted in the bytes that the GPU could move in the same time.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field

import networkx  # type: ignore[import-untyped]
from torch.fx import Node

from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import ATTENTION, CONVERSIONS, is_view, own_name
from fusec.pytorch.flow import flowing_nodes, operands, values_read
from fusec.pytorch.group import Group
from fusec.pytorch.lifetimes import Lifetimes
from fusec.pytorch.means import find_means
from fusec.pytorch.operators import product_kind
from fusec.pytorch.products import makes_pairs, terms_of
from fusec.pytorch.values import MEAN, bytes_of, hint, is_tensor, is_tuple, tensors_of, value_of

# An H100 moves about 3 MB in a microsecond.
_ALLOCATION = 1 << 20
_LAUNCH = 8 << 20
# The multiplications that a product of f32 does meanwhile. One of 16 bits does twice as many.
_TERMS_PER_BYTE = 20
# A product with more terms for every four bytes of its result is not repeated for a second pass.
_RECOMPUTED_TERMS = 100
# An operand whose elements are each used more often is not computed on its way to a product.
_STAGED_USES = {"matmul": 512, "conv": 2048}
# They read their operand again once its statistics are known.
_TWO_PASSES = {"cross_entropy_loss", "group_norm", "instance_norm", "log_softmax", "var_mean"}
_SCATTERS = {"index_add", "index_put", "scatter_add", "scatter_reduce"}
# On their results these have the same values and derivatives as on their operands.
_IDEMPOTENT = {"relu", "relu6", "hardtanh"}


@dataclass(frozen=True)
class Tape:
    group: Group
    """Its results end with those that are only there to be saved."""
    flowing: set[Node]
    saved: dict[Node, int]
    """Where each value is found, among the group's parameters followed by its results."""
    computed: set[Node]
    """The calls whose values the backward pass computes again."""
    states: dict[Node, list[Node]] = field(default_factory=dict)
    """For a product whose weights are a softmax, the saved values that are its state."""


def keep_parameters(group: Group) -> Tape:
    saved = {node: position for position, node in enumerate(group.parameters)}
    return Tape(group, flowing_nodes(group), saved, set(group.calls))


def choose_tape(group: Group, lifetimes: Lifetimes) -> Tape | None:
    """None if no result has a gradient."""
    flowing = flowing_nodes(group)
    if not flowing:
        return None
    tensors = [*group.parameters, *group.results]
    lasting = lifetimes.lasting(tensors, list(group.calls), flowing)
    lasting.update(filter(group.is_passed_by_value, group.parameters))
    # A constant or a size is in the spec's text.
    values = [*group.parameters, *group.calls]
    forms = {node: _saved_form(node, group, lasting) for node in values}
    read = [
        each
        for node, call in group.calls.items()
        if node in flowing
        for each in values_read(node, call, flowing)
    ]
    means = {mean.product: mean for mean in find_means(group, flowing)}
    unsaved = set[Node]().union(*(mean.steps for mean in means.values()))
    unrepeated = set[Node]().union(*(mean.sources for mean in means.values()))

    network = networkx.DiGraph()
    network.add_nodes_from(["forward", "backward"])
    for node, form in forms.items():
        is_stored = node in group.calls and _is_stored_anyway(node, group)
        if node in group.calls and node not in unrepeated:
            # A mean's result is in its state. Pairs would take too much memory.
            cost = 0 if node in means or makes_pairs(node, tensors) else _cost_to_compute(node)
            cost += is_stored * (2 * bytes_of(node) + _LAUNCH)
            network.add_edge("forward", (node, "made"), capacity=cost)
            sources = (each for each in operands(group.calls[node]) if each in forms)
            network.add_edges_from(((each, "at hand"), (node, "made")) for each in sources)
        else:
            network.add_edge("forward", (node, "made"))
        is_there = form in lasting or (is_stored and form is node)
        limit = (
            {} if is_tuple(node) or node in unsaved else {"capacity": _cost_to_save(form, is_there)}
        )
        network.add_edge((node, "made"), (node, "at hand"), **limit)
    # An edge without a capacity cannot be cut.
    network.add_edges_from(((node, "at hand"), "backward") for node in read if node in forms)
    _, (_, backward) = networkx.minimum_cut(network, "forward", "backward")

    computed = {node for node in group.calls if (node, "made") in backward}
    needed = _needed(read, computed, group)
    kept = {node: forms[node] for node in values if node in needed and node not in computed}
    states = {product: mean.state[1:] for product, mean in means.items()}
    kept |= {item: item for state in states.values() for item in state}
    extra = list(dict.fromkeys(form for form in kept.values() if form not in lasting))
    places = [*(node if node in lasting else None for node in tensors), *extra]
    saved = {node: places.index(form) for node, form in kept.items()}
    calls = [*group.calls, *(node for mean in means.values() for node in mean.state)]
    return Tape(Group(calls, group.results, extra), flowing, saved, computed & needed, states)


def _needed(read: Iterable[Node], computed: set[Node], group: Group) -> set[Node]:
    needed = set(read)
    for node in reversed(group.calls):
        if node in needed and node in computed:
            needed.update(operands(group.calls[node]))
    return needed


def _saved_form(node: Node, group: Group, lasting: set[Node]) -> Node:
    """Itself, or the result of the `relu` that alone uses it, which the next layer needs too."""
    users = [user for user in node.users if user in group.calls]
    is_hidden = len(users) == 1 and own_name(users[0]) in _IDEMPOTENT
    if is_hidden and node not in lasting and group.calls[users[0]].name in _IDEMPOTENT:
        return users[0]
    return node


def _is_stored_anyway(node: Node, group: Group) -> bool:
    """Whether it goes through memory in any pass that computes it."""
    if not is_tensor(node) or is_view(node) or bytes_of(node) < _ALLOCATION:
        return False
    elements = hint(value_of(node).numel())
    if product_kind(node):
        is_dear = terms_of(node) * 4 > _RECOMPUTED_TERMS * elements * value_of(node).itemsize
        is_read_twice = any(map(_reads_twice, _readers(node, group, CONVERSIONS)))
        return is_dear and (is_read_twice or _is_scattered(node, group))
    return any(
        (kind := product_kind(user)) and terms_of(user) > _STAGED_USES[kind] * elements
        for user in _readers(node, group)
        if own_name(user) != ATTENTION
    )


def _readers(node: Node, group: Group, skipped: Container[str] = ()) -> Iterator[Node]:
    """The calls that use it, past views and those with the names `skipped`."""
    for user in (user for user in node.users if user in group.calls):
        is_passed_on = is_view(user) or own_name(user) in skipped
        yield from _readers(user, group, skipped) if is_passed_on else [user]


def _is_scattered(node: Node, group: Group) -> bool:
    """Whether a scatter takes it, after elementwise steps. Its kernels hold no product."""
    found = {node}
    for user in group.calls:
        if not is_tensor(user) or found.isdisjoint(user.all_input_nodes):
            continue
        if own_name(user) in _SCATTERS:
            return True
        if not product_kind(user) and bytes_of(user) == bytes_of(node):
            found.add(user)
    return False


def _reads_twice(node: Node) -> bool:
    name = own_name(node)
    return name in _TWO_PASSES or (name == "batch_norm" and arguments_of(node)["training"])


def _cost_to_save(node: Node, is_there: bool) -> int:
    size = bytes_of(node)
    # A variance wins a tie with what follows from it: its derivative can use the saved mean.
    return size if is_there else 2 * size + _ALLOCATION - (MEAN in node.meta)


def _cost_to_compute(node: Node) -> int:
    """Elementwise work costs nothing: it joins the kernel that needs it."""
    if product_kind(node):
        operand_bytes = tensors_of(node)[0].dtype.itemsize
        return _LAUNCH + terms_of(node) * operand_bytes // (4 * _TERMS_PER_BYTE)
    read = bytes_of(*filter(is_tensor, node.all_input_nodes))
    return read if not is_view(node) and read > 16 * bytes_of(node) else 0
