"""Why a node cannot go into a spec."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from fusec._libraries import Layout
from fusec._literals import literal
from fusec.errors import ArgumentError, SpecError, UnsupportedError
from fusec.kernel import Kernel
from fusec.pytorch.backward import derive
from fusec.pytorch.calls import arguments_of
from fusec.pytorch.effects import (
    ATTENTION,
    CONVERSIONS,
    is_aten,
    is_constant,
    is_item,
    is_view,
    own_name,
    writes_first_argument,
)
from fusec.pytorch.flow import carries_gradient
from fusec.pytorch.group import Group
from fusec.pytorch.lowering import OBSTACLE
from fusec.pytorch.means import NARROW_HEAD
from fusec.pytorch.operators import is_in_table, translate
from fusec.pytorch.plans import Description, describe, make_plan
from fusec.pytorch.tape import keep_parameters
from fusec.pytorch.values import (
    Bindings,
    evaluate,
    example_bindings,
    example_number,
    hint,
    is_call,
    is_tensor,
    is_tuple,
    needs_gradient,
    tensors_of,
    value_of,
)
from fusec.pytorch.writer import write_spec

# With this many keys and a head that is not narrow, a backward pass is bound by its products.
_LONG_KEYS = 1024

_TAKE_INDICES = {
    "cross_entropy_loss",
    "embedding",
    "gather",
    "index",
    "index_select",
    "nll_loss_nd",
}
RAISES = "PyTorch refuses its types"
"""Starts the reason for a call that stays in its graph only to raise eager's error."""
_ACCEPTED: set[tuple[object, str]] = set()
"""Calls that PyTorch has run. A refusal is not kept, since it may depend on the sizes."""


def first_error(error: Exception) -> str:
    """A message of the compiler, without its place and its advice to the writers of specs."""
    return str(error).partition("\n")[0].rpartition("error: ")[2].partition("; ")[0]


@lru_cache(maxsize=1024)
def _results_of(spec: str, parameters: tuple[Description, ...]) -> list[Layout]:
    return make_plan(Kernel(spec, {"device": "reference"}, {}), parameters).results


def find_refusals(graph: Graph, device_type: str | None) -> dict[Node, str]:
    """The calls that must be left to PyTorch, each with the reason. None allows any device."""
    return refusals_among(filter(is_call, graph.nodes), example_bindings(graph), device_type)


def faster_in_pytorch(graph: Graph) -> dict[Node, str]:
    """Calls that a spec can hold, but that PyTorch's own kernels run much faster."""
    calls = (node for node in graph.nodes if is_aten(node) and own_name(node) == ATTENTION)
    return {node: why for node in calls if (why := _why_attention_is_slower(node))}


def _why_attention_is_slower(node: Node) -> str | None:
    given = arguments_of(node)
    query, key, value = (value_of(given[name]) for name in ("query", "key", "value"))
    if query.is_cuda and torch.cuda.get_device_capability(query.device)[0] != 9:
        return "PyTorch's is tuned for this GPU, and fusec's is not"
    if given["dropout_p"]:
        return "PyTorch's draws its dropout faster"
    if not needs_gradient(node):
        return None
    is_long = hint(key.shape[-2]) >= _LONG_KEYS and hint(value.shape[-1]) > NARROW_HEAD
    if is_long and query.dtype.itemsize == 2 and not given["attn_mask"]:
        return "for long sequences of wide heads, PyTorch's backward pass is faster"
    return None


def refusals_among(
    calls: Iterable[Node], bindings: Bindings, device_type: str | None
) -> dict[Node, str]:
    refusals: dict[Node, str] = {}
    for node in calls:
        try:
            if is_item(node):
                _check_item(node, refusals)
                continue
            _check_operator(node)
            _check_values(node, device_type)
            _check_with_compiler(node, bindings)
            _check_with_pytorch(node, bindings)
        except UnsupportedError as error:
            refusals[node] = str(error)
        except (SpecError, ArgumentError) as error:
            refusals[node] = first_error(error)
    return refusals


def list_refusals(refusals: Mapping[Node, str]) -> list[str]:
    """A line for each call, with its place in the model's code."""
    lines = []
    for node, reason in refusals.items():
        places = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
        place = " at {}:{}".format(*places[-1]) if places else ""
        lines.append(f"  {own_name(node)}{place}: {reason}")
    return lines


def _check_item(node: Node, refusals: dict[Node, str]) -> None:
    source = node.all_input_nodes[0]
    if source in refusals or not is_call(source):
        raise UnsupportedError("it is part of a result of PyTorch's")


