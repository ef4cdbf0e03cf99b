"""Whether a model that was traced at one batch size computes the same at the others.

Dynamo's graph holds only where its guards do, and never at size 1. A spec has no guards. Most of
them change nothing, such as that which chooses a convolution's algorithm, and only another trace
tells those from a branch in the model. So the model is traced at a size that breaks each.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import sympy
import torch
from torch._dynamo.exc import TorchRuntimeError
from torch.fx import Node

from fusec.errors import UnsupportedError
from fusec.pytorch.calls import Call, is_constant, translate
from fusec.pytorch.capture import Trace
from fusec.pytorch.naming import can_spell
from fusec.pytorch.values import (
    SYMBOLIC,
    Bindings,
    evaluate,
    example_bindings,
    expression_of,
    is_tensor,
    size_inputs,
    value_of,
)

Retrace: TypeAlias = Callable[[Mapping[int, int]], Trace]
"""Traces with no open size. It is given the batch of each of the trace's inputs that has one."""

_SIZES = [*range(2, 65), *(2**power + step for power in range(7, 25) for step in (0, 1))]


def inputs_to_fix(traced: Trace, retrace: Retrace) -> list[Node]:
    """Inputs whose batch cannot stay open. Once they are fixed, there may be more."""
    usual = example_bindings(traced.graph)
    batches = {
        position: value_of(node).shape[0]
        for position, node in enumerate(traced.inputs)
        if value_of(node).ndim and isinstance(value_of(node).shape[0], torch.SymInt)
    }
    unspelled = _unspelled_symbols(traced)
    for symbol in usual:
        inputs = [
            traced.inputs[i] for i, size in batches.items() if expression_of(size).has(symbol)
        ]
        if inputs and symbol in unspelled:
            return inputs
        for size in _doubtful_sizes(traced, symbol) if inputs else ():
            bindings = {**usual, symbol: size}
            try:
                other = retrace({i: evaluate(batch, bindings) for i, batch in batches.items()})
            except TorchRuntimeError:
                # The model has no result at this size.
                continue
            except UnsupportedError as error:
                if _is_models_own(error):
                    continue
                return inputs
            if _outline(other, {}) != _outline(traced, bindings):
                return inputs
    return []


def _is_models_own(error: UnsupportedError) -> bool:
    """Whether the model raised, as a norm does that is trained on one value."""
    return "Observed exception" in str(error)


def _unspelled_symbols(traced: Trace) -> set[sympy.Symbol]:
    """Those in a number that a spec can only give at one size, such as `N % 4` or `1 / N`."""
    numbers = [value_of(node) for node in traced.group.inputs]
    for node, call in traced.group.calls.items():
        if call.name == "reshape":
            numbers += value_of(node).shape
    return {
        symbol
        for number in numbers
        if isinstance(number, SYMBOLIC) and not can_spell(number.node.expr)
        for symbol in number.node.expr.free_symbols
    }


def _doubtful_sizes(traced: Trace, symbol: sympy.Symbol) -> Iterator[int]:
    usual = example_bindings(traced.graph)
    guards = value_of(size_inputs(traced.graph)[symbol]).node.shape_env.guards
    sizes = {1}
    for guard in {guard.expr for guard in guards if guard.expr.has(symbol)}:
        # A symbol that equals another is no longer in the graph.
        if guard.free_symbols <= usual.keys():
            broken = (size for size in _SIZES if not _holds(guard, {**usual, symbol: size}))
            sizes.add(next(broken, 1))
    yield from sorted(sizes)


def _holds(guard: sympy.Basic, bindings: Bindings) -> bool:
    try:
        return bool(guard.xreplace({name: sympy.Integer(size) for name, size in bindings.items()}))
    except ZeroDivisionError:
        return False


def _outline(traced: Trace, bindings: Bindings) -> list[str]:
    """What the group computes at these sizes, without names or memory orders."""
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
            if item.name in ("", "contiguous"):
                return spell(item.arguments[0])
            lines.append(item.name + spell([*item.arguments, *item.keywords.items()]))
            return f"line {len(lines)}"
        if isinstance(item, slice):
            return "slice" + spell([item.start, item.stop, item.step])
        if isinstance(item, list | tuple):
            return f"({', '.join(map(spell, item))})"
        return repr(evaluate(item, bindings) if isinstance(item, torch.SymInt) else item)

    for node, call in traced.group.calls.items():
        known[node] = spell(call)
    return [*lines, spell(traced.group.results)]
