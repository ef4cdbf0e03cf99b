"""What is known about a node. Each result is recorded as a tensor without data."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import sympy
import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Graph, Node

Size: TypeAlias = int | torch.SymInt
Bindings: TypeAlias = Mapping[sympy.Symbol, int]

SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool

# Keys of a node's `meta`.
NEEDS_GRADIENT = "fusec_needs_gradient"
VARIABLE = "fusec_variable"
"""The name that the model's code gave the value."""
ROLE = "fusec_role"
"""What a parameter of a backward pass is called."""
BLANK = "fusec_blank"
"""A mark on the inputs of a backward pass whose values were not saved."""
MEAN = "fusec_mean"
"""Of a norm's variance: the node of its mean."""
BY_VALUE = "fusec_by_value"
"""A mark on the integers that are no sizes."""


def value_of(node: Node) -> Any:
    return node.meta.get("example_value")


def with_value(node: Node, value: object) -> Node:
    node.meta["example_value"] = value
    return node


def needs_gradient(node: Node) -> bool:
    return bool(node.meta.get(NEEDS_GRADIENT))


def items_of(node: Node) -> Sequence[Any]:
    value = value_of(node)
    return value if isinstance(value, tuple | list) else [value]


def tensors_of(*nodes: Node) -> list[Tensor]:
    return [item for node in nodes for item in items_of(node) if isinstance(item, Tensor)]


def is_tensor(argument: object) -> bool:
    return isinstance(argument, Node) and isinstance(value_of(argument), Tensor)


def is_real(node: Node) -> bool:
    return is_tensor(node) and bool(value_of(node).is_floating_point())


def is_varying_number(node: Node) -> bool:
    """Whether it is a Python number that a spec takes as a parameter."""
    return isinstance(value_of(node), torch.SymFloat) or BY_VALUE in node.meta


def is_tuple(node: Node) -> bool:
    """Whether the node gives several tensors."""
    return not is_tensor(node) and bool(tensors_of(node))


def is_scalar(node: Node) -> bool:
    """Whether the node gives a Python number, or a list of them such as a shape."""
    return all(isinstance(item, SYMBOLIC | int | float) for item in items_of(node))


def is_call(node: Node) -> bool:
    return node.op.startswith("call_")


def state_name(node: Node) -> str | None:
    """`weight` for the input that Dynamo calls `L_self_modules_conv_parameters_weight_`."""
    found = re.fullmatch(r".*_(?:parameters|buffers)_(\w+)", str(node.target))
    return found[1] if found else None


def is_plain(tensor: Tensor) -> bool:
    """Whether its shape and strides say where its elements are."""
    return (
        type(tensor) is FakeTensor
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_neg())
    )


def memory_of(*nodes: Node) -> set[torch.UntypedStorage]:
    """Nodes whose memory overlaps are views of one tensor."""
    return {tensor.untyped_storage() for tensor in tensors_of(*nodes) if is_plain(tensor)}


def is_ever_written(tensor: Tensor) -> bool:
    """Whether the graph may change it in place."""
    return tensor.is_inference() or tensor._version > 0


def is_channels_last(tensor: Tensor) -> bool:
    """Whether axis 1 lies last in memory, and that makes a difference."""
    axes = [axis for axis in range(tensor.ndim) if hint(tensor.shape[axis]) > 1]
    order = sorted(axes, key=lambda axis: -hint(tensor.stride()[axis]))
    return order != axes and order == sorted(axes, key=lambda axis: axis == 1) and tensor.ndim > 2


def expression_of(size: Size | sympy.Expr) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.sympify(size)


def hint(size: Size) -> int:
    """The size in the example. Unlike `int(size)`, this does not tie the graph to it."""
    if not isinstance(size, torch.SymInt):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    # It came from data. A later call may have tied it to other sizes; an offset is only guessed.
    known = size.node.expr.xreplace(size.node.shape_env.backed_var_to_val)
    return int(known.xreplace(dict.fromkeys(known.free_symbols, 1)))


def example_number(number: object) -> float:
    """An integer as it is in the example, and 1 for a float."""
    return hint(number) if isinstance(number, torch.SymInt) else 1.0


def bytes_of(*nodes: Node) -> int:
    """In the example."""
    return sum(math.prod(map(hint, t.shape)) * t.dtype.itemsize for t in tensors_of(*nodes))


def evaluate(size: Size | sympy.Expr, bindings: Bindings) -> int:
    return size if isinstance(size, int) else int(expression_of(size).xreplace(bindings))


def symbols_of(nodes: Iterable[Node]) -> set[sympy.Symbol]:
    """The symbols in the nodes' integers, shapes and strides."""
    return _symbols_in(item for node in nodes for item in items_of(node))


def _symbols_in(items: Iterable[Any]) -> set[sympy.Symbol]:
    sizes: list[object] = []
    for item in items:
        plain = isinstance(item, Tensor) and is_plain(item)
        sizes += [*item.shape, *item.stride()] if plain else [item]
    symbolic = (size for size in sizes if isinstance(size, torch.SymInt))
    return {symbol for size in symbolic for symbol in expression_of(size).free_symbols}


def size_inputs(graph: Graph) -> dict[sympy.Symbol, Node]:
    """The graph's inputs that give the symbols their values."""
    inputs = {}
    for node in graph.find_nodes(op="placeholder"):
        value = value_of(node)
        is_known = isinstance(value, torch.SymInt) and value.node.hint is not None
        if is_known and expression_of(value).is_Symbol:
            inputs[expression_of(value)] = node
    return inputs


def example_bindings(graph: Graph) -> Bindings:
    return {symbol: hint(value_of(node)) for symbol, node in size_inputs(graph).items()}


def size_node(graph: Graph, value: Any) -> Node | None:
    """A new node that computes an integer or a shape from the graph's inputs, if they give it."""
    inputs = size_inputs(graph)
    symbols = sorted(_symbols_in(value if isinstance(value, tuple | list) else [value]), key=str)
    if not inputs.keys() >= set(symbols):
        return None
    sizes = tuple(inputs[symbol] for symbol in symbols)
    return with_value(graph.call_function(formula(value, symbols), (sizes,)), value)


def formula(value: Any, symbols: Sequence[sympy.Symbol]) -> Callable[[tuple[int, ...]], Any]:
    """Computes an integer or a shape from the values of `symbols`."""

    @lru_cache(maxsize=256)
    def size_from_symbols(sizes: tuple[int, ...]) -> Any:
        bindings = dict(zip(symbols, sizes, strict=True))
        if isinstance(value, tuple | list):
            return type(value)(evaluate(size, bindings) for size in value)
        return evaluate(value, bindings)

    return size_from_symbols
