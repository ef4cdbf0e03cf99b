"""A whole model as one graph, traced without running it."""

import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch._dynamo.exc import BackendCompilerFailed, Unsupported
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import ConstDictVariable, ListVariable, TensorVariable
from torch.fx import Graph, GraphModule, Node

from fusec._literals import literal
from fusec.errors import UnsupportedError
from fusec.pytorch.assignments import is_assignment, spell_out_numbers
from fusec.pytorch.effects import is_constant, is_counter, own_name
from fusec.pytorch.group import Group
from fusec.pytorch.lowering import lower
from fusec.pytorch.resizing import traced_as_in_eager
from fusec.pytorch.support import find_refusals, list_refusals
from fusec.pytorch.values import is_call, is_scalar, is_tensor, value_of
from fusec.pytorch.writes import functionalise


@dataclass(frozen=True)
class Trace:
    graph: Graph
    group: Group
    inputs: list[Node]
    """One for each tensor that the model was called with."""
    arguments: dict[str, object]
    """What each of the graph's inputs was, by its name."""


class _Captured(Exception):
    """Ends the call before it can change the model."""


def trace(
    model: Callable[..., Any], inputs: Sequence[Any], tensors: Sequence[Tensor], seen: list[Tensor]
) -> Trace:
    """`tensors` are those in `inputs`, at any depth.

    `seen` gets them as Dynamo saw them, with their symbolic sizes, even if the model then raises.
    """
    graph, arguments, replaced = _capture(model, inputs, tensors, seen)
    group, given = _whole_group(graph)
    # A count of batches is lost too, but no result reads it.
    read = {node.name for node in group.parameters}
    lost = [place for name, place in replaced.items() if name in read or _is_state(arguments[name])]
    if lost:
        raise UnsupportedError(
            f"the model replaces {', '.join(lost)}, which its next call would read; "
            "pass such state in, and return its new value"
        )
    return Trace(graph, group, given, arguments)


def _is_state(argument: object) -> bool:
    return isinstance(argument, Tensor) and not is_counter(argument)


def _capture(
    model: Callable[..., Any], inputs: Sequence[Any], tensors: Sequence[Tensor], seen: list[Tensor]
) -> tuple[Graph, dict[str, object], dict[str, str]]:
    def stop(module: GraphModule, arguments: Sequence[object]) -> NoReturn:
        graph = Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        names = (node.name for node in graph.find_nodes(op="placeholder"))
        named = dict(zip(names, arguments, strict=True))
        raise _Captured(graph, named, _replaced(named))

    def look(context: Any) -> None:
        proxies = context.get_local("declared").as_proxy()
        seen[:] = [value_of(proxy.node) for proxy in proxies]

    def call(arguments: Sequence[Any], declared: Sequence[Tensor]) -> Any:
        comptime(look)
        # Dynamo's graph gives each new tensor once, in an order of its own.
        results = model(*arguments)
        results = results if isinstance(results, tuple | list) else [results]
        # An input that the model ignores must still show in the graph.
        return _mark_results(*results, inputs=declared)

    # Dynamo keeps its record of earlier compilations with the code object.
    fresh = types.FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
    try:
        with (
            torch.no_grad(),
            traced_as_in_eager(),
            torch._dynamo.config.patch(suppress_errors=False),
        ):
            torch.compile(fresh, backend=stop, fullgraph=True, dynamic=False)(inputs, tensors)
    except BackendCompilerFailed as failure:
        if not isinstance(failure.inner_exception, _Captured):
            raise
        graph, arguments, replaced = failure.inner_exception.args
        return graph, arguments, replaced
    except Unsupported as failure:
        reason = str(failure).partition("\n")[0]
        raise UnsupportedError(
            f"PyTorch cannot trace the model as one graph: {reason}"
        ) from failure
    raise UnsupportedError("PyTorch did not trace the model; is torch.compile disabled?")


def _replaced(arguments: Mapping[str, object]) -> dict[str, str]:
    """Where the model reads a tensor and puts another. Dynamo does that outside the graph."""
    output: Any = InstructionTranslator.current_tx().output
    examples = {
        node.meta["grapharg"].source.name: value_of(node)
        for node in output.graph.find_nodes(op="placeholder")
    }
    assigned = tuple(_assigned(output.side_effects, examples))
    places = {
        name: argument.source.name
        for argument, (name, value) in zip(output.graphargs, arguments.items(), strict=True)
        if isinstance(value, Tensor)
    }
    return {
        name: place.replace("L['model']", "model")
        for name, place in places.items()
        if any(place == each or place.startswith((f"{each}[", f"{each}.")) for each in assigned)
    }


def _assigned(effects: Any, examples: Mapping[str, object]) -> Iterator[str]:
    def is_put_back(place: str, variable: Any) -> bool:
        """As `self.position += 1` does, after its write in place."""
        is_tensor = isinstance(variable, TensorVariable)
        return is_tensor and value_of(variable.as_proxy().node) is examples.get(place, False)

    for owner in effects._get_modified_vars():
        if owner.source is None:
            continue
        place = owner.source.name
        for name, variable in effects.store_attr_mutations.get(owner, {}).items():
            if not is_put_back(f"{place}.{name}", variable):
                yield f"{place}.{name}"
        if isinstance(owner, ListVariable):
            yield place
        elif isinstance(owner, ConstDictVariable):
            items: Any = owner.items
            for key in (key for key in items if key.vt.is_python_constant()):
                item, source = f"{place}[{key.vt.as_python_constant()!r}]", items[key].source
                if (source is None or source.name != item) and not is_put_back(item, items[key]):
                    yield item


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

    with torch.no_grad():
        spell_out_numbers(graph)
        lower(graph)
    functionalise(graph, None, assigns=True)
    refusals = {n: why for n, why in find_refusals(graph, None).items() if not is_assignment(n)}
    # The caller counts batches, and a spec has no gradients to switch off.
    obstacles = {
        node: reason
        for node, reason in refusals.items()
        if not (is_scalar(node) or is_constant(node) or _is_bookkeeping(node))
    }
    obstacles |= {
        node: "it makes a Python number of a tensor's data; use the tensor itself"
        for node in refusals
        if own_name(node) in ("item", "_local_scalar_dense") and node.users
    }
    if obstacles:
        lines = list_refusals(obstacles)
        raise UnsupportedError("\n".join(["a spec cannot express:", *lines]))
    for node in _returned(output):
        if not literal(value_of(node).dtype):
            raise UnsupportedError(f"a result is of type {value_of(node).dtype}")
    calls = [node for node in graph.nodes if is_call(node) and node not in refusals]
    return Group(calls, _returned(output)), inputs


def _returned(output: Node) -> list[Any]:
    (results,) = output.args
    return list(results) if isinstance(results, tuple) else []


def _is_bookkeeping(node: Node) -> bool:
    if own_name(node) in ("_set_grad_enabled", "_enter_autocast", "_exit_autocast"):
        return True
    counts = is_tensor(node) and is_counter(value_of(node)) and not node.users
    return counts and all(len(each.users) == 1 for each in node.all_input_nodes[:1])
