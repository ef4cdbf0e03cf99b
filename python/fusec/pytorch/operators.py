"""ATen's operators as calls in the language.

An operator that the table lacks stays with PyTorch, unless PyTorch defines it as another name for
one that it has. To add one, put its name in `_ALIKE` if the language takes the parameters of its
schema, and else give it a row in `_RESPELLED`.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from fusec.errors import UnsupportedError
from fusec.pytorch import indexed
from fusec.pytorch.calls import REQUIRED, Call, arguments_of, tidy_call
from fusec.pytorch.effects import (
    ATTENTION,
    CONVERSIONS,
    gradient,
    is_aten,
    is_constant,
    is_item,
    is_view,
    own_name,
    softmax_state,
    with_softmax_state,
)
from fusec.pytorch.values import is_tensor, tensors_of, value_of

CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in "123"}
_MATRIX_PRODUCTS = {"addmm", "baddbmm", "bmm", "dot", "einsum", "linear", "matmul", "mm", "mv"}
_MATRIX_PRODUCTS.add(ATTENTION)
_POOLS = {f"{kind}_pool{rank}d" for kind in ("avg", "max", "adaptive_avg") for rank in "123"}
_OTHERS = """
    abs acos acosh add addcdiv addcmul addmv all amax amin aminmax any arange argmax argmin asin
    asinh atan atan2 atanh bilinear bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor broadcast_to cat ceil celu channel_shuffle chunk clamp clamp_max
    clamp_min clone copysign cos cosh cosine_similarity cross cumprod cumsum deg2rad detach diag
    diag_embed diagonal div eq erf erfc exp exp2 expand expand_as expm1 flatten flip floor
    floor_divide fmax fmin fmod frac full full_like ge gelu glu group_norm gt hardshrink hardsigmoid
    hardswish hardtanh hypot index_fill index_select isfinite isinf isnan isneginf isposinf
    layer_norm le leaky_relu lerp linalg_cross linalg_diagonal linspace log log10 log1p log2
    log_softmax logaddexp logcumsumexp logical_and logical_not logical_or logical_xor logit
    logsumexp lt masked_fill max maximum mean min minimum mish mul nan_to_num nansum narrow ne neg
    norm one_hot ones ones_like outer pad pairwise_distance permute pixel_shuffle pixel_unshuffle
    pow prelu prod rad2deg reciprocal relu relu6 remainder repeat repeat_interleave reshape rms_norm
    roll round rsqrt select_scatter selu sigmoid sign silu sin sinc sinh softmax softplus softshrink
    split sqrt square squeeze stack std std_mean sub sum t take take_along_dim tan tanh threshold
    tile trace transpose tril triu trunc unbind unflatten unfold_copy unsqueeze var var_mean view
    where xlogy zeros zeros_like
