"""Whether a model that was traced at one batch size computes the same at all others.

Dynamo's graph holds only where its guards do, and never at sizes 0 and 1. A spec has no guards.
Most of them change nothing, such as that which chooses a convolution's algorithm, and only another
trace tells those from a branch in the model. So a batch stays open only if traces that all compute
the same cover every size. Interval arithmetic proves that a trace's guards hold in a box of sizes.
A box that no trace covers is halved, or else gets a trace at its lowest corner.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
from torch import Tensor
from torch._dynamo.exc import InternalTorchDynamoError, TorchRuntimeError
from torch.fx import Node
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from fusec.errors import UnsupportedError
from fusec.pytorch.calls import Call
from fusec.pytorch.capture import Trace
from fusec.pytorch.effects import is_constant, is_dropout
from fusec.pytorch.naming import can_spell
from fusec.pytorch.operators import translate
from fusec.pytorch.values import SYMBOLIC, expression_of, hint, is_tensor, tensors_of, value_of

Retrace: TypeAlias = Callable[[Mapping[int, int], list[Tensor]], Trace]
"""Traces again, with other batches for some inputs. The list is `trace`'s `seen`."""
Box: TypeAlias = dict[sympy.Symbol, tuple[int, int]]
"""The least and the greatest value of each open size."""

_LARGEST_BATCH = 2**31 - 1
_MOST_TRACES = 16
_MOST_BOXES = 2000


@dataclass(frozen=True)
class _Cover:
    """Sizes at which the model is known to compute what the first trace does, or to fail."""

    conditions: list[sympy.Basic]

    def doubts(self, box: Box) -> list[sympy.Basic]:
        return [condition for condition in self.conditions if not _holds(condition, box)]


def inputs_to_fix(traced: Trace, retrace: Retrace) -> list[Node]:
    """Inputs whose batch cannot stay open. Once they are fixed, there may be more."""
    batches = _batches(tensors_of(*traced.inputs))
    batches = {position: size for position, size in batches.items() if not size.is_number}
    symbols = sorted({each for size in batches.values() for each in size.free_symbols}, key=str)
    if not symbols:
        return []
    doubtful = _unspelled_symbols(traced) & set(symbols)
    doubtful = doubtful or _unproven_symbols(traced, batches, symbols, retrace)
    return [traced.inputs[i] for i, size in batches.items() if size.free_symbols & doubtful]


def other_guards(traced: Trace, retraces: Iterable[Trace]) -> list[sympy.Basic]:
    """What the traces assume of the open sizes that are no batch."""
    others = _other_symbols(tensors_of(*traced.inputs))
    if unspelled := _unspelled_symbols(traced) & others:
        size = in_users_terms(min(unspelled, key=str), traced)
        raise UnsupportedError(f"the model needs the value of the open size {size}")
    guards: list[sympy.Basic] = [
        sympy.Ge(size, 2, evaluate=False) for size in sorted(others, key=str)
    ]
    for each in [traced, *retraces] if others else []:
        inputs = tensors_of(*each.inputs)
        guards += (guard for guard in _guards(inputs) if guard.free_symbols & others)
        # Another trace may have had to fix such a size.
        for ours, its in zip(tensors_of(*traced.inputs), inputs, strict=True):
            pairs = zip(map(expression_of, ours.shape), map(expression_of, its.shape), strict=True)
            guards += (
                sympy.Eq(a, b, evaluate=False)
                for a, b in list(pairs)[1:]
                if a != b and a.free_symbols <= others
            )
    return list(dict.fromkeys(guards))


def in_users_terms(expression: sympy.Basic, traced: Trace) -> str:
    """With `inputs[0].shape[1]` for Dynamo's name of that size."""
    words = {
        str(size): f"inputs[{position}].shape[{axis}]"
        for position, tensor in reversed(list(enumerate(tensors_of(*traced.inputs))))
        for axis, size in enumerate(map(expression_of, tensor.shape))
        if size.is_Symbol
    }
    return re.sub(r"\w+", lambda word: words.get(word[0], word[0]), str(expression))