def _check_operator(node: Node) -> None:
    if not tensors_of(node) or is_constant(node):
        raise UnsupportedError("it gives no tensor to compute")
    if OBSTACLE in node.meta:
        raise UnsupportedError(node.meta[OBSTACLE])
    name = own_name(node).removesuffix("_")
    if (
        is_aten(node)
        and writes_first_argument(node.target)
        and (name == "copy" or is_in_table(name))
    ):
        raise UnsupportedError("it is an in-place write that PyTorch must make")
    translate(node)


def _check_values(node: Node, device_type: str | None) -> None:
    results = tensors_of(node)
    operands = tensors_of(*(each for each in node.all_input_nodes if not is_constant(each)))
    device = results[0].device
    if device_type not in (None, device.type):
        hint = '; options={"device": "emulator"} runs those' if device.type == "cpu" else ""
        raise UnsupportedError(f"its tensors are on {device}{hint}")
    for tensor in results + operands:
        if tensor.device != device and (tensor.ndim > 0 or tensor.dtype != torch.float32):
            raise UnsupportedError("its tensors are on several devices")
        if not literal(tensor.dtype):
            raise UnsupportedError(f"a tensor is of type {tensor.dtype}")
    moves = own_name(node) in (*CONVERSIONS, "overwritten")
    if moves and any(tensor.device != device for tensor in operands):
        raise UnsupportedError("it moves a tensor to another device")


def _check_with_compiler(node: Node, bindings: Bindings) -> None:
    """Compiles a spec of this one call, which must give the shapes and types that PyTorch does."""
    results = [user for user in node.users if user.users] if is_tuple(node) else [node]
    if not results:
        raise UnsupportedError("its results are not used")
    group = Group([node, *results] if is_tuple(node) else [node], results)
    for statistic in group.updated:
        if is_call(statistic) or any(is_call(user) and is_view(user) for user in statistic.users):
            raise UnsupportedError("a running statistic is not simply a buffer")
    found = _results_of(write_spec(group, bindings), describe(group, bindings, torch.device("cpu")))
    for layout, result in zip(found, results, strict=True):
        shape = tuple(evaluate(size, bindings) for size in value_of(result).shape)
        if (layout.shape, getattr(torch, layout.dtype)) != (shape, value_of(result).dtype):
            raise UnsupportedError(f"the language's operator gives {layout.dtype}{[*layout.shape]}")
    if carries_gradient(node):
        _check_gradient(group, bindings)


def _check_gradient(group: Group, bindings: Bindings) -> None:
    wanted = list(filter(needs_gradient, group.parameters))
    if any(map(group.is_passed_by_value, filter(is_tensor, wanted))):
        raise UnsupportedError("it needs a gradient on another device")
    backward = derive(keep_parameters(group), group.results, wanted).group
    if backward.results:
        parameters = describe(backward, bindings, torch.device("cpu"))
        try:
            _results_of(write_spec(backward, bindings), parameters)
        except SpecError as error:
            raise UnsupportedError(f"it needs a gradient: {first_error(error)}") from error


def _check_with_pytorch(node: Node, bindings: Bindings) -> None:
    """Only PyTorch's real kernels know which types they mix, so it runs one of each kind."""
    operands = tensors_of(*node.all_input_nodes)
    types = {tensor.dtype for tensor in operands}
    # Indices mix with any type, and examples as large as a loss's logits may not fit.
    if own_name(node) in _TAKE_INDICES:
        types.discard(torch.int64)
    if (len(types) < 2 and all(each.is_floating_point for each in types)) or is_view(node):
        return

    def outline(argument: Node) -> Any:
        if not is_tensor(argument):
            return example_number(value_of(argument))
        tensor = value_of(argument)
        return tensor.dtype, tensor.ndim, tensor.device

    # A number may not fit the type. As text, 1 differs from 1.0, and NaN equals itself.
    kind = node.target, repr(map_arg((node.args, node.kwargs), outline))
    if kind in _ACCEPTED:
        return
    try:
        _run_on_examples(node, bindings)
    except torch.OutOfMemoryError:
        # That says nothing of the types, and fused code may need far less.
        return
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise UnsupportedError(f"{RAISES}: {reason}") from None
    _ACCEPTED.add(kind)


def _run_on_examples(node: Node, bindings: Bindings) -> None:
    """An index is 0, and a divisor 1."""
    tags = getattr(node.target, "tags", ())
    is_pointwise = torch.Tag.pointwise in tags or own_name(node) == "floor_divide"

    def example(argument: Node) -> Any:
        if not is_tensor(argument):
            return example_number(value_of(argument))
        value = value_of(argument)
        shape = [1 if is_pointwise else evaluate(size, bindings) for size in value.shape]
        return torch.full(shape, int(is_pointwise), dtype=value.dtype, device=value.device)

    args, kwargs = map_arg((node.args, node.kwargs), example)
    with torch._C._DisableAutocast():
        node.target(*args, **kwargs)  # type: ignore[operator]
