"""Results that later kernels of their own spec must read from memory.

Left alone, the compiler stores such a value in the shape that those kernels read, and then copies
it to the result. With `store` in the result's own order, they read the result itself.
"""

from collections.abc import Iterator

from torch.fx import Node

from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import CONVERSIONS, is_view, own_name
from fusec.pytorch.group import Group
from fusec.pytorch.operators import product_kind
from fusec.pytorch.values import is_channels_last, is_tensor, value_of

# They read their operand again once its statistics are known.
_TWO_PASSES = {"cross_entropy_loss", "group_norm", "instance_norm", "log_softmax", "var_mean"}


def results_read_back(group: Group) -> set[Node]:
    def readers(node: Node) -> Iterator[Node]:
        for user in (user for user in node.users if user in group.calls):
            is_passed_on = is_view(user) or own_name(user) in CONVERSIONS
            yield from readers(user) if is_passed_on else [user]

    def is_read_back(node: Node) -> bool:
        source = node
        while source in group.calls and is_view(source):
            source = source.all_input_nodes[0]
        if source in group.calls and product_kind(source) and any(map(_reads_twice, readers(node))):
            return True
        return is_channels_last(value_of(node)) and any(map(product_kind, readers(node)))

    return {n for n in group.results if n in group.calls and is_tensor(n) and is_read_back(n)}


def _reads_twice(node: Node) -> bool:
    name = own_name(node)
    return name in _TWO_PASSES or (name == "batch_norm" and arguments_of(node)["training"])
