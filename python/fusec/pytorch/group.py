"""The part of a graph that becomes one spec."""

from collections.abc import Sequence

import torch
from torch.fx import Node

from fusec.pytorch.assignments import assignment_call, is_assignment
from fusec.pytorch.effects import is_constant
from fusec.pytorch.operators import product_kind, translate
from fusec.pytorch.values import (
    BLANK,
    is_tensor,
    is_varying_number,
    state_name,
    tensors_of,
    value_of,
)


def switch_of(node: Node) -> str | None:
    """The TF32 switch that a product follows. One of 16 bits follows none."""
    kind = product_kind(node)
    return kind if kind and value_of(node).dtype == torch.float32 else None


class Group:
    def __init__(
        self, nodes: Sequence[Node], results: Sequence[Node], dense: Sequence[Node] = ()
    ) -> None:
        """Keeps those of `nodes` that lead to a result, or that update a parameter.

        `results` have PyTorch's strides. `dense` are further ones, which need not.
        """
        self.results, self.strided_count = [*results, *dense], len(results)
        calls = {n: assignment_call(n) if is_assignment(n) else translate(n) for n in nodes}
        needed = {*self.results, *(node for node, call in calls.items() if call.updates)}
        for node in reversed(nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        self.calls = {node: call for node, call in calls.items() if node in needed}
        self.updated = {node for call in self.calls.values() for node in call.updates}

        used = [argument for node in self.calls for argument in node.all_input_nodes] + self.results
        self.inputs = [node for node in dict.fromkeys(used) if node not in self.calls]
        self.blanks = [node for node in self.inputs if BLANK in node.meta]
        # Sizes and constants are written into the spec instead.
        self.parameters = [
            node
            for node in self.inputs
            if (is_tensor(node) and not is_constant(node)) or is_varying_number(node)
            if BLANK not in node.meta
        ]
        # The JIT looks for the batch in the first tensor, so weights go last.
        self.parameters.sort(key=lambda node: bool(state_name(node)))
        self.device = next((t.device for t in tensors_of(*self.calls)), torch.device("cpu"))
        kinds = (kind(node) for kind in (switch_of, product_kind) for node in self.calls)
        self.product_kind = next(filter(None, kinds), None)

    def is_passed_by_value(self, parameter: Node) -> bool:
        """A number is, and so is a CPU tensor of one element among tensors on a GPU."""
        return not is_tensor(parameter) or value_of(parameter).device != self.device
