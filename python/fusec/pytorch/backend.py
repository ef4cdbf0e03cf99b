"""torch.compile(model, backend="fusec")."""

import operator
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from fusec.errors import ArgumentError, UnsupportedError
from fusec.pytorch.effects import (
    broadcast_operand,
    erase_unused,
    is_arithmetic,
    is_counter,
    is_view,
)
from fusec.pytorch.forks import Fork
from fusec.pytorch.group import Group
from fusec.pytorch.heads import Heads, find_heads
from fusec.pytorch.integers import check_fills, pass_integers_by_value
from fusec.pytorch.lifetimes import Lifetimes
from fusec.pytorch.lowering import lower
from fusec.pytorch.options import Options
from fusec.pytorch.partition import partition, repeat_broadcasts
from fusec.pytorch.region import Launch, Region
from fusec.pytorch.replay import with_replays
from fusec.pytorch.resizing import trace_again_if_mistyped
from fusec.pytorch.scratch import offer_last_uses
from fusec.pytorch.support import (
    RAISES,
    faster_in_pytorch,
    find_refusals,
    first_error,
    list_refusals,
)
from fusec.pytorch.tape import choose_tape
from fusec.pytorch.transforms import BODY, checkpointed, copy_graph, only_directs
from fusec.pytorch.values import (
    Bindings,
    example_bindings,
    is_tensor,
    memory_of,
    needs_gradient,
    size_inputs,
    value_of,
)
from fusec.pytorch.writes import functionalise


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The entry point that PyTorch calls with each graph."""
    if mode not in (None, "default", "reduce-overhead"):
        raise ArgumentError(f"fusec has no mode {mode!r}; it has 'default' and 'reduce-overhead'")
    settings = Options.parse({"cuda_graphs": mode == "reduce-overhead", **(options or {})})
    trace_again_if_mistyped(module)
    graph = copy_graph(module)
    lower(graph)
    return _compile(module, graph, settings)


def _compile(module: GraphModule, graph: Graph, settings: Options) -> Callable[..., Any]:
    for node in graph.nodes:
        if BODY in node.meta:
            inner, body = node.meta[BODY]
            node.target = checkpointed(_compile(inner, body, replace(settings, cuda_graphs=False)))
    functionalise(graph, settings.device_type)
    pass_integers_by_value(graph)
    check_fills(graph)
    repeat_broadcasts(graph)
    refusals, heads = find_refusals(graph, settings.device_type), find_heads(graph)
    if not settings.strict:
        refusals |= faster_in_pytorch(graph)
    parts = partition(graph, refusals, heads)
    left = _left_to_pytorch(parts, refusals)
    if settings.strict and left:
        raise UnsupportedError("\n".join(["strict is set, but PyTorch would have to run:", *left]))
    steps = _with_regions(parts, heads, Lifetimes(graph), settings)

    bindings = example_bindings(graph)
    regions = [step for step in steps if isinstance(step, Region)]
    offer_last_uses(regions)
    launches = _compile_all(regions, bindings)

    # The first backward pass compiles those of all regions, side by side.
    @cache
    def compile_backward(is_last: bool) -> list[Launch | Exception]:
        found = [each.derivative(*each.usual_pattern) for each in regions if each.tape]
        return _compile_all([each.region for each in found if each.targets], bindings, is_last)

    for region in regions:
        region.before_backward = compile_backward
    if settings.explain:
        print(_explanation(launches, compile_backward(True), left), file=sys.stderr)
    function = GraphModule(module, _assemble(graph, steps)).forward
    return with_replays(function, graph, parts, settings) if settings.cuda_graphs else function


def _left_to_pytorch(steps: Sequence[Node | Group], refusals: Mapping[Node, str]) -> list[str]:
    reasons = {}
    for node in (step for step in steps if isinstance(step, Node)):
        if node in refusals and is_arithmetic(node) and not only_directs(node):
            if not refusals[node].startswith(RAISES):
                reasons[node] = refusals[node]
        elif (source := broadcast_operand(node)) and needs_gradient(source) and _is_summed(node):
            reasons[node] = "its gradient is a sum, and it is not inside a spec"
    return list_refusals(reasons)


def _is_summed(node: Node) -> bool:
    """Under `no_grad` a weight's view still claims a gradient, which nothing gives it."""
    if not is_view(node):
        return needs_gradient(node)
    users = (user.op == "output" or _is_summed(user) for user in node.users)
    return needs_gradient(node) and any(users)


