"""Python's numbers that change between calls, such as a step, as parameters of specs."""

import torch
from torch.fx import Graph, Node

from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import is_aten, own_name
from fusec.pytorch.values import BY_VALUE, is_tensor, is_varying_number, symbols_of, value_of

_FILLS = {"fill", "full", "full_like", "masked_fill", "new_full", "scalar_tensor"}


def pass_integers_by_value(graph: Graph) -> None:
    """Marks those that only enter arithmetic. A spec has the others as open sizes."""
    sizes = symbols_of(filter(is_tensor, graph.nodes))
    for node in graph.nodes:
        if isinstance(value_of(node), torch.SymInt) and symbols_of([node]) - sizes:
            users = list(filter(is_aten, node.users))
            if users and all(_takes_as_value(user, node) for user in users):
                node.meta[BY_VALUE] = True


def check_fills(graph: Graph) -> None:
    """Eager refuses a number that the filled type cannot hold. A kernel would convert it."""
    for fill in graph.nodes:
        if not is_aten(fill) or own_name(fill) not in _FILLS - {"scalar_tensor"}:
            continue
        for number in filter(is_varying_number, fill.all_input_nodes):
            with graph.inserting_before(fill):
                checked = graph.call_function(_fitting, (number, value_of(fill).dtype))
            checked.meta = dict(number.meta)
            fill.replace_input_with(number, checked)


def _fitting(number: float, dtype: torch.dtype) -> float:
    # PyTorch fills a single element without its check.
    torch.full((2,), number, dtype=dtype, device="cpu")
    return number


def _takes_as_value(user: Node, number: Node) -> bool:
    if torch.Tag.pointwise not in getattr(user.target, "tags", ()) and own_name(user) not in _FILLS:
        return False
    given = arguments_of(user)
    return all(
        "int" not in str(parameter.type)
        for parameter in user.target._schema.arguments  # type: ignore[union-attr]
        if (value := given[parameter.name]) is number
        or (isinstance(value, list) and number in value)
    )
