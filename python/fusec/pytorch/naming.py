"""The names and sizes that a written spec uses."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import count

import sympy
from torch import Tensor
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod

from fusec.pytorch.group import Group
from fusec.pytorch.values import (
    Bindings,
    Size,
    evaluate,
    expression_of,
    is_tensor,
    is_varying_number,
    symbols_of,
)

_RESERVED = """
    and bf16 bfloat16 bool channels_last const def dim elif else F f16 f32 False false float16
    float32 for functional i32 i64 i8 if in inf is kernel math mut nan nn None not or pi return
    special torch True true u8
"""
_LONGEST_NAME = 100


def identifier(text: str) -> str:
    """`layer0_weight` for `0.weight`."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text))[-_LONGEST_NAME:].strip("_") or "x"
    return f"layer{name}" if name[0].isdigit() else name


class Names:
    def __init__(self) -> None:
        self.taken = set(_RESERVED.split())

    def fresh(self, wish: str) -> str:
        stem = identifier(wish)
        gap = "_" if stem[-1].isdigit() else ""
        candidates = (f"{stem}{gap}{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in candidates if name not in self.taken)
        self.taken.add(name)
        return name


class Open(IntEnum):
    """Which of the sizes that vary in a graph also vary in a spec. The others are numbers."""

    NONE, BATCH, SHAPES, ALL = range(4)


def hidden_sizes(group: Group, bindings: Bindings | None = None) -> list[sympy.Symbol]:
    """Those that no tensor among the inputs shows, such as a position.

    With `Open.ALL` they are the axes of a further parameter, unless they are negative.
    """
    sizes = [node for node in group.inputs if not (is_tensor(node) or is_varying_number(node))]
    hidden = symbols_of(sizes) - symbols_of(filter(is_tensor, group.inputs))
    return sorted((each for each in hidden if not bindings or bindings[each] >= 0), key=str)


class Sizes:
    def __init__(
        self,
        parameters: Iterable[Tensor],
        hidden: Iterable[sympy.Symbol],
        bindings: Bindings,
        which: Open,
        names: Names,
        wishes: Mapping[sympy.Expr, str],
    ) -> None:
        self.bindings = bindings
        self.names: dict[sympy.Expr, str] = {}
        self.usual: dict[str, int] = {}
        axes: list[tuple[Size | sympy.Expr, str]] = [
            (size, _axis_name(axis, tensor.ndim))
            for tensor in parameters
            for axis, size in enumerate(tensor.shape)
            if which > Open.BATCH or (which == Open.BATCH and axis == 0)
        ]
        axes += [(symbol, "T") for symbol in hidden]
        # A size such as `H - 2` gets a name of its own only where no parameter shows `H`.
        for size, wish in sorted(axes, key=lambda axis: not expression_of(axis[0]).is_Symbol):
            expression = expression_of(size)
            if expression not in self.names and expression.free_symbols - self.names.keys():
                name = self.names[expression] = names.fresh(wishes.get(expression, wish))
                self.usual[name] = evaluate(size, bindings)

    def spell(self, size: Size | sympy.Expr) -> str:
        return self._spell(expression_of(size))

    def _spell(self, expression: sympy.Expr) -> str:
        if expression in self.names:
            return self.names[expression]
        if expression.has(*self.names):
            if expression.is_Add:
                return self._spell_sum(expression.args[::-1])
            parts = [self._spell(part) for part in expression.args]
            parts = [f"({part})" if " " in part else part for part in parts]
            if expression.is_Mul:
                return " * ".join(parts)
            if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
                return " * ".join(parts[:1] * int(expression.exp))
            if isinstance(expression, FloorDiv):
                return " // ".join(parts)
            if _is_remainder(expression):
                return " % ".join(parts)
        return str(int(expression.xreplace(self.bindings)))

    def _spell_sum(self, terms: Sequence[sympy.Expr]) -> str:
        first, *rest = sorted(terms, key=lambda term: term.could_extract_minus_sign())
        return self._spell(first) + "".join(
            f" - {self._spell(-term)}"
            if term.could_extract_minus_sign()
            else f" + {self._spell(term)}"
            for term in rest
        )


def can_spell(expression: sympy.Expr) -> bool:
    """Whether `Sizes` writes it as a formula of its symbols, and not as its present value."""
    if expression.is_Pow:
        return bool(expression.exp.is_Integer and expression.exp > 0) and can_spell(expression.base)
    is_division = isinstance(expression, FloorDiv) or _is_remainder(expression)
    if expression.is_Add or expression.is_Mul or is_division:
        return all(map(can_spell, expression.args))
    return bool(expression.is_Symbol or expression.is_Integer)


def _is_remainder(expression: sympy.Expr) -> bool:
    return isinstance(expression, Mod | PythonMod) and bool(expression.args[1].is_Integer)


def _axis_name(axis: int, rank: int) -> str:
    names = {2: "NK", 3: "NLK", 4: "NCHW", 5: "NCDHW"}.get(rank, "N" + "S" * rank)
    return names[axis]
