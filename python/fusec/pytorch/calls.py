"""One node of a graph as a call in the language."""

import inspect
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional as F

from fusec.errors import UnsupportedError
from fusec.pytorch.values import (
    is_ever_written,
    is_tensor,
    is_tuple,
    memory_of,
    tensors_of,
    value_of,
)

_MODULES = [F, torch, torch.special, torch._C._nn, operator]

# fmt: off
_SYNONYMS = {
    "absolute": "abs", "and": "logical_and", "arccos": "acos", "arcsin": "asin", "arctan": "atan",
    "concatenate": "cat", "divide": "div", "expit": "sigmoid", "floordiv": "floor_divide",
    "invert": "logical_not", "log_sigmoid": "logsigmoid", "mod": "remainder", "multiply": "mul",
    "negative": "neg", "or": "logical_or", "subtract": "sub", "swapaxes": "transpose",
    "true_divide": "div", "truediv": "div", "xor": "logical_xor",
}
_ASSIGNMENTS = {
    operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ifloordiv,
    operator.imod, operator.ipow, operator.iand, operator.ior, operator.ixor,
}
# fmt: on

CONVERSIONS = {"to", "type", "type_as", "float", "half", "bfloat16"}
_MATRIX_PRODUCTS = {"linear", "matmul", "mm", "bmm", "mv", "dot", "addmm"}
# Built-in functions to which modules pass every default.
_HAS_SCHEMA = re.compile(r"(conv|conv_transpose|avg_pool|max_pool)\dd|linear|dropout_?|gelu")
_PARAMETER_NAMES = {"self": "input", "train": "training"}
# A result's device and strides are set where it leaves a spec.
_IGNORED_KEYWORDS = {"_stacklevel", "device", "inplace", "layout", "memory_format", "requires_grad"}

# A mark on the calls that worked in place, and now give a new tensor.
OUT_OF_PLACE = "fusec_out_of_place"


@dataclass(frozen=True)
class Call:
    name: str
    arguments: list[Any]
    """Nodes, calls and Python's values, also in lists and slices."""
    keywords: dict[str, Any] = field(default_factory=dict)
    updates: list[Node] = field(default_factory=list)
    """The running statistics that it changes."""

    def nodes(self) -> Iterator[Node]:
        """Once for each mention."""
        pending = [*self.arguments, *self.keywords.values()][::-1]
        while pending:
            item = pending.pop()
            if isinstance(item, Node):
                yield item
            elif isinstance(item, Call):
                yield from item.nodes()
            elif isinstance(item, list | tuple):
                pending += reversed(item)
            elif isinstance(item, slice):
                pending += [item.step, item.stop, item.start]


def own_name(node: Node) -> str:
    """The name of the function or method, as PyTorch has it."""
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")


def operator_name(node: Node) -> str:
    """The name that the language would have for it."""
    name = own_name(node)
    name = name[1:] if _is_assignment(node) else name.strip("_").removeprefix("special_")
    return _SYNONYMS.get(name, name)


def product_kind(node: Node) -> str | None:
    """Which of PyTorch's TF32 switches governs it: "conv" or "matmul"."""
    name = operator_name(node)
    return "conv" if name.startswith("conv") else "matmul" if name in _MATRIX_PRODUCTS else None


def is_in_place(node: Node) -> bool:
    """Whether it overwrites its first argument."""
    if node.op == "call_function" and own_name(node) in ("and_", "or_"):
        return False
    if _is_assignment(node):
        return is_tensor(node.args[0])
    if re.fullmatch(r"[a-z]\w*[^_]_", own_name(node)):
        return True
    return bool(_bind(node).get("inplace", (False,))[0]) and not _is_idle_dropout(node)


def is_item(node: Node) -> bool:
    """Whether it takes one tensor from a tuple."""
    return node.target is operator.getitem and is_tuple(node.all_input_nodes[0])


def is_view(node: Node) -> bool:
    """Whether its result lies in an argument's memory, which it leaves as it is."""
    if is_item(node):
        return is_view(node.all_input_nodes[0])
    return bool(memory_of(node) & memory_of(*node.all_input_nodes)) and not (
        is_in_place(node) or OUT_OF_PLACE in node.meta or "out" in node.kwargs
    )


def is_constant(node: Node) -> bool:
    """Whether it is `torch.tensor(number)`, and stays that."""
    return (
        node.target is torch.tensor
        and len(node.args) == 1
        and isinstance(node.args[0], int | float)
        and not value_of(node).requires_grad
        and not is_ever_written(value_of(node))
        and value_of(node).constant is not None
    )


def is_random(node: Node) -> bool:
    return operator_name(node).startswith("dropout") and not _is_idle_dropout(node)


def _is_idle_dropout(node: Node) -> bool:
    if not operator_name(node).startswith("dropout"):
        return False
    bound = {name: value for name, (value, _) in _bind(node).items()}
    return bound.get("training") is False or bound.get("p") == 0


def _is_assignment(node: Node) -> bool:
    return any(node.target is assignment for assignment in _ASSIGNMENTS)


def _is_pytorchs(node: Node) -> bool:
    if node.op == "call_method":
        return True
    names = own_name(node), own_name(node).removeprefix("special_")
    # The functions of these names in `torch` order their arguments unlike those in `F`.
    modules = [F] if names[0] in ("batch_norm", "instance_norm") else _MODULES
    return any(vars(module).get(name) is node.target for module in modules for name in names)


