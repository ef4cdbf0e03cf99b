"""What a node does besides giving a value."""

import math
import operator
from collections.abc import Sequence

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from fusec.pytorch.values import (
    hint,
    is_call,
    is_ever_written,
    is_scalar,
    is_tuple,
    tensors_of,
    value_of,
)

# A mark on the nodes whose result PyTorch put in an argument's memory, which it left as it was.
VIEW = "fusec_view"
# A mark on the nodes that the recorder made.
ATEN = "fusec_aten"

ATTENTION = "scaled_dot_product_attention"
DROPOUTS = {"dropout", "feature_dropout"}
CONVERSIONS = {"to", "_to_copy", "type_as"}
_MOVES = {*CONVERSIONS, "clone", "contiguous", "copy", "fill", "setitem", "tensor", "zero"}
_BROADCASTS = {"broadcast_to", "copy_", "expand", "expand_as", "fill_", "overwritten", "unfold"}
# Each number of a constant adds a step to its kernel.
_MOST_CONSTANTS = 16


def overwritten(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """Stands for `aten.copy`, which has no derivative."""
    return old.clone().copy_(new)


def gradient(
    outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], given: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor]:
    """Stands for the language's `grad`."""
    pairs = [(y, dy) for y, dy in zip(outputs, given, strict=True) if y.requires_grad]
    if not pairs:
        return list(map(torch.zeros_like, inputs))
    ys, dys = zip(*pairs, strict=True)
    return torch.autograd.grad(ys, inputs, dys, create_graph=True, materialize_grads=True)


def softmax_state(result: torch.Tensor) -> Sequence[torch.Tensor]:
    """Stands for the language's. PyTorch's own backward pass reads none of it."""
    return [result] * 3


def with_softmax_state(result: torch.Tensor, *state: torch.Tensor) -> torch.Tensor:
    """Stands for the language's."""
    return result


def own_name(node: Node) -> str:
    """The name of the operator, function or method, as PyTorch has it."""
    target = getattr(node.target, "overloadpacket", node.target)
    return target if isinstance(target, str) else getattr(target, "__name__", "")


def is_aten(node: Node) -> bool:
    """Whether it is an operator whose effects PyTorch declares. Other calls may do anything."""
    return ATEN in node.meta


def is_item(node: Node) -> bool:
    """Whether it takes one tensor from a tuple."""
    source = node.args[0] if node.target is operator.getitem else None
    return isinstance(source, Node) and is_tuple(source)


def is_view(node: Node) -> bool:
    return is_view(node.all_input_nodes[0]) if is_item(node) else bool(node.meta.get(VIEW))


def writes_first_argument(target: object) -> bool:
    """Whether it is an operator such as `add_`, which writes to nothing else."""
    arguments = target._schema.arguments if isinstance(target, OpOverload) else []
    return [i for i, argument in enumerate(arguments) if argument.is_write] == [0]


def is_constant(node: Node) -> bool:
    """Whether it is `torch.tensor` of a few numbers, and stays that."""
    return (
        node.target is torch.tensor
        and len(node.args) == 1
        and all(isinstance(each, int | float) for each in tree_leaves(node.args))
        and 0 < value_of(node).numel() <= _MOST_CONSTANTS
        and not value_of(node).requires_grad
        and not is_ever_written(value_of(node))
        and (value_of(node).ndim > 0 or value_of(node).constant is not None)
    )


def is_dropout(node: Node) -> bool:
    if is_aten(node) and own_name(node) == ATTENTION:
        return bool(node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p"))
    return is_aten(node) and own_name(node) in DROPOUTS


def may_draw(node: Node) -> bool:
    """Whether it may take numbers from PyTorch's generator."""
    if is_aten(node):
        return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_call(node) and not (is_scalar(node) or is_item(node) or is_constant(node))


def is_barrier(node: Node) -> bool:
    """Whether it may change how later calls work, as `no_grad` and `autocast` do."""
    return is_call(node) and not tensors_of(node) and not is_scalar(node)


def is_counter(tensor: torch.Tensor) -> bool:
    """As `num_batches_tracked` is."""
    return tensor.ndim == 0 and tensor.dtype == torch.int64


def is_arithmetic(node: Node) -> bool:
    """Whether the call does more than view, move or count."""
    name, results = own_name(node), tensors_of(node)
    operands = tensors_of(*node.all_input_nodes)
    moves = name in _MOVES or name.strip("_") in _MOVES or node.target is overwritten
    counts = bool(results) and all(map(is_counter, results)) and not any(t.ndim for t in operands)
    makes_room = name.removeprefix("new_").startswith("empty")
    return bool(results or operands) and not (
        moves or counts or makes_room or is_scalar(node) or is_item(node) or is_view(node)
    )


def broadcast_operand(node: Node) -> Node | None:
    """The tensor whose elements it repeats, if it is such a view or copy."""
    if not is_aten(node) or own_name(node) not in _BROADCASTS:
        return None
    source = node.args[0 if is_view(node) else 1]
    return source if isinstance(source, Node) and _count(source) < _count(node) else None


def _count(node: Node) -> int:
    return sum(math.prod(map(hint, tensor.shape)) for tensor in tensors_of(node))


def erase_unused(graph: Graph) -> None:
    """Erases only numbers, constants, views and items of tuples, which surely have no effects."""
    for node in reversed(graph.nodes):
        if is_call(node) and not node.users and value_of(node) is not None:
            is_number = is_scalar(node) and (
                own_name(node) == "item" or not tensors_of(*node.all_input_nodes)
            )
            if is_number or is_constant(node) or is_item(node) or (is_aten(node) and is_view(node)):
                graph.erase_node(node)