def _other_symbols(inputs: Sequence[Tensor]) -> set[sympy.Symbol]:
    sizes = (expression_of(size) for tensor in inputs for size in tensor.shape)
    return _symbols_in(sizes) - _symbols_in(_batches(inputs).values())


def _guards(inputs: Sequence[Any]) -> list[sympy.Basic]:
    environment = inputs[0].fake_mode.shape_env
    guards = (environment.replace(guard.expr) for guard in environment.guards)
    return [guard for guard in dict.fromkeys(guards) if guard.free_symbols]


def _batches(inputs: Sequence[Tensor]) -> dict[int, sympy.Expr]:
    return {i: expression_of(tensor.shape[0]) for i, tensor in enumerate(inputs) if tensor.ndim}


def _unspelled_symbols(traced: Trace) -> set[sympy.Symbol]:
    """Those in a number that a spec can only give at one size, such as `1 / N`."""
    numbers = map(value_of, traced.group.inputs)
    return {
        symbol
        for number in numbers
        if isinstance(number, SYMBOLIC) and not can_spell(number.node.expr)
        for symbol in number.node.expr.free_symbols
    }


def _unproven_symbols(
    traced: Trace, batches: Mapping[int, sympy.Expr], symbols: list[sympy.Symbol], retrace: Retrace
) -> set[sympy.Symbol]:
    covers = [_cover(tensors_of(*traced.inputs), batches)]
    boxes: list[Box] = [dict.fromkeys(symbols, (0, _LARGEST_BATCH))]
    for _ in range(_MOST_BOXES):
        if not boxes:
            return set()
        box = boxes.pop()
        if not all(cover.doubts(box) for cover in covers):
            continue
        corner = {symbol: (low, low) for symbol, (low, _) in box.items()}
        if near := next((cover for cover in covers if not cover.doubts(corner)), None):
            doubtful = _symbols_in(near.doubts(box))
            symbol = max(sorted(doubtful, key=str), key=lambda each: box[each][1] - box[each][0])
            low, high = box[symbol]
            middle = low if low < 2 else (low + high) // 2
            boxes += [box | {symbol: (middle + 1, high)}, box | {symbol: (low, middle)}]
            continue
        sizes = {symbol: low for symbol, (low, _) in box.items()}
        cover = _cover_at(sizes, traced, batches, retrace) if len(covers) < _MOST_TRACES else None
        if cover is None or cover.doubts(corner):
            return _to_blame(sizes, covers[0], traced, batches, retrace)
        covers.append(cover)
        boxes.append(box)
    doubts = covers[0].doubts(boxes[-1]) if boxes else []
    return _symbols_in(doubts) & set(symbols) or set(symbols if boxes else ())


def _to_blame(
    sizes: dict[sympy.Symbol, int],
    first: _Cover,
    traced: Trace,
    batches: Mapping[int, sympy.Expr],
    retrace: Retrace,
) -> set[sympy.Symbol]:
    """One size that leaves the first trace's cover, by preference one that is a fault alone."""
    usual = {batches[i]: hint(value_of(traced.inputs[i]).shape[0]) for i in batches}
    corner = {symbol: (size, size) for symbol, size in sizes.items()}
    suspects = sorted(_symbols_in(first.doubts(corner)) & sizes.keys() or sizes.keys(), key=str)
    for symbol in suspects[:-1]:
        alone = {each: usual.get(each, size) for each, size in sizes.items()}
        if _cover_at(alone | {symbol: sizes[symbol]}, traced, batches, retrace) is None:
            return {symbol}
    return {suspects[-1]}


