"""fusec.export: a whole model as one spec."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import sympy
import torch
from torch import Tensor
from torch.fx import Node
from torch.utils import _pytree as pytree

from fusec._literals import literal
from fusec.errors import SpecError, UnsupportedError
from fusec.kernel import Kernel
from fusec.pytorch.capture import Trace, trace
from fusec.pytorch.dynamic import (
    NoBounds,
    OpenAxis,
    as_bounds,
    input_names,
    open_axes,
    without_implied,
)
from fusec.pytorch.generality import in_users_terms, inputs_to_fix, other_guards
from fusec.pytorch.naming import Open, identifier
from fusec.pytorch.support import first_error
from fusec.pytorch.values import (
    example_bindings,
    expression_of,
    is_channels_last,
    is_real,
    tensors_of,
    value_of,
)
from fusec.pytorch.writer import Promises, write_spec

_MOST_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class Exported:
    spec: str
    state: dict[int, Tensor]
    """The weights and buffers, by their places among the kernel's parameters."""


def export_spec(
    model: Callable[..., Any],
    example_inputs: Any,
    name: str | None,
    open_batch: bool,
    dynamic_shapes: Any,
    freezes: bool = False,
) -> Exported:
    """If it `freezes`, the weights that the model only reads are `const`."""
    if name is not None and name != identifier(name):
        raise SpecError(f"found the name {name!r}, expected letters, digits and underscores")
    model = getattr(model, "_orig_mod", model)
    given = list(example_inputs) if isinstance(example_inputs, tuple | list) else [example_inputs]
    if dynamic_shapes is None:
        ranks = [tensor.ndim if open_batch else 0 for tensor in _aliases(given)[1]]
        axes = [OpenAxis(i, 0, torch.export.Dim.AUTO) for i, rank in enumerate(ranks) if rank]
    else:
        axes = open_axes(model, given, dynamic_shapes)
    # The CPU's choice of an algorithm is a guard on an image's size, which the spec would check.
    # So is a pool's way to round down, which asks whether the side is a multiple of its stride.
    with (
        torch.backends.mkldnn.flags(False, None, None, None),
        torch.backends.nnpack.flags(False),
        mock.patch("torch._meta_registrations.div_rtn", operator.floordiv),
    ):
        traced, inputs, guards = _most_general_trace(model, given, axes)

    names = _names(model, inputs)
    taken = [node for node in traced.inputs if is_real(node) or literal(value_of(node).dtype)]
    nodes = [*taken, *traced.group.parameters]
    tensors = {node: id(traced.arguments[node.name]) for node in nodes}
    places, passed = {key: place for place, key in enumerate(names)}, set(traced.inputs)
    order = sorted(tensors, key=lambda node: places.get(tensors[node], len(places)))
    state = {place: node for place, node in enumerate(order) if node not in passed}
    spec = write_spec(
        traced.group,
        example_bindings(traced.graph),
        Open.BATCH if dynamic_shapes is None else Open.SHAPES,
        promises=_promises(traced, axes, guards, set(state.values()) if freezes else None),
        name=name or _kernel_name(model),
        parameters={node: names.get(tensors[node], _attribute(node)) for node in order},
    )
    try:
        Kernel(spec, {"device": "reference"}, {})
    except SpecError as error:
        # The caller has not seen the text, so only a mistake in the name is theirs.
        if name is not None and f"'{name}'" in first_error(error):
            raise
        raise UnsupportedError(f"the model does not fit one spec: {first_error(error)}") from error
    weights: Any = traced.arguments
    return Exported(spec, {place: weights[node.name] for place, node in state.items()})