def _with_regions(
    steps: Sequence[Node | Group],
    heads: Mapping[Node, Heads],
    lifetimes: Lifetimes,
    options: Options,
) -> list[Node | Region | Fork]:
    def heads_of(group: Group) -> Heads:
        return frozenset[Node]().union(*(heads.get(node, ()) for node in group.calls))

    made: list[Node | Region | Fork] = []
    # For each value, the heads of the next group whose gradient reaches it.
    later: dict[Node, Heads] = {}
    for step in reversed(steps):
        if isinstance(step, Node):
            made.append(step)
        elif tape := choose_tape(step, lifetimes):
            own, passed, forked = heads_of(step), [], []
            for position, node in enumerate(step.parameters):
                if node not in tape.flowing:
                    continue
                if later.get(node) and lifetimes.is_unchanged(node, next(iter(step.calls))):
                    # This backward pass can add the next one's gradient if it always runs after it.
                    if later[node] <= own:
                        passed.append(position)
                    else:
                        forked.append(node)
                # A fork's gradient comes from the heads of both its users.
                later[node] = own | later[node] if node in forked else own
            region = Region(tape.group, options, tape, passed)
            made += [region, *(Fork(node, region) for node in forked)]
        else:
            made.append(Region(step, options))
    return made[::-1]


def _compile_all(
    regions: Sequence[Region], bindings: Bindings, is_last: bool = True
) -> list[Launch | Exception]:
    def compile_one(region: Region) -> Launch | Exception:
        return region.launch_for(tuple(bindings[symbol] for symbol in region.symbols), is_last)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(compile_one, regions))


def _explanation(
    forward: Sequence[Launch | Exception], backward: Sequence[Launch | Exception], left: list[str]
) -> str:
    def section(title: str, launches: Sequence[Launch | Exception]) -> list[str]:
        specs = [launch.spec for launch in launches if isinstance(launch, Launch)]
        return [f"fusec: specs for {title}: {len(specs)}\n", *specs]

    errors = [launch for launch in [*forward, *backward] if isinstance(launch, Exception)]
    left = [*left, *(f"  a whole spec: {first_error(error)}" for error in errors)]
    lines = section("this graph", forward)
    lines += section("its backward pass", backward) if backward else []
    lines += ["Left to PyTorch:", *left] if left else ["No arithmetic is left to PyTorch."]
    return "\n".join(lines)


def _assemble(old: Graph, steps: Sequence[Node | Region | Fork]) -> Graph:
    graph, sizes = Graph(), size_inputs(old)
    copies: dict[Node, Node] = {}
    # What the next regions take in place of a value, the nearest last.
    handed_on = defaultdict[Node, list[Node]](list)

    def take(node: Node) -> Node:
        return handed_on[node].pop() if handed_on[node] else copies[node]

    def sizes_for(region: Region) -> tuple[Node, ...]:
        return tuple(copies[sizes[symbol]] for symbol in region.symbols)

    def item(results: Node, position: int) -> Node:
        return graph.call_function(operator.getitem, (results, position))

    for step in steps:
        if isinstance(step, Node):
            copies[step] = graph.node_copy(step, copies.__getitem__)
            continue
        if isinstance(step, Fork):
            both = graph.call_function(step.run, (sizes_for(step.region), take(step.node)))
            handed_on[step.node] += [item(both, 1), item(both, 0)]
            continue
        flowing = step.tape.flowing if step.tape else ()
        inputs = [take(n) if n in flowing else copies[n] for n in step.group.parameters]
        results = graph.call_function(step.run, (sizes_for(step), *inputs))
        for position in step.used_outputs:
            if position < len(step.group.results):
                copies[step.outputs[position]] = item(results, position)
            else:
                handed_on[step.outputs[position]].append(item(results, position))
    erase_unused(graph)
    _count_at_once(graph)
    return graph


def _count_at_once(graph: Graph) -> None:
    """Each norm in training counts its batches, which would take a launch for each."""
    inputs = graph.find_nodes(op="placeholder")
    owners = Counter(memory for node in inputs for memory in memory_of(node))
    steps = [
        step
        for node in inputs
        if is_tensor(node) and is_counter(value_of(node)) and len(node.users) == 1
        if all(owners[memory] == 1 for memory in memory_of(node))
        for step in node.users
        if step.target is torch.ops.aten.add_.Tensor and not (step.kwargs or step.users)
        if step.args == (node, 1)
    ]
    if len(steps) > 1:
        with graph.inserting_before(max(steps)):
            graph.call_function(torch._foreach_add_, ([step.args[0] for step in steps], 1))
        for step in steps:
            graph.erase_node(step)
