"""Values that later kernels of their own spec must read from memory."""

from collections.abc import Iterator

from torch.fx import Node

from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import CONVERSIONS, is_view, own_name
from fusec.pytorch.group import Group
from fusec.pytorch.operators import product_kind
from fusec.pytorch.values import is_channels_last, is_tensor, value_of

# They read their operand again once its statistics are known.
_TWO_PASSES = {"cross_entropy_loss", "group_norm", "instance_norm", "log_softmax", "var_mean"}


def readers(node: Node, group: Group) -> Iterator[Node]:
    """The calls that use it, past views and casts."""
    for user in (user for user in node.users if user in group.calls):
        is_passed_on = is_view(user) or own_name(user) in CONVERSIONS
        yield from readers(user, group) if is_passed_on else [user]


def is_product_read_twice(node: Node, group: Group) -> bool:
    source = node
    while source in group.calls and is_view(source):
        source = source.all_input_nodes[0]
    is_product = source in group.calls and product_kind(source) is not None
    return is_product and any(map(_reads_twice, readers(node, group)))


def results_read_back(group: Group) -> set[Node]:
    """Those that get a `store` in their own order, so that later kernels read the result itself.

    The compiler would store them in the shape that those kernels read, and then copy them.
    """

    def is_read_back(node: Node) -> bool:
        is_image = is_channels_last(value_of(node))
        return is_product_read_twice(node, group) or (
            is_image and any(map(product_kind, readers(node, group)))
        )

    return {n for n in group.results if n in group.calls and is_tensor(n) and is_read_back(n)}


def _reads_twice(node: Node) -> bool:
    name = own_name(node)
    return name in _TWO_PASSES or (name == "batch_norm" and arguments_of(node)["training"])