"""
_ALIKE = {*CONVOLUTIONS, *_MATRIX_PRODUCTS, *_POOLS, *_OTHERS.split()}
_BITS = {"and": "and", "or": "or", "xor": "xor", "lshift": "left_shift", "rshift": "right_shift"}


def _itself(node: Node) -> Call:
    return Call("", [node.args[0]])


def _converted(node: Node) -> Call:
    return _itself(node) if is_view(node) else Call("to", [node.args[0], value_of(node).dtype])


def _overwritten(node: Node) -> Call:
    old, new = node.all_input_nodes[0], node.args[1]
    return Call("expand_as", [new, old]) if _shapes_differ(node, new) else Call("", [new])


def _shapes_differ(node: Node, other: Any) -> bool:
    return str(value_of(node).shape) != str(value_of(other).shape)


def _filled(parameter: str | None, number: int, node: Node) -> Call:
    given = arguments_of(node)
    value = given[parameter] if parameter else number
    if is_tensor(value):
        return Call("expand_as", [value, given["self"]])
    if "self" in given and "size" not in given:
        return Call("full_like", [given["self"], value])
    return Call("full", [given.get("size", []), value], {"dtype": value_of(node).dtype})


def _subscript(node: Node) -> Call:
    given = arguments_of(node)
    if "index" in given:
        part = given["index"]
    else:
        start, end, step = given["start"], given["end"], given["step"]
        part = slice(
            start or None, None if end == sys.maxsize else end, None if step == 1 else step
        )
    if part == slice(None):
        return _itself(node)
    axis = given["dim"] % value_of(given["self"]).ndim
    return Call("getitem", [given["self"], (*[slice(None)] * axis, part)])


def _slice_scatter(node: Node) -> Call:
    given = arguments_of(node)
    bounds = {"start": (0, None), "end": (sys.maxsize, None), "step": (1,)}
    keywords = {name: given[name] for name, idle in bounds.items() if given[name] not in idle}
    if not keywords:
        return Call("", [given["src"]])
    return Call("slice_scatter", [given["self"], given["src"], given["dim"]], keywords)


def _dropout(node: Node) -> Call:
    source, p, _ = arguments_of(node).values()
    planes = value_of(node).ndim - 2 if own_name(node) == "feature_dropout" else 0
    return Call(f"dropout{planes}d" if planes else "dropout", [source, p])


def _norm_with_statistics(flag: str, is_on: bool, node: Node) -> Call:
    """ATen puts the weights before the statistics."""
    statistics = dict.fromkeys(["running_mean", "running_var"], None if is_on else REQUIRED)
    signature = {"input": REQUIRED, **statistics, "weight": None, "bias": None, flag: is_on}
    call = tidy_call(node, own_name(node), signature | {"momentum": 0.1, "eps": 1e-5})
    given = arguments_of(node)
    return replace(call, updates=[given[s] for s in statistics if given[flag] and given[s]])


def _elu(node: Node) -> Call:
    call = tidy_call(node, "elu")
    scale = call.keywords.pop("scale", None)
    return Call("mul", [call, scale]) if scale is not None else call


def _rsub(node: Node) -> Call:
    call = tidy_call(node, "sub")
    return replace(call, arguments=call.arguments[::-1])


def _weight_norm(node: Node) -> Call:
    direction, length, kept = arguments_of(node).values()
    # To PyTorch, -1 means that no axis is kept.
    axes = [a for a in range(value_of(node).ndim) if kept == -1 or a != kept % value_of(node).ndim]
    norm = Call("vector_norm", [direction], {"dim": axes, "keepdim": True})
    return Call(
        "mul", [direction, Call("div", [length, norm if axes else Call("abs", [direction])])]
    )


def _eye(node: Node) -> Call:
    given = arguments_of(node)
    return Call("eye", [given["n"], given.get("m", given["n"])], {"dtype": value_of(node).dtype})


def _constant_pad(node: Node) -> Call:
    source, widths, value = arguments_of(node).values()
    return Call("pad", [source, widths], {"value": value})


def _with_indices(node: Node) -> Call:
    call = tidy_call(node, own_name(node).removesuffix("_with_indices"))
    return replace(call, keywords=call.keywords | {"return_indices": True})


_RESPELLED: dict[str, Callable[[Node], Call]] = {
    **dict.fromkeys(CONVERSIONS, _converted),
    **indexed.ROWS,
    **{f"__{sign}__": partial(tidy_call, name=f"bitwise_{name}") for sign, name in _BITS.items()},
    **{f"adaptive_max_pool{rank}d": _with_indices for rank in "123"},
    **{f"max_pool{rank}d_with_indices": _with_indices for rank in "123"},
    "_unsafe_view": partial(tidy_call, name="view"),
    "_weight_norm": _weight_norm,
    "alias": _itself,
    "batch_norm": partial(_norm_with_statistics, "training", False),
    "col2im": partial(tidy_call, name="fold"),
    "constant_pad_nd": _constant_pad,
    "contiguous": _itself,
    "dropout": _dropout,
    "elu": _elu,
    "eye": _eye,
    "feature_dropout": _dropout,
    "fill": partial(_filled, "value", 0),
    "im2col": partial(tidy_call, name="unfold"),
    "instance_norm": partial(_norm_with_statistics, "use_input_stats", True),
    "linalg_vector_norm": partial(tidy_call, name="vector_norm"),
    "log_sigmoid": partial(tidy_call, name="logsigmoid"),
    "new_full": partial(_filled, "fill_value", 0),
    "new_ones": partial(_filled, None, 1),
    "new_zeros": partial(_filled, None, 0),
    "overwritten": _overwritten,
    "rsub": _rsub,
    "scalar_tensor": partial(_filled, "s", 0),
    "select": _subscript,
    "sgn": partial(tidy_call, name="sign"),
    "slice": _subscript,
    "slice_scatter": _slice_scatter,
    "split_with_sizes": partial(tidy_call, name="split"),
    "unfold": partial(tidy_call, name="unfold_copy"),
    "zero": partial(_filled, None, 0),
}


def is_in_table(name: str) -> bool:
    return name in _ALIKE or name in _RESPELLED


def product_kind(node: Node) -> str | None:
    """Which of PyTorch's TF32 switches governs it: "conv" or "matmul"."""
    name = own_name(node)
    return "conv" if name in CONVOLUTIONS else "matmul" if name in _MATRIX_PRODUCTS else None


def _with_type(node: Node, call: Call) -> Call:
    """Writes out the result's type where the operands' differ from it."""
    if not is_tensor(node) or call.name == "to" or not value_of(node).is_floating_point():
        return call
    dtype = value_of(node).dtype
    operands = {t.dtype for t in tensors_of(*node.all_input_nodes) if t.is_floating_point()}
    return call if operands <= {dtype} else Call("to", [call, dtype], updates=call.updates)


def _constant(node: Node) -> Call:
    value = value_of(node)
    is_usual = value.dtype == torch.float32 or (value.dtype == torch.float64 and not value.ndim)
    keywords = {} if is_usual else {"dtype": value.dtype}
    if not value.ndim:
        return Call("full", [[], value.constant.item()], keywords)
    numbers = [float(n) if value.is_floating_point() else n for n in tree_leaves(node.args)]
    vector = Call("tensor", [numbers], keywords)
    return vector if value.ndim == 1 else Call("view", [vector, [*value.shape]])


def translate(node: Node) -> Call:
    """Raises UnsupportedError. The compiler may still refuse the call's arguments."""
    if is_constant(node):
        return _constant(node)
    if is_item(node):
        return Call("getitem", list(node.args))
    if node.target in (gradient, softmax_state, with_softmax_state):
        return Call("grad" if node.target is gradient else own_name(node), list(node.args))
    name = own_name(node)
    if not (is_aten(node) and is_in_table(name)):
        raise UnsupportedError("the language has no such operator")
    return _with_type(node, _RESPELLED[name](node) if name in _RESPELLED else tidy_call(node, name))