def _cover_at(
    sizes: dict[sympy.Symbol, int],
    traced: Trace,
    batches: Mapping[int, sympy.Expr],
    retrace: Retrace,
) -> _Cover | None:
    """None if the model may compute something else at these sizes."""
    seen: list[Tensor] = []
    try:
        other = retrace({i: int(size.xreplace(sizes)) for i, size in batches.items()}, seen)
    except (IndexError, InternalTorchDynamoError):
        # A model may miss an axis once `squeeze` has taken a batch of 1. PyTorch 2.11 wraps that.
        return None
    except (TorchRuntimeError, UnsupportedError) as error:
        # Where the model raises, as a norm does that is trained on one value, it has no result.
        # An operator may also fail on the strides with which a huge batch is made.
        has_own_strides = all(all(map(hint, x.stride()[:1])) for x in seen)
        is_models_own = (
            has_own_strides
            if isinstance(error, TorchRuntimeError)
            else "Observed exception" in str(error)
        )
        return _cover(seen, batches) if is_models_own and seen else None
    theirs = _batches(seen)
    renamed = {batches[i]: theirs[i] for i in batches if batches[i].is_Symbol}
    try:
        is_same = _outline(other, {}) == _outline(traced, renamed)
    except ZeroDivisionError:
        # The first trace divides by a size that is 0 here.
        return None
    return _cover(seen, batches) if is_same else None


def _cover(inputs: Sequence[Any], batches: Mapping[int, sympy.Expr]) -> _Cover:
    """Where the trace with these inputs holds, in terms of the first trace's `batches`."""
    own = _batches(inputs)
    renamed = {own[i]: batches[i] for i in reversed(list(batches)) if own[i].is_Symbol}
    pairs = ((batches[i], own[i].xreplace(renamed)) for i in batches)
    conditions = [sympy.Eq(ours, its, evaluate=False) for ours, its in pairs if ours != its]
    conditions += [sympy.Ge(size, 2, evaluate=False) for size in renamed.values()]
    others = _other_symbols(inputs)
    conditions += [
        each.xreplace(renamed) for each in _guards(inputs) if not each.free_symbols & others
    ]
    return _Cover(conditions)


def _symbols_in(conditions: Iterable[sympy.Basic]) -> set[sympy.Symbol]:
    return {symbol for condition in conditions for symbol in condition.free_symbols}


def _holds(condition: sympy.Basic, box: Box) -> bool:
    """Whether that is proven for the whole box."""
    if not condition.free_symbols <= box.keys():
        return False
    known = {symbol: sympy.Integer(low) for symbol, (low, high) in box.items() if low == high}
    try:
        if condition.free_symbols <= known.keys():
            return bool(condition.xreplace(known))
        ranges = {symbol: ValueRanges(*bounds) for symbol, bounds in box.items()}
        return bool(bound_sympy(condition, ranges).lower)
    except (ZeroDivisionError, AssertionError, KeyError, TypeError):
        # PyTorch's functions take sizes to be positive, and not all of them have bounds.
        return False


def _outline(traced: Trace, renamed: Mapping[sympy.Symbol, sympy.Expr]) -> list[str]:
    """What the group computes, with other sizes for its symbols and without names or orders."""
    known: dict[Node, str] = {node: f"input {i}" for i, node in enumerate(traced.inputs)}
    lines: list[str] = []

    def spell(item: Any) -> str:
        if isinstance(item, Node):
            if item in known:
                return known[item]
            if is_constant(item):
                return spell(translate(item))
            return str(item.target) if is_tensor(item) else spell(value_of(item))
        if isinstance(item, Call):
            if not item.name:
                return spell(item.arguments[0])
            lines.append(item.name + spell([*item.arguments, *item.keywords.items()]))
            return f"line {len(lines)}"
        if isinstance(item, slice):
            return "slice" + spell([item.start, item.stop, item.step])
        if isinstance(item, list | tuple):
            return f"({', '.join(map(spell, item))})"
        return repr(item.node.expr.xreplace(renamed) if isinstance(item, SYMBOLIC) else item)

    results = tensors_of(*traced.group.results)
    shapes = [[spell(size) for size in tensor.shape] for tensor in results]
    if all("0" in shape for shape in shapes) and not traced.group.updated:
        return [f"empty {t.dtype}{shape}" for t, shape in zip(results, shapes, strict=True)]
    for node, call in traced.group.calls.items():
        # PyTorch skips the dropout of an empty tensor.
        is_idle = is_dropout(node) and "0" in map(spell, value_of(node).shape)
        known[node] = spell(node.args[0] if is_idle else call)
        # What `squeeze` removes depends on the size.
        lines += [f"rank {value_of(node).ndim}"] if call.name == "squeeze" else []
    return [*lines, spell(traced.group.results)]
