"""A group's backward pass, as another group.

It repeats the calls of the forward pass and ends with `grad`. The compiler drops every value that
no derivative reads, so a call may stand on operands that were not saved: those are blanks, which
have only a shape. A saved value is a parameter, where `grad` stops. Its gradient then goes on
through the call that made it, in a further `grad`.
"""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from fusec.pytorch.effects import ATEN, gradient, is_constant, with_softmax_state
from fusec.pytorch.flow import sources
from fusec.pytorch.group import Group
from fusec.pytorch.tape import Tape
from fusec.pytorch.values import (
    BLANK,
    MEAN,
    NEEDS_GRADIENT,
    ROLE,
    VARIABLE,
    is_call,
    is_tensor,
    value_of,
    with_value,
)

aten = torch.ops.aten


@dataclass(frozen=True)
class Backward:
    group: Group
    sources: list[int]
    """Where each parameter is found, among the saved values followed by the outputs' gradients."""
    targets: dict[Node, int]
    """For each of the forward pass's parameters, the result that is its gradient."""
    origins: dict[Node, Node]
    """For each input, the forward pass's value that it is, or is the gradient of."""


@dataclass(frozen=True)
class _End:
    """A value with its gradient, and the parameters and saved values that it depends on."""

    value: Node
    gradient: Node
    leaves: set[Node]


def derive(tape: Tape, outputs: Sequence[Node | None], wanted: Sequence[Node]) -> Backward:
    """`outputs` has None for each that has no gradient."""
    builder = _Builder(tape)
    twins = _twins(tape.group, [node for node in wanted if node not in outputs])
    leaves = _leaves(tape, [node for node in wanted if node not in twins])

    def seen_from(node: Node) -> set[Node]:
        return {node} & leaves.keys() if _is_leaf(node, tape) else leaves.get(node, set())

    ends = [
        _End(builder.value(node), builder.incoming(node, position), seen_from(node))
        for position, node in enumerate(outputs)
        if node and seen_from(node)
    ]
    pending = [node for node in leaves if _is_leaf(node, tape)]
    found: dict[Node, Node] = {}
    while pending:
        # A gradient is whole once those of all the saved values after it are known.
        waiting = set[Node]().union(*(leaves[node] for node in pending))
        ready = [n for n in pending if n not in waiting and any(n in end.leaves for end in ends)]
        used = [end for end in ends if not end.leaves.isdisjoint(ready)]
        for node, result in zip(ready, builder.gradients(used, ready), strict=True):
            if node in tape.group.calls:
                ends.append(_End(builder.calls[node], result, leaves[node]))
            else:
                found[node] = result
        pending = [node for node in pending if node in waiting]

    calls = list(filter(is_call, builder.graph.nodes))
    group = Group([node for node in calls if not is_constant(node)], [], list(found.values()))
    targets = {node: position for position, node in enumerate(found)}
    targets |= {node: targets[twin] for node, twin in twins.items() if twin in targets}
    return Backward(
        group, [builder.sources[node] for node in group.parameters], targets, builder.origins
    )


def _twins(group: Group, parameters: Sequence[Node]) -> dict[Node, Node]:
    """Two that are only added to each other get one tensor as their gradient, as in eager."""
    uses = Counter(each for node, call in group.calls.items() for each in sources(node, call))
    alone = {node for node in parameters if uses[node] == 1}

    def form(node: Node) -> str:
        return str((value_of(node).shape, value_of(node).stride(), value_of(node).dtype))

    pairs = (c.arguments for c in group.calls.values() if c.name == "add" and not c.keywords)
    return {
        second: first
        for first, second in pairs
        if is_tensor(first) and is_tensor(second) and first is not second
        if {first, second} <= alone and form(first) == form(second)
    }


def _is_leaf(node: Node, tape: Tape) -> bool:
    return node in tape.saved or node not in tape.group.calls


