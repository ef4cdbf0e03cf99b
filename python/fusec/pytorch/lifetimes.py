"""Which tensors a backward pass may read where they are, without a copy.

One may be overwritten between the passes, even unseen by autograd, as a teacher's weights are
through `.data`. That must fail, or change the gradient, only where it would in eager.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_map_only

from fusec.pytorch.effects import is_aten, is_constant, is_item, is_view
from fusec.pytorch.values import (
    example_number,
    hint,
    is_call,
    is_ever_written,
    is_scalar,
    is_tensor,
    memory_of,
    tensors_of,
    value_of,
)


class Lifetimes:
    def __init__(self, graph: Graph) -> None:
        inputs = [node for node in graph.nodes if not is_call(node) and node.op != "output"]
        unknown = [
            node
            for node in graph.nodes
            if not (is_aten(node) or is_item(node) or is_constant(node) or is_scalar(node))
        ]
        seen = [each for node in unknown for each in [node, *node.all_input_nodes]]
        # An optimiser's step comes after the backward pass, and autograd raises if it does not.
        weights = [x for x in inputs if any(t.is_leaf and t.requires_grad for t in tensors_of(x))]
        self._exposed = _memory(*seen) - _memory(*weights)
        written = _memory(*(n for n in graph.nodes if any(map(is_ever_written, tensors_of(n)))))
        self._last_writes = {
            memory: node
            for node in graph.nodes
            for memory in _memory(*may_write_to(node)) & written
        }

    def is_unchanged(self, value: Node, after: Node) -> bool:
        """Whether the rest of the graph leaves it as it is."""
        return all(self._last_writes.get(memory, after) <= after for memory in _memory(value))

    def lasting(self, values: Iterable[Node], calls: list[Node], flowing: set[Node]) -> set[Node]:
        """Those of `values` that may be kept, for the gradient of `calls`."""
        kept = {value for value in values if self.is_unchanged(value, calls[0])}
        doubtful = _memory(*kept) & self._exposed
        for node in calls:
            may_save = node in flowing and not (is_item(node) or is_view(node))
            if may_save and doubtful & _memory(node, *node.all_input_nodes):
                doubtful -= _saved_in_eager(node, flowing)
        return {value for value in kept if not doubtful & _memory(value)}


def _memory(*nodes: Node) -> set[torch.UntypedStorage]:
    """Once a write has become pure, the record of a view may not show its source's memory."""
    sources = [node.all_input_nodes[0] for node in nodes if is_view(node) and node.all_input_nodes]
    return memory_of(*nodes) | (_memory(*sources) if sources else set())


def may_write_to(node: Node) -> list[Node]:
    schema = getattr(node.target, "_schema", None)
    is_pure = is_item(node) or (is_aten(node) and not (schema and schema.is_mutable))
    return node.all_input_nodes if is_call(node) and not is_pure else []


def _saved_in_eager(node: Node, flowing: set[Node]) -> set[torch.UntypedStorage]:
    """It runs at the example's sizes, since eager's own code would fix or refuse open ones."""
    saved: set[torch.UntypedStorage] = set()

    def note(tensor: Tensor) -> Tensor:
        saved.add(tensor.untyped_storage())
        return tensor.detach()

    def example(argument: Node) -> Any:
        value = value_of(argument)
        if not is_tensor(argument):
            return tree_map_only((torch.SymInt, torch.SymFloat), example_number, value)
        shape, strides = ([*map(hint, sizes)] for sizes in (value.shape, value.stride()))
        tensor = torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)
        return tensor.requires_grad_(argument in flowing)

    with (
        tensors_of(node)[0].fake_mode,  # type: ignore[attr-defined]
        torch.enable_grad(),
        torch._C._DisableAutocast(),
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
    ):
        values = {argument: example(argument) for argument in node.all_input_nodes}
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
    tensors = {each: value for each, value in values.items() if isinstance(value, Tensor)}
    return _memory(*(each for each, value in tensors.items() if value.untyped_storage() in saved))
