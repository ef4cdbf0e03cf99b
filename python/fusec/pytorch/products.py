"""The size of a product's work."""

import math

import torch
from torch.fx import Node

from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import ATTENTION, own_name
from fusec.pytorch.flow import factors_of
from fusec.pytorch.values import bytes_of, hint, value_of

_BATCHED = {"baddbmm", "bmm", "einsum", "matmul"}
_DEEPEST_PAIRS = 256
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


def makes_pairs(product: Node) -> bool:
    """Whether its results grow by the square of a length, and one loop could use them up."""
    if own_name(product) not in _BATCHED or not factors_of(product):
        return False
    result, *factors = map(value_of, [product, *factors_of(product)[:2]])
    elements = hint(result.numel())
    if terms_of(product) > _DEEPEST_PAIRS * elements:
        return False
    if _open_axes(result) > max(map(_open_axes, factors)):
        return True
    fewer, more = sorted(hint(factor.numel()) for factor in factors)
    # A layer's weights may be nearly as large as its input, but have no batch.
    like = _LIKE_SIZE if all(factor.ndim > 2 for factor in factors) else 1
    return like * fewer >= more and elements > 2 * more and bytes_of(product) > _MANY_BYTES


def _open_axes(tensor: torch.Tensor) -> int:
    return sum(isinstance(size, torch.SymInt) for size in tensor.shape)