def _parameters(node: Node) -> list[tuple[str, object]]:
    """The names and defaults of a function's parameters, where PyTorch tells them."""
    name, required = own_name(node), inspect.Parameter.empty
    if node.op != "call_function" or not _is_pytorchs(node):
        return []
    if _HAS_SCHEMA.fullmatch(name) and (not inspect.isfunction(node.target) or "pool" in name):
        packet = getattr(torch.ops.aten, name)
        schema = getattr(packet, "default" if hasattr(packet, "default") else "input")._schema
        return [
            (
                _PARAMETER_NAMES.get(argument.name, argument.name),
                _merged(argument.default_value) if argument.has_default_value() else required,
            )
            for argument in schema.arguments
        ]
    if not inspect.isfunction(node.target):
        return []
    parameters = inspect.signature(node.target).parameters.values()
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
        return []
    return [(parameter.name, parameter.default) for parameter in parameters]


def _merged(value: object) -> object:
    """2 for (2, 2)."""
    same = isinstance(value, list | tuple) and len(set(value)) == 1
    return value[0] if same and isinstance(value, list | tuple) else value


def _bind(node: Node) -> dict[str, tuple[Any, object]]:
    """Each parameter's argument and default. Empty if PyTorch does not tell the parameters."""
    parameters = _parameters(node)
    if not parameters or len(node.args) > len(parameters):
        return {}
    given = dict(zip((name for name, _ in parameters), node.args, strict=False))
    given |= {_PARAMETER_NAMES.get(name, name): value for name, value in node.kwargs.items()}
    bound = {name: (given.pop(name, default), default) for name, default in parameters}
    return bound | {name: (value, False) for name, value in given.items()}


def _tidy_call(node: Node) -> Call:
    """The call as people write it: tensors in order, settings by keyword, and no defaults."""
    name, bound = operator_name(node), _bind(node)
    if not bound:
        return Call(name, list(node.args), dict(node.kwargs))
    call = Call(name, [])
    for position, (parameter, (value, default)) in enumerate(bound.items()):
        if re.match("conv|avg_pool|max_pool", name):
            value = _merged(value)
        in_order = position == len(call.arguments)
        if in_order and (default is inspect.Parameter.empty or is_tensor(value)):
            call.arguments.append(value)
        elif value != default:
            call.keywords[parameter] = value
    if any(bound[flag][0] for flag in ("training", "use_input_stats") if flag in bound):
        statistics = (bound[name][0] for name in ("running_mean", "running_var") if name in bound)
        call.updates.extend(filter(is_tensor, statistics))
    return call


def _gives_values_and_indices(node: Node) -> bool:
    return operator_name(node) in ("max", "min") and is_tuple(node)


def _respelled(node: Node, call: Call) -> Call:
    """Covers the few calls that the language writes differently."""
    name, arguments = call.name, call.arguments
    if name in (*CONVERSIONS, "contiguous") and is_view(node):
        return Call("", arguments[:1])
    if name in CONVERSIONS:
        return Call("to", [arguments[0], value_of(node).dtype])
    if name in ("view_as", "reshape_as"):
        return Call("reshape", [arguments[0], list(value_of(node).shape)])
    if name == "where" and node.op == "call_method" and len(arguments) > 1:
        return replace(call, arguments=[arguments[1], arguments[0], *arguments[2:]])
    if name in ("add", "sub", "addmm") and len(arguments) > (3 if name == "addmm" else 2):
        raise UnsupportedError("its factors are not given by keyword")
    if _gives_values_and_indices(node):
        if any(user.args[1:] != (0,) and (user.users or not is_item(user)) for user in node.users):
            raise UnsupportedError("its indices are used")
        return replace(call, name=f"a{name}")
    if is_item(node) and _gives_values_and_indices(arguments[0]):
        return Call("", arguments[:1])
    return call


def _with_types(node: Node, call: Call) -> Call:
    """Writes out the conversions that type promotion and autocast make."""
    if not is_tensor(node) or call.name == "to" or not value_of(node).is_floating_point():
        return call
    dtype = value_of(node).dtype
    if product_kind(node):
        arguments = [
            Call("to", [argument, dtype])
            if is_tensor(argument) and value_of(argument).dtype != dtype
            else argument
            for argument in call.arguments
        ]
        call = replace(call, arguments=arguments)
        operands = {
            tensor.dtype for tensor in tensors_of(*filter(is_tensor, call.keywords.values()))
        }
    else:
        operands = {tensor.dtype for tensor in tensors_of(*node.all_input_nodes)}
    harmless = {dtype, torch.bool} if dtype == torch.float32 else {dtype}
    return call if operands <= harmless else Call("to", [call, dtype], updates=call.updates)


def translate(node: Node) -> Call:
    """The call need not be one that the language has. A call without a name is its argument."""
    if is_constant(node):
        return Call("full", [[], value_of(node).constant.item()])
    if node.target is getattr and node.args[1] in ("T", "mT") and value_of(node).ndim >= 2:
        last_two = node.args[1] == "mT" or value_of(node).ndim == 2
        axes = [-2, -1] if last_two else reversed(range(value_of(node).ndim))
        return Call("transpose" if last_two else "permute", [node.args[0], *axes])
    if node.op == "call_module" or not _is_pytorchs(node):
        raise UnsupportedError("the language has no such operator")
    call = _tidy_call(node)
    keywords = {name: v for name, v in call.keywords.items() if name not in _IGNORED_KEYWORDS}
    return _with_types(node, _respelled(node, replace(call, keywords=keywords)))
