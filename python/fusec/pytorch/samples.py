"""Groups that treat each sample of a batch on its own."""

from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import CONVERSIONS, is_aten, is_item, own_name
from fusec.pytorch.group import Group
from fusec.pytorch.operators import product_kind
from fusec.pytorch.values import is_tensor, tensors_of, value_of

_ALONG_AXES = "amax amin log_softmax logsumexp max mean min softmax sum unflatten var_mean"
# Elementwise, though PyTorch does not say so.
_UNTAGGED = {"hardswish", "leaky_relu"}


def find_samples(group: Group, parameters: set[Node]) -> set[Node] | None:
    """`parameters` and all that depends on them, if no call mixes or moves their first axis."""
    found = set(parameters)
    for node, call in group.calls.items():
        if found.isdisjoint(node.all_input_nodes):
            continue
        if call.updates or not _keeps_apart(node, found):
            return None
        found.add(node)
    return found if found.issuperset(group.results) else None


def _keeps_apart(node: Node, samples: set[Node]) -> bool:
    if is_item(node):
        return True
    if not is_aten(node):
        return False
    # A tensor counts each time that it is passed, as in `linear(x, x)`.
    given = (each for each in tree_leaves((node.args, node.kwargs)) if isinstance(each, Node))
    name, inputs = own_name(node), list(filter(is_tensor, given))
    rank = tensors_of(node)[0].ndim
    if name in _UNTAGGED or torch.Tag.pointwise in getattr(node.target, "tags", ()):
        return all(_lines_up(value_of(each), rank) == (each in samples) for each in inputs)
    if inputs[0] not in samples or not samples.isdisjoint(inputs[1:]):
        return False
    if product_kind(node) == "conv":
        return bool(rank == value_of(inputs[1]).ndim)
    if name == "linear":
        return rank > 1 and all(value_of(bias).ndim <= 1 for bias in inputs[2:])
    if name in CONVERSIONS:
        return True
    if "_pool" in name:
        return rank > int(name.split("_pool")[1][0]) + 1
    if name == "flatten":
        return _spares_first(node, "start_dim")
    return name in _ALONG_AXES.split() and _spares_first(node, "dim")


def _lines_up(tensor: Any, rank: int) -> bool:
    """Whether its first axis is that of a result of this rank, and does not broadcast."""
    return bool(tensor.ndim == rank and tensor.shape[0] != 1)


def _spares_first(node: Node, argument: str) -> bool:
    given = arguments_of(node).get(argument)
    axes = [given] if isinstance(given, int) else given or [0]
    return all(axis % value_of(node.all_input_nodes[0]).ndim != 0 for axis in axes)
