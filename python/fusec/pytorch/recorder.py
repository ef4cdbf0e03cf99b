"""The ATen operators that a piece of Python runs, on tensors without data."""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from fusec.pytorch.effects import ATEN, DROPOUTS, VIEW, overwritten
from fusec.pytorch.operators import is_in_table
from fusec.pytorch.values import (
    NEEDS_GRADIENT,
    SYMBOLIC,
    is_plain,
    is_tensor,
    needs_gradient,
    size_node,
    value_of,
    with_value,
)

aten = torch.ops.aten

# A longer definition, such as that of `lstm`, is not what PyTorch runs on a GPU.
_MOST_STEPS = 8


class Untraceable(Exception):
    """The code does something that a list of ATen operators would not."""


@dataclass(frozen=True)
class Step:
    op: OpOverload
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any

    @property
    def is_view(self) -> bool:
        shared = _memory(self.result) & _memory([self.args, self.kwargs])
        return bool(shared) and not self.op._schema.is_mutable


def record(function: Callable[[], Any]) -> tuple[Any, list[Step]]:
    """Without autograd above it, the recorder sees `linear` and the like whole."""
    recorder = _Recorder(torch._C._dispatch_tls_local_exclude_set())
    with enable_python_dispatcher(), torch._C._AutoDispatchBelowADInplaceOrView(), recorder:
        return function(), recorder.steps


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _memory(tree: object) -> set[torch.UntypedStorage]:
    return {tensor.untyped_storage() for tensor in _tensors(tree)}


class _Recorder(TorchDispatchMode):
    def __init__(self, excluded: Any, is_trial: bool = False) -> None:
        """A trial gives up after a few computations, or at an operator that the table lacks."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.excluded = excluded.add(torch._C.DispatchKey.Functionalize)
        self.is_trial = is_trial
        self.steps: list[Step] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if op.namespace == "prim" or name.startswith("sym_"):
            return op(*args, **kwargs)
        if op.namespace != "aten" or torch.Tag.inplace_view in op.tags:
            raise Untraceable
        if op is aten.new_empty.default:
            # It then need not wait for its argument, nor need the draws that fill it.
            form = {"dtype": args[0].dtype, "device": args[0].device}
            given = {key: value for key, value in kwargs.items() if value is not None}
            return self._run(aten.empty.memory_format, *args[1:], **form | given)
        if name[:-1] in DROPOUTS:
            # Functionalisation would take it apart into a draw and a product.
            dropped = self.__torch_dispatch__(getattr(aten, name[:-1]).default, (), args, kwargs)
            return (
                args[0] if dropped is args[0] else self._run(aten.copy_.default, args[0], dropped)
            )
        if not is_in_table(name):
            if (result := self._by_definition(op, args, kwargs)) is not NotImplemented:
                return result
            if self.is_trial and not is_in_table(name.removesuffix("_")):
                raise Untraceable
        return self._run(op, *args, **kwargs)

    def _by_definition(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Sees through what PyTorch defines by the table's operators, such as `mT` and `diff`."""
        if not op._can_decompose() or _is_dropout(op):
            return NotImplemented
        trial = _Recorder(self.excluded, is_trial=True)
        try:
            with trial:
                result = op.decompose(*args, **kwargs)
        except Untraceable:
            return NotImplemented
        self._add(trial.steps)
        return result

    def _run(self, op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
        as_in_eager = torch._C._ForceDispatchKeyGuard(
            torch._C._dispatch_tls_local_include_set(), self.excluded
        )
        # PyTorch's Python version of an idle dropout makes a copy, and its own gives the input.
        dispatcher = no_python_dispatcher() if _is_dropout(op) else nullcontext()
        with as_in_eager, torch._C._DisableAutocast(), dispatcher:
            result = op(*args, **kwargs)
        tensors = _tensors(result)
        if not tensors or not all(map(is_plain, tensors)):
            raise Untraceable
        if op._schema.is_mutable or not any(result is argument for argument in args):
            self._add([Step(op, args, kwargs, result)])
        elif op is aten.contiguous.default or any(map(_is_order, [*args, *kwargs.values()])):
            # It may yet copy: PyTorch's kernels do not always give the predicted strides.
            result = self._run(aten.alias.default, result)
            self.steps[-1] = Step(op, args, kwargs, result)
        return result

    def _add(self, steps: Iterable[Step]) -> None:
        self.steps += steps
        if self.is_trial and sum(not step.is_view for step in self.steps) > _MOST_STEPS:
            raise Untraceable


def _is_dropout(op: OpOverload) -> bool:
    return "dropout" in op.__name__


def _is_order(argument: object) -> bool:
    return isinstance(argument, torch.memory_format)


def insert(steps: Sequence[Step], result: Any, origin: Node, known: Iterable[Node]) -> Any:
    """Puts the steps before `origin`, and gives `result` as nodes. They may read `known` nodes."""
    graph, previous = origin.graph, origin.prev
    nodes: dict[object, Node] = {}
    for node in dict.fromkeys(known):
        if nodes.setdefault(_identity(value_of(node)), node) is not node and is_tensor(node):
            raise Untraceable

    def node_for(value: Any) -> Node | int:
        if isinstance(value, torch.SymInt) and value.node.expr.is_number:
            return int(value.node.expr)
        if found := nodes.get(_identity(value)):
            return found
        if isinstance(value, torch.SymInt) and (found := size_node(graph, value)):
            return nodes.setdefault(_identity(value), found)
        raise Untraceable

    def as_nodes(tree: Any) -> Any:
        return pytree.tree_map_only(Tensor | SYMBOLIC, node_for, tree)

    try:
        with graph.inserting_before(origin):
            for step in steps:
                args, kwargs = as_nodes((tuple(step.args), step.kwargs))
                if step.op is aten.copy.default:
                    node = graph.call_function(overwritten, args[:2])
                else:
                    node = graph.call_function(step.op, args, kwargs)
                with_value(node, step.result).meta |= {ATEN: True, VIEW: step.is_view}
                node.meta["stack_trace"] = origin.meta.get("stack_trace")
                for part in _parts(node):
                    is_real = value_of(part).is_floating_point()
                    part.meta[NEEDS_GRADIENT] = is_real and needs_gradient(origin)
                    # The result of `add_` is the tensor that it wrote to, which has its node.
                    nodes.setdefault(_identity(value_of(part)), part)
            return as_nodes(list(result) if isinstance(result, tuple) else result)
    except Untraceable:
        erase_between(previous, origin)
        raise


def nodes_between(first: Node, last: Node) -> list[Node]:
    found = []
    while (first := first.next) is not last:
        found.append(first)
    return found


def erase_between(first: Node, last: Node) -> None:
    for node in reversed(nodes_between(first, last)):
        node.graph.erase_node(node)


def _identity(value: object) -> object:
    return (type(value), value.node.expr) if isinstance(value, SYMBOLIC) else id(value)


def _parts(node: Node) -> list[Node]:
    """The node, or one for each tensor in its tuple."""
    if is_tensor(node):
        return [node]
    return [
        with_value(node.graph.call_function(operator.getitem, (node, position)), tensor)
        for position, tensor in enumerate(value_of(node))
        if tensor is not None
    ]
