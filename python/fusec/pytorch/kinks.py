"""Where TF32 would move values across the kinks of a gradient, and cuDNN would not."""

from torch.fx import Node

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
    """Whether it has kinks, and no product but convolutions with very few channels."""
    has_kinks = not {call.name for call in group.calls.values()}.isdisjoint(_KINKS.split())
    return has_kinks and all(map(_is_shallow_convolution, filter(switch_of, group.calls)))


def _is_shallow_convolution(node: Node) -> bool:
    if product_kind(node) != "conv":
        return False
    weight = value_of(factors_of(node)[1])
    channels = value_of(node).shape[1 - weight.ndim]
    return hint(weight.numel()) <= _MOST_SHALLOW_TERMS * hint(channels)
