"""Where TF32 would move values across the kinks of a gradient, and cuDNN would not."""

from torch.fx import Node

from fusec.pytorch.calls import arguments_of
from fusec.pytorch.flow import factors_of
from fusec.pytorch.group import Group, switch_of
from fusec.pytorch.operators import product_kind
from fusec.pytorch.values import hint, value_of

_MOST_SHALLOW_TERMS = 200
_KINKS = """
    abs amax amin clamp clamp_max clamp_min hardshrink hardsigmoid hardswish hardtanh leaky_relu max
    max_pool1d max_pool2d max_pool3d maximum min minimum prelu relu relu6 selu softshrink threshold
    where
"""


def trains_without_tf32(group: Group) -> bool:
    """Whether it has kinks, and no product but convolutions with few or unaligned channels."""
    has_kinks = not {call.name for call in group.calls.values()}.isdisjoint(_KINKS.split())
    return has_kinks and all(map(_fills_no_instruction, filter(switch_of, group.calls)))


def _fills_no_instruction(node: Node) -> bool:
    if product_kind(node) != "conv":
        return False
    weight = value_of(factors_of(node)[1])
    terms = hint(weight.numel()) // max(hint(value_of(node).shape[1 - weight.ndim]), 1)
    has_groups = arguments_of(node)["groups"] > 1
    return terms <= _MOST_SHALLOW_TERMS or (has_groups and terms % 4 != 0)