def _leaves(tape: Tape, wanted: Sequence[Node]) -> dict[Node, set[Node]]:
    """For each value that depends on a wanted one, the nearest leaves before it on the way."""
    leaves: dict[Node, set[Node]] = {node: set() for node in wanted if node in tape.flowing}
    for node, call in tape.group.calls.items():
        given = [each for each in sources(node, call) if each in leaves]
        if given and node in tape.flowing:
            parts = ({each} if _is_leaf(each, tape) else leaves[each] for each in given)
            leaves[node] = set[Node]().union(*parts)
    return leaves


class _Builder:
    def __init__(self, tape: Tape) -> None:
        self.tape, self.graph = tape, Graph()
        self.sources: dict[Node, int] = {}
        self.origins: dict[Node, Node] = {}
        self.values: dict[Node, Node] = {}
        self.calls: dict[Node, Node] = {}
        tensors = [*tape.group.parameters, *tape.group.results]
        for position, (node, place) in enumerate(tape.saved.items()):
            made = self.values[node] = self._input(tensors[place])
            made.meta[NEEDS_GRADIENT] = node in tape.flowing
            if node in tape.group.calls:
                made.meta[ROLE] = "saved"
            self.sources[made] = position
        for node, call in tape.group.calls.items():
            if node in tape.flowing and {node, node.meta.get(MEAN)} <= tape.saved.keys():
                self.calls[node] = self._variance(node)
            elif node in tape.flowing or node in tape.computed:
                self.calls[node] = self._with_state(node, self._copy(node, call.updates))
                self.values.setdefault(node, self.calls[node])

    def value(self, node: Node) -> Node:
        if node not in self.values:
            made = self.graph.node_copy(node) if is_constant(node) else self._input(node)
            if is_tensor(node) and not is_constant(node):
                made.meta |= {BLANK: True, NEEDS_GRADIENT: False}
            self.values[node] = made
        return self.values[node]

    def incoming(self, output: Node, position: int) -> Node:
        made = with_value(self.graph.placeholder("gradient"), value_of(output))
        made.meta |= {ROLE: "dy", NEEDS_GRADIENT: True}
        self.sources[made], self.origins[made] = len(self.tape.saved) + position, output
        return made

    def gradients(self, ends: Sequence[_End], leaves: Sequence[Node]) -> list[Node]:
        if not leaves:
            return []
        values, given = [end.value for end in ends], [end.gradient for end in ends]
        node = self.graph.call_function(gradient, (values, list(map(self.value, leaves)), given))
        with_value(node, list(map(value_of, leaves))).meta |= {ATEN: True, VARIABLE: "gradients"}
        items = [self.graph.call_function(operator.getitem, (node, i)) for i in range(len(leaves))]
        for item, leaf in zip(items, leaves, strict=True):
            with_value(item, value_of(leaf)).meta[NEEDS_GRADIENT] = True
        return items

    def _input(self, node: Node) -> Node:
        made = self.graph.placeholder(str(node.target) if node.op == "placeholder" else "x")
        made.meta = {key: value for key, value in node.meta.items() if key != ATEN}
        self.origins[made] = node
        return made

    def _variance(self, node: Node) -> Node:
        """About the saved mean, so that its derivative needs no other.

        The deviations sum to zero, so that mean takes no gradient from here.
        """
        source, axes = node.all_input_nodes[0].args[:2]
        assert isinstance(source, Node)

        def call(target: Any, like: Node, *arguments: Any) -> Node:
            made = with_value(self.graph.call_function(target, arguments), value_of(like))
            made.meta |= {ATEN: True, NEEDS_GRADIENT: True}
            return made

        gap = call(aten.sub.Tensor, source, self.value(source), self.value(node.meta[MEAN]))
        return call(aten.mean.dim, node, call(aten.square.default, source, gap), axes, True)

    def _with_state(self, node: Node, copy: Node) -> Node:
        if not (state := self.tape.states.get(node)):
            return copy
        made = self.graph.call_function(with_softmax_state, (copy, *map(self.value, state)))
        made.meta = dict(copy.meta)
        return made

    def _copy(self, node: Node, statistics: Sequence[Node]) -> Node:
        """The running statistics have had their update."""
        return self.graph.node_copy(
            node, lambda each: None if each in statistics else self.value(each)
        )
