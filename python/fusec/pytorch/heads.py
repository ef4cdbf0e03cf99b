"""Cuts a run of calls where the caller could tell one autograd node from eager's many.

The caller may put a hook on a value that leaves the graph, or start a backward pass from it. That
pass runs, and frees, just the calls that lead to the value. So calls share a spec only if they lead
to the same such values.
"""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from torch.fx import Graph, Node

from fusec.pytorch.effects import is_aten, is_item, own_name, writes_first_argument
from fusec.pytorch.flow import carries_gradient
from fusec.pytorch.operators import translate
from fusec.pytorch.values import is_call

Heads: TypeAlias = frozenset[Node]

_WATCHES_GRADIENTS = re.compile(r"hook|backward|(^|_)grad$")


def find_heads(graph: Graph) -> dict[Node, Heads]:
    """For each call with a gradient, the values in the caller's reach that it leads to."""
    heads: dict[Node, Heads] = {}
    for node in reversed(graph.nodes):
        if not is_call(node) or not carries_gradient(node):
            continue
        later = (heads.get(user, ()) for user in node.users)
        heads[node] = frozenset([node] if any(map(watches, node.users)) else []).union(*later)
    # The items of a tuple stay with it.
    return {n: heads.get(n.all_input_nodes[0], h) if is_item(n) else h for n, h in heads.items()}


def watches(user: Node) -> bool:
    """Whether it may do so. Past a write in place, the graph does not show where a value leads."""
    if is_aten(user):
        return writes_first_argument(user.target)
    return user.op == "output" or bool(_WATCHES_GRADIENTS.search(own_name(user)))


def split_by_heads(nodes: Sequence[Node], heads: Mapping[Node, Heads]) -> list[list[Node]]:
    """A call without a gradient goes with its first user, or else with its last operand."""
    wishes: dict[Node, Heads | None] = {}
    for node in reversed(nodes):
        users = sorted(user for user in node.users if wishes.get(user))
        wishes[node] = heads.get(node) or (wishes[users[0]] if users else None)
    updated = {statistic for node in nodes for statistic in translate(node).updates}
    parts: list[list[Node]] = []
    owners: list[Heads | None] = []
    places: dict[Node, int] = {}
    for node in nodes:
        place = max((places.get(each, 0) for each in node.all_input_nodes), default=0)
        wish, statistics = wishes[node], updated.intersection(node.all_input_nodes)
        # A gradient may need a statistic as it was read, so no spec reads one that it updates.
        if not statistics.isdisjoint(places) and any(wishes.values()):
            place = len(parts)
        while wish and not is_item(node) and owners[place:] and owners[place] not in (None, wish):
            place += 1
        if place == len(parts):
            parts.append([])
            owners.append(None)
        parts[place].append(node)
        owners[place] = owners[place] or wish
        places |= dict.fromkeys([node, *statistics], place)
    return parts
