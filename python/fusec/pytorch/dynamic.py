"""`dynamic_shapes`, read as torch.export reads it, and the guards that a spec must then check.

A graph holds only where its guards do. The batch is proven general by further traces. For the
other sizes that would take too many, so the spec refuses a call outside the guards.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.export import Dim
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from fusec.errors import ArgumentError
from fusec.pytorch.naming import can_spell
from fusec.pytorch.values import Bindings

_UNBOUNDED = 2**62


@dataclass(frozen=True)
class OpenAxis:
    tensor: int
    """Its place among the tensors of the inputs."""
    axis: int
    dim: Any

    @property
    def is_demanded(self) -> bool:
        return bool(self.dim != Dim.AUTO)

    @property
    def name(self) -> str | None:
        name = getattr(self.dim, "__name__", "")
        return name if name.isidentifier() else None

    def limits(self, size: sympy.Expr) -> Iterator[sympy.Expr]:
        """What its `min` and `max` keep from being negative."""
        least, most = getattr(self.dim, "min", None), getattr(self.dim, "max", None)
        if least and least > 2:
            yield size - least
        if most is not None and most < _UNBOUNDED:
            yield most - size


def open_axes(
    model: Callable[..., Any], inputs: Sequence[Any], dynamic_shapes: Any
) -> list[OpenAxis]:
    if isinstance(dynamic_shapes, Mapping):
        names = input_names(model)[: len(inputs)]
        if unknown := sorted(map(str, dynamic_shapes.keys() - set(names))):
            raise ArgumentError(f"dynamic_shapes names {unknown}, but the inputs are {names}")
        dynamic_shapes = [dynamic_shapes.get(name) for name in names]
    found = []
    for position, (tensor, shape) in enumerate(_pairs(list(inputs), dynamic_shapes)):
        if not isinstance(shape, Mapping | list | tuple | None):
            raise ArgumentError(f"found {shape!r} in dynamic_shapes, expected a tensor's axes")
        for axis, dim in shape.items() if isinstance(shape, Mapping) else enumerate(shape or []):
            if not isinstance(axis, int) or not -tensor.ndim <= axis < tensor.ndim:
                raise ArgumentError(f"dynamic_shapes has the axis {axis!r} of {tensor.ndim}")
            if dim is None or isinstance(dim, int) or dim == Dim.STATIC:
                continue
            if not isinstance(dim, Dim | type(Dim.AUTO)):
                raise ArgumentError(f"found {dim!r} in dynamic_shapes, expected a torch.export.Dim")
            found.append(OpenAxis(position, axis % tensor.ndim, dim))
            if tensor.shape[axis] < 2 and found[-1].is_demanded:
                raise ArgumentError(f"axis {axis} is open, so its example must be at least 2")
    return found


def input_names(model: Callable[..., Any]) -> list[str]:
    function = model.forward if isinstance(model, torch.nn.Module) else model
    try:
        declared = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _pairs(value: Any, shape: Any) -> Iterator[tuple[Tensor, Any]]:
    if isinstance(value, Tensor):
        yield value, shape
    elif isinstance(value, Mapping):
        if not isinstance(shape, Mapping | None):
            raise ArgumentError("dynamic_shapes must have a dictionary where the inputs have one")
        for key, item in value.items():
            yield from _pairs(item, (shape or {}).get(key))
    elif isinstance(value, list | tuple):
        shapes = [None] * len(value) if shape is None else shape
        if not isinstance(shapes, list | tuple) or len(shapes) != len(value):
            raise ArgumentError(f"dynamic_shapes must have {len(value)} entries, as the inputs do")
        for item, own in zip(value, shapes, strict=True):
            yield from _pairs(item, own)


class NoBounds(Exception):
    """A spec cannot check the guard."""


def as_bounds(guard: sympy.Basic, example: Bindings) -> list[sympy.Expr]:
    """Sizes that are not negative in the example, and imply the guard wherever they are not."""
    if not guard.free_symbols <= example.keys() or not guard.xreplace(example):
        raise NoBounds
    if isinstance(guard, sympy.And):
        return [bound for part in guard.args for bound in as_bounds(part, example)]
    if isinstance(guard, sympy.Or):
        return as_bounds(next(part for part in guard.args if part.xreplace(example)), example)
    if not isinstance(guard, sympy.Rel):
        raise NoBounds
    excess = guard.lhs - guard.rhs
    bounds: list[sympy.Expr] = []

    def chosen(extreme: sympy.Expr) -> sympy.Expr:
        sign = 1 if isinstance(extreme, Max) else -1
        best = max(extreme.args, key=lambda each: sign * each.xreplace(example))
        bounds.extend(sign * (best - each) for each in extreme.args if each != best)
        return best

    excess = excess.replace(lambda part: isinstance(part, Max | Min), chosen)
    bounds.append(excess)
    for remainder in (Mod, PythonMod):
        bounds = [each.replace(remainder, lambda a, b: a - b * FloorDiv(a, b)) for each in bounds]
    if not all(map(can_spell, bounds)):
        raise NoBounds
    excess = bounds.pop()
    if isinstance(guard, sympy.Eq):
        return [*bounds, excess, -excess]
    is_below = isinstance(guard, sympy.Le | sympy.Lt) or excess.xreplace(example) < 0
    is_strict = isinstance(guard, sympy.Lt | sympy.Gt | sympy.Ne)
    return [*bounds, (-excess if is_below else excess) - int(is_strict)]


def without_implied(bounds: Sequence[sympy.Expr]) -> list[sympy.Expr]:
    """Most follow from the least value of each size."""
    least: dict[sympy.Symbol, int] = {}
    for bound in bounds:
        number, rest = bound.as_coeff_Add()
        factor = 1
        if isinstance(rest, FloorDiv) and rest.args[1].is_Integer and rest.args[1] > 0:
            rest, factor = rest.args
        if rest.is_Symbol:
            least[rest] = max(least.get(rest, 0), int(-number * factor))
    symbols = {symbol for bound in bounds for symbol in bound.free_symbols}
    ranges = {symbol: ValueRanges(least.get(symbol, 0), _UNBOUNDED) for symbol in symbols}
    others = (bound for bound in bounds if bound_sympy(bound, ranges).lower < 0)
    return [*(symbol - size for symbol, size in least.items()), *dict.fromkeys(others)]
