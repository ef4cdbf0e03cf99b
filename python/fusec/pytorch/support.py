"""Why a node cannot go into a spec."""

import re
from collections.abc import Mapping
from functools import lru_cache

import torch
from torch import Tensor
from torch.fx import Graph, Node

from fusec._libraries import Layout
from fusec._literals import literal
from fusec.errors import ArgumentError, SpecError, UnsupportedError
from fusec.kernel import Kernel
from fusec.pytorch.calls import is_constant, is_item, is_view, operator_name, own_name
from fusec.pytorch.group import Group
from fusec.pytorch.plans import Description, describe, make_plan
from fusec.pytorch.values import (
    Bindings,
    evaluate,
    example_bindings,
    is_call,
    is_plain,
    is_scalar,
    is_tuple,
    memory_of,
    symbols_of,
    tensors_of,
    value_of,
)
from fusec.pytorch.writer import stored_type, write_spec

_GIVES_TRUTH = re.compile(r"lt|le|gt|ge|eq|ne|is(nan|inf|finite)|logical_\w+")


def first_error(error: Exception) -> str:
    """A message of the compiler, without its place and its advice to the writers of specs."""
    return str(error).partition("\n")[0].rpartition("error: ")[2].partition("; ")[0]


@lru_cache(maxsize=1024)
def _results_of(spec: str, parameters: tuple[Description, ...]) -> list[Layout]:
    return make_plan(Kernel(spec, {"device": "reference"}, {}), parameters).results


def _changes_shape_in_place(node: Node) -> bool:
    name = own_name(node)
    packet = getattr(torch.ops.aten, name, None) if re.fullmatch(r"[a-z]\w*_", name) else None
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return "out" in node.kwargs or any(torch.Tag.inplace_view in each.tags for each in overloads)


def find_refusals(graph: Graph, device_type: str | None) -> dict[Node, str]:
    """The calls that must be left to PyTorch, each with the reason. None allows any device."""
    calls = [node for node in graph.nodes if is_call(node)]
    bindings = example_bindings(graph)
    # Dynamo's record of such a tensor shows only its last shape.
    reshaped = memory_of(*filter(_changes_shape_in_place, calls))
    refusals: dict[Node, str] = {}
    for node in calls:
        try:
            if is_item(node):
                _check_item(node, refusals)
                continue
            if memory_of(node, *node.all_input_nodes) & reshaped:
                raise UnsupportedError("a tensor's shape may be changed in place")
            _check_values(node, bindings, device_type)
            _check_with_compiler(node, bindings)
        except UnsupportedError as error:
            refusals[node] = str(error)
        except (SpecError, ArgumentError) as error:
            unknown = "unknown operator" in str(error)
            refusals[node] = "the language has no such operator" if unknown else first_error(error)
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


def _results(node: Node) -> list[Tensor]:
    """Leaves out the indices that `max` and `min` give."""
    return tensors_of(node)[: 1 if operator_name(node) in ("max", "min") else None]


def _check_values(node: Node, bindings: Bindings, device_type: str | None) -> None:
    results, arguments = _results(node), [a for a in node.all_input_nodes if not is_constant(a)]
    if not results or is_constant(node):
        raise UnsupportedError("it gives no tensor to compute")
    if is_tuple(node) and not all(map(is_item, node.users)):
        raise UnsupportedError("its results are used as a whole")
    operands = tensors_of(*arguments)
    if not all(map(is_plain, results + operands)):
        raise UnsupportedError("a tensor is sparse, nested, transformed or of a subclass")
    if any(is_tuple(a) or not (tensors_of(a) or is_scalar(a)) for a in arguments):
        raise UnsupportedError("an argument is neither a tensor nor a number")
    if symbols_of([node, *arguments]) - bindings.keys():
        raise UnsupportedError("a size depends on data")

    device = results[0].device
    if device_type not in (None, device.type):
        hint = '; options={"device": "emulator"} runs those' if device.type == "cpu" else ""
        raise UnsupportedError(f"its tensors are on {device}{hint}")
    for tensor in results + operands:
        if tensor.device != device and (tensor.ndim > 0 or tensor.dtype != torch.float32):
            raise UnsupportedError("its tensors are on several devices")
        if tensor.dtype != torch.bool and not literal(tensor.dtype):
            raise UnsupportedError(f"a tensor is of type {tensor.dtype}")
    if any(t.device != device for t in operands) and operator_name(node) in ("to", "cuda"):
        raise UnsupportedError("it moves a tensor to another device")
    # The language adds truth values as numbers, and PyTorch does not.
    keeps_truth = is_view(node) or _GIVES_TRUTH.fullmatch(operator_name(node))
    if results[0].dtype == torch.bool and not keeps_truth:
        raise UnsupportedError("it computes with truth values")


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
        if (layout.shape, getattr(torch, layout.dtype)) != (shape, stored_type(result)):
            raise UnsupportedError(f"the language's operator gives {layout.dtype}{[*layout.shape]}")
