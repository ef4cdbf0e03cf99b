"""Products whose weights are a softmax, and the state that shortens their backward pass.

The forward pass gives the language's `softmax_state`, and the backward pass takes it. That holds
only if both compute the very same scores. So nothing between those and the product is saved, and
what comes before them is computed again only element by element.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import torch
from torch.fx import Node

from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import (
    ATEN,
    ATTENTION,
    CONVERSIONS,
    is_item,
    is_view,
    own_name,
    softmax_state,
)
from fusec.pytorch.flow import factors_of
from fusec.pytorch.group import Group
from fusec.pytorch.operators import product_kind
from fusec.pytorch.values import Size, hint, is_real, is_tensor, value_of, with_value

# Keeping the state takes as long as a loop over about 700 weights, and a mask may halve those.
_FEWEST_WEIGHTS = 2048
# The scores of fewer may come from FMAs in one pass and tensor cores in the other, with other bits.
_FEWEST_QUERIES = 64
# A wider result is no single loop, and so its weights are stored in any case.
_WIDEST = 256
NARROW_HEAD = 64
_PRODUCTS = {"bmm", "einsum", "matmul", "mm"}
_KEEP_WEIGHTS = {*CONVERSIONS, "clone", "contiguous", "dropout", "reshape", "_unsafe_view"}
_PICKS = "cat embedding index masked_fill pad repeat repeat_interleave tril triu where"
_MOVES = {*_KEEP_WEIGHTS, *_PICKS.split(), "full_like", "ones_like", "zeros_like"}


@dataclass(frozen=True)
class Mean:
    product: Node
    state: list[Node]
    """The call of `softmax_state`, and its three results."""
    steps: set[Node]
    """The scores and weights."""
    sources: set[Node]
    """The calls before those that would round differently a second time."""


def find_means(group: Group, flowing: set[Node]) -> list[Mean]:
    """Adds their states to the graph."""
    found: list[Mean] = []
    for node in group.calls:
        if node not in flowing or not product_kind(node) or value_of(node).dtype != torch.bfloat16:
            continue
        if own_name(node) == ATTENTION:
            found += filter(None, [_attention(node, group)])
        elif own_name(node) in _PRODUCTS:
            means = (_mean(node, factor, group, flowing) for factor in factors_of(node))
            found += islice(filter(None, means), 1)
    return found


def _attention(node: Node, group: Group) -> Mean | None:
    """With narrow heads the state is not worth its memory, which PyTorch's kernels do without."""
    given = arguments_of(node)
    query, key = value_of(given["query"]), value_of(given["key"])
    *rows, width = value_of(node).shape
    is_broadcast = str([*query.shape[:-1]]) != str(rows)
    is_small = hint(key.shape[-2]) < _FEWEST_WEIGHTS or hint(rows[-1]) < _FEWEST_QUERIES
    if is_small or hint(width) <= NARROW_HEAD or is_broadcast:
        return None
    return Mean(node, _state(node, [*rows, 1]), set(), _sources(node.all_input_nodes, group))


def _mean(product: Node, weights: Node, group: Group, flowing: set[Node]) -> Mean | None:
    steps, count = {weights}, _count(weights)
    while weights in group.calls and (is_view(weights) or own_name(weights) in _KEEP_WEIGHTS):
        steps.add(weights := weights.all_input_nodes[0])
    if weights not in group.calls or own_name(weights) != "softmax" or weights not in flowing:
        return None
    shape: list[Size] = list(value_of(weights).shape)
    axis = arguments_of(weights)["dim"]
    length = hint(shape[axis]) if shape else 1
    if length < _FEWEST_WEIGHTS or _count(product) * length > count * _WIDEST:
        return None
    scores = _from_products(weights.all_input_nodes[0], group)
    steps |= scores
    is_private = all(user in steps or user is product for node in steps for user in node.users)
    if not scores or not is_private or any(_count(node) != count for node in steps):
        return None
    shape[axis] = 1
    inputs = {each for node in [*scores, product] for each in node.all_input_nodes} - steps
    return Mean(product, _state(product, shape), steps, _sources(inputs, group))


def _sources(inputs: Iterable[Node], group: Group) -> set[Node]:
    """The nearest calls before `inputs` that sum or otherwise join the elements of real tensors."""
    above, found = set(inputs), set()
    for node in reversed(group.calls):
        if node not in above:
            continue
        is_exact = is_view(node) or own_name(node) in _MOVES
        is_exact |= torch.Tag.pointwise in getattr(node.target, "tags", ())
        if is_exact or not (is_item(node) or any(map(is_real, node.all_input_nodes))):
            above.update(node.all_input_nodes)
        else:
            found.add(node)
    return found


def _from_products(last: Node, group: Group) -> set[Node]:
    """The values of its size that it is made from, as far as shallow products lead to them."""
    count, above, steps = _count(last), {last}, set[Node]()
    for node in reversed(group.calls):
        if node in above and not product_kind(node):
            above.update(each for each in node.all_input_nodes if _count(each) == count)
    for node in (node for node in group.calls if node in above):
        if product_kind(node):
            is_shallow = all(4 * _count(factor) <= count for factor in factors_of(node)[:2])
            if own_name(node) not in {*_PRODUCTS, "baddbmm"} or not is_shallow:
                return set()
            steps.add(node)
        elif not steps.isdisjoint(node.all_input_nodes):
            steps.add(node)
    return steps


def _count(node: Node) -> int:
    return hint(value_of(node).numel()) if is_tensor(node) else 0


def _state(product: Node, rows: list[Size]) -> list[Node]:
    result, graph = value_of(product), product.graph
    with result.fake_mode, torch.no_grad():
        shapes = result.shape, rows, rows
        tensors = [result.new_empty(shape, dtype=torch.float32) for shape in shapes]
    with graph.inserting_before(product.next):
        state = with_value(graph.call_function(softmax_state, (product,)), tensors)
        state.meta[ATEN] = True
        items = [graph.call_function(operator.getitem, (state, place)) for place in range(3)]
    return [state, *map(with_value, items, tensors)]
