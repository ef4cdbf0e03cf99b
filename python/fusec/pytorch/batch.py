"""The batch of a group whose graph has it as a plain number.

Dynamo records sizes as numbers until they change. A spec names the batch from the start, so that
it gets the code that the same spec would get if written by hand, and the next size can share it.
Such a spec runs only where the name has the number's value, so a wrong guess changes no result.
"""

from dataclasses import dataclass, replace

from torch.fx import Node

from fusec.pytorch.calls import Call
from fusec.pytorch.group import Group
from fusec.pytorch.values import Size, hint, is_tensor, state_name, tensors_of, value_of

_TAKES_SHAPE = {"view", "reshape", "expand", "broadcast_to"}


@dataclass(eq=False)
class Batch:
    """In a call's arguments, it stands for its size."""

    parameters: set[Node]
    """Those that have it as their first axis."""
    calls: dict[Node, Call]
    """The group's, with the batch in place of its number."""


def leading_size(group: Group) -> Size:
    """The first axis of the first tensor, which the JIT takes for the batch."""
    return next((tensor.shape[0] for tensor in tensors_of(*group.parameters) if tensor.ndim), 1)


def find_batch(group: Group) -> Batch | None:
    size = leading_size(group)
    # An axis of size 1 costs nothing once it is known, and may broadcast.
    if not isinstance(size, int) or size < 2:
        return None
    weights = {
        argument
        for call in group.calls.values()
        if call.name == "linear" or call.name.startswith("conv")
        for argument in list(call.nodes())[1:]
    }
    parameters = {
        node
        for node in group.parameters
        if _sizes(node)[:1] == [size] and node not in weights and not state_name(node)
        if isinstance(value_of(node).shape[0], int)
    }
    batch, derived = Batch(parameters, dict(group.calls)), set(parameters)
    for node, call in group.calls.items():
        if derived.isdisjoint(node.all_input_nodes):
            continue
        derived.add(node)
        sizes = _sizes(node.all_input_nodes[0])
        if call.name not in _TAKES_SHAPE:
            continue
        source, shape = call.arguments
        first, *rest = shape or [None]
        # A later -1 would take up what an earlier one has made of the batch.
        if size not in sizes and not any(isinstance(each, int) and each == -1 for each in rest):
            continue
        if isinstance(first, int) and first == size and sizes[:1] == [size]:
            batch.calls[node] = replace(call, arguments=[source, [batch, *rest]])
        elif not isinstance(first, int) or first != -1:
            # The batch is hidden in some other number.
            return None
    return batch if parameters else None


def _sizes(node: Node) -> list[int]:
    return [hint(size) for size in value_of(node).shape] if is_tensor(node) else []
