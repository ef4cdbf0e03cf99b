"""The size of a product's work."""

import math
from collections.abc import Iterable

import torch
from torch.fx import Node

from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import ATTENTION, own_name
from fusec.pytorch.flow import factors_of
from fusec.pytorch.operators import product_kind
from fusec.pytorch.values import bytes_of, hint, tensors_of, value_of

# By the bytes of an element.
_DEEPEST_PAIRS = {2: 256, 4: 192}
_MANY_BYTES = 4 << 20
_LIKE_SIZE = 16


def terms_of(product: Node) -> int:
    name, counted = own_name(product), value_of(product)
    if name == "einsum":
        return _terms_of_einsum(product)
    if name == ATTENTION:
        query, key = (value_of(arguments_of(product)[each]) for each in ("query", "key"))
        return 2 * math.prod(map(hint, [*query.shape, key.shape[-2]]))
    first, second = (value_of(factor) for factor in factors_of(product)[:2])
    if not name.startswith("conv"):
        depth = first.shape[-1:]
    else:
        depth, counted = second.shape[1:], first if "transpose" in name else counted
    return math.prod(map(hint, [*counted.shape, *depth]))


def _terms_of_einsum(product: Node) -> int:
    given = arguments_of(product)
    subscripts = given["equation"].replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str | int, int] = {}
    for letters, factor in zip(subscripts, given["tensors"], strict=True):
        shape = value_of(factor).shape
        before, _, after = letters.partition("...")
        unnamed = range(len(before + after) - len(shape), 0)
        for axis, size in zip([*before, *unnamed, *after], shape, strict=True):
            sizes[axis] = max(sizes.get(axis, 0), hint(size))
    return math.prod(sizes.values())


def makes_pairs(product: Node, ports: Iterable[Node]) -> bool:
    """Whether its results grow by the square of a length, and need never be in memory.

    `ports` are its group's parameters and results. The compiler's rule is in `Fuse/Pairs.h`.
    """
    if product_kind(product) != "matmul" or not factors_of(product):
        return False
    result, *factors = map(value_of, [product, *factors_of(product)[:2]])
    elements = hint(result.numel())
    fewer, more = sorted(hint(factor.numel()) for factor in factors)
    are_open = [isinstance(size, torch.SymInt) for size in result.shape[-2:]] == [True, True]
    are_open &= all(any(isinstance(n, torch.SymInt) for n in each.shape) for each in factors)
    # A layer's weights have no batch, and seldom an open size or just as many rows as its input.
    is_batched = all(factor.ndim > 2 for factor in factors)
    return (
        terms_of(product) <= _DEEPEST_PAIRS.get(factors[0].itemsize, 0) * elements
        and (is_batched or (_LIKE_SIZE if are_open else 1) * fewer >= more)
        and (are_open or (elements > 2 * more and bytes_of(product) > _MANY_BYTES))
        and (elements == more or all(hint(port.numel()) != elements for port in tensors_of(*ports)))
    )
