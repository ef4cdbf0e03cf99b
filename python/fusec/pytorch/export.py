"""fusec.export: a whole model as one spec."""

import inspect
import re
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._dynamo.exc import BackendCompilerFailed, Unsupported
from torch.fx import Graph, GraphModule, Node

from fusec.errors import SpecError, UnsupportedError
from fusec.kernel import Kernel
from fusec.pytorch import rewrites
from fusec.pytorch.calls import is_constant, own_name
from fusec.pytorch.group import Group
from fusec.pytorch.naming import Open, identifier
from fusec.pytorch.support import find_refusals, list_refusals
from fusec.pytorch.values import example_bindings, is_call, is_scalar, is_tensor, value_of
from fusec.pytorch.writer import write_spec


class _Captured(Exception):
    """Ends the call before it can change the model."""


def export_spec(
    model: Callable[..., Any], example_inputs: Any, name: str | None, open_batch: bool
) -> str:
    model = getattr(model, "_orig_mod", model)
    given = example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs]
    # Marks go on aliases, not on the caller's tensors.
    inputs = [x.detach() if isinstance(x, Tensor) else x for x in given]
    for x in inputs:
        if open_batch and isinstance(x, Tensor) and x.ndim > 0:
            torch._dynamo.maybe_mark_dynamic(x, 0)
    graph, arguments = _capture(model, inputs)
    group, declared = _whole_group(graph)

    names = _names(model, inputs)
    tensors = {node: id(arguments[node.name]) for node in [*declared, *group.parameters]}
    order = sorted(tensors, key=lambda node: [*names, tensors[node]].index(tensors[node]))
    parameters = {node: names.get(tensors[node], _attribute(node)) for node in order}

    def write(name: str) -> str:
        return write_spec(
            group, example_bindings(graph), Open.BATCH, name=name, parameters=parameters
        )

    if name is not None and name != identifier(name):
        raise SpecError(f"found the name {name!r}, expected letters, digits and underscores")
    spec = write(name or _kernel_name(model))
    Kernel(spec, {"device": "reference"}, {})
    return spec


def _capture(model: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Graph, dict[str, object]]:
    """The graph, and what each of its inputs is."""

    def stop(module: GraphModule, arguments: Sequence[object]) -> NoReturn:
        graph = Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        names = (node.name for node in graph.find_nodes(op="placeholder"))
        raise _Captured(graph, dict(zip(names, arguments, strict=True)))

    def call(*arguments: Any) -> Any:
        # Dynamo's graph gives each new tensor once, in an order of its own.
        results = model(*arguments)
        # An input that the model ignores must still show in the graph.
        tensors = [x for x in arguments if isinstance(x, Tensor) and x.is_floating_point()]
        results = results if isinstance(results, tuple | list) else [results]
        return _mark_results(*results, inputs=tensors)

    # Dynamo keeps its record of earlier compilations with the code object.
    fresh = types.FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
    try:
        with torch.no_grad(), torch._dynamo.config.patch(suppress_errors=False):
            torch.compile(fresh, backend=stop, fullgraph=True, dynamic=False)(*inputs)
    except BackendCompilerFailed as failure:
        if not isinstance(failure.inner_exception, _Captured):
            raise
        graph, arguments = failure.inner_exception.args
        return graph, arguments
    except Unsupported as failure:
        reason = str(failure).partition("\n")[0]
        raise UnsupportedError(
            f"PyTorch cannot trace the model as one graph: {reason}"
        ) from failure
    raise UnsupportedError("PyTorch did not trace the model; is torch.compile disabled?")


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _mark_results(*results: Any, inputs: object) -> Tensor:
    return torch.empty(0)


def _whole_group(graph: Graph) -> tuple[Group, list[Node]]:
    """The group, and the model's inputs."""
    (marker,) = graph.find_nodes(op="call_function", target=_mark_results)
    (output,) = graph.find_nodes(op="output")
    output.args = (marker.args,)
    inputs: Any = marker.kwargs["inputs"]
    graph.erase_node(marker)
    if not output.args[0] or not all(map(is_tensor, _returned(output))):
        raise UnsupportedError("the model must return a tensor, or a tuple or list of tensors")

    rewrites.simplify(graph)
    refusals = find_refusals(graph, None)
    rewrites.make_out_of_place(graph, refusals)
    # A spec has no integers, so the caller counts batches, and it has no gradients to switch off.
    obstacles = {
        node: reason
        for node, reason in refusals.items()
        if not (is_scalar(node) or is_constant(node) or _is_bookkeeping(node))
    }
    if obstacles:
        lines = list_refusals(obstacles)
        raise UnsupportedError("\n".join(["a spec cannot express:", *lines]))
    calls = [node for node in graph.nodes if is_call(node) and node not in refusals]
    return Group(calls, _returned(output)), inputs


def _returned(output: Node) -> list[Any]:
    (results,) = output.args
    return list(results) if isinstance(results, tuple) else []


def _is_bookkeeping(node: Node) -> bool:
    if own_name(node) in ("_set_grad_enabled", "_enter_autocast", "_exit_autocast"):
        return True
    return is_tensor(node) and not node.users and value_of(node).dtype == torch.int64


def _names(model: Callable[..., Any], inputs: Sequence[Any]) -> dict[int, str]:
    """By the tensors' identities, in the order of the kernel's parameters."""
    function = model.forward if isinstance(model, torch.nn.Module) else model
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:
        declared = []
    given = [each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names = {id(x): name for x, name in zip(inputs, given + ["x"] * len(inputs), strict=False)}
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