def _promises(
    traced: Trace,
    axes: Sequence[OpenAxis],
    guards: Sequence[sympy.Basic],
    weights: set[Node] | None,
) -> Promises:
    example = example_bindings(traced.graph)
    bounds: list[sympy.Expr] = []
    for guard in guards:
        try:
            bounds += as_bounds(guard, example)
        except NoBounds:
            condition = in_users_terms(guard, traced)
            raise UnsupportedError(f"the model's graph depends on whether {condition}") from None
    names: dict[sympy.Expr, str] = {}
    for each in axes:
        size = expression_of(value_of(traced.inputs[each.tensor]).shape[each.axis])
        if size.is_number and each.is_demanded:
            raise UnsupportedError(
                f"dynamic_shapes opens axis {each.axis} of input {each.tensor}, "
                f"but the model works the same only where that is {size}"
            )
        if not size.is_number:
            bounds += each.limits(size)
            names |= {size: each.name} if each.name else {}
    # A C++ caller sees no strides, so a package's results take no order that its inputs lack.
    is_plain = weights is not None and not any(map(is_channels_last, tensors_of(*traced.inputs)))
    return Promises(weights or set(), names, without_implied(bounds), is_plain)


def _most_general_trace(
    model: Callable[..., Any], given: list[Any], axes: Sequence[OpenAxis]
) -> tuple[Trace, list[Any], list[sympy.Basic]]:
    """Also gives the inputs as they were traced, and the guards that are not proven."""

    fixed: set[int] = set()

    def marked(batches: Mapping[int, int]) -> tuple[list[Any], list[Tensor]]:
        inputs, tensors = _aliases(given)
        for position, batch in batches.items():
            tensors[position].data = _resized(tensors[position], batch)
        for each in axes:
            if each.axis > 0 or each.tensor not in fixed:
                torch._dynamo.maybe_mark_dynamic(tensors[each.tensor], each.axis)
        return inputs, tensors

    def retrace(batches: Mapping[int, int], seen: list[Tensor]) -> Trace:
        others.append(trace(model, *marked(batches), seen))
        return others[-1]

    while True:
        others: list[Trace] = []
        inputs, tensors = marked({})
        traced = trace(model, inputs, tensors, [])
        more = inputs_to_fix(traced, retrace)
        if not more:
            return traced, inputs, other_guards(traced, others)
        fixed.update(map(traced.inputs.index, more))


def _aliases(given: list[Any]) -> tuple[list[Any], list[Tensor]]:
    """Inputs that can be marked and resized without touching the caller's, and their tensors."""
    inputs = pytree.tree_map_only(Tensor, Tensor.detach, given)
    return inputs, [leaf for leaf in pytree.tree_leaves(inputs) if isinstance(leaf, Tensor)]


def _resized(tensor: Tensor, batch: int) -> Tensor:
    """Keeps the strides, on which a `view` depends, unless that would take much memory."""
    shape = batch, *tensor.shape[1:]
    if batch * tensor.stride(0) > _MOST_ELEMENTS and batch > len(tensor):
        return tensor[:1].expand(shape)
    return tensor.new_empty_strided(shape, tensor.stride())


def _names(model: Callable[..., Any], inputs: Sequence[Any]) -> dict[int, str]:
    """By the tensors' identities, in the order of the kernel's parameters."""
    given = input_names(model)
    names = {
        id(leaf): name + pytree.keystr(path)
        for x, name in zip(inputs, given + ["x"] * len(inputs), strict=False)
        for path, leaf in pytree.tree_leaves_with_path(x)
    }
    if isinstance(model, torch.nn.Module):
        for name, tensor in [*model.state_dict(keep_vars=True).items(), *model.named_buffers()]:
            names.setdefault(id(tensor), name)
    return names


def _attribute(node: Node) -> str:
    """`scale` for the input that Dynamo calls `L_model_scale`."""
    return re.sub(r"^[LG]_(model_)?|modules_", "", str(node.target))


def _kernel_name(model: Callable[..., Any]) -> str:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", getattr(model, "__name__", type(model).__name__))
    name = identifier(words.lower())
    try:
        Kernel(f"kernel {name}(x: f32[1]) {{ return x }}", {}, {})
    except SpecError:
        # C has a function or keyword of this name.
        return f"{name}_kernel"
    return name
