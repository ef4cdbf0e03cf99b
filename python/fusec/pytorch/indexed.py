"""More rows of the table of operators: reading and writing by index, resampling and losses."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch.fx import Node

from fusec.errors import UnsupportedError
from fusec.pytorch.calls import Call, arguments_of, tidy_call
from fusec.pytorch.effects import own_name
from fusec.pytorch.values import needs_gradient

_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_with_logits huber_loss kl_div l1_loss mse_loss
    smooth_l1_loss triplet_margin_loss
"""
_WRITES = {"index_add", "index_copy", "index_put", "scatter", "scatter_add", "scatter_reduce"}


def _loss(node: Node, name: str | None = None) -> Call:
    """ATen has the reduction as a number, and some weights in other places."""
    call = tidy_call(node, name or own_name(node))
    given, count = arguments_of(node), 3 if call.name == "triplet_margin_loss" else 2
    keywords = dict(zip([*given][count:], call.arguments[count:], strict=False)) | call.keywords
    if "reduction" in keywords:
        keywords["reduction"] = ["none", "mean", "sum"][keywords["reduction"]]
    return replace(call, arguments=call.arguments[:count], keywords=keywords)


def _embedding(node: Node) -> Call:
    given = arguments_of(node)
    if needs_gradient(node) and (given["sparse"] or given["scale_grad_by_freq"]):
        raise UnsupportedError("its gradient is sparse, or scaled by frequency")
    keywords = {"padding_idx": given["padding_idx"]} if given["padding_idx"] != -1 else {}
    return Call("embedding", [given["indices"], given["weight"]], keywords)


def _gather(node: Node) -> Call:
    given = arguments_of(node)
    if needs_gradient(node) and given["sparse_grad"]:
        raise UnsupportedError("its gradient is sparse")
    return Call("gather", [given["self"], given["dim"], given["index"]])


def _index(node: Node) -> Call:
    source, indices = arguments_of(node).values()
    parts = tuple(slice(None) if index is None else index for index in indices)
    return Call("getitem", [source, parts])


def _index_put(node: Node) -> Call:
    source, indices, values, accumulate = arguments_of(node).values()
    if None in indices:
        raise UnsupportedError("it skips an axis")
    return Call("index_put", [source, list(indices), values, accumulate])


def _interpolate(mode: str, node: Node) -> Call:
    given = arguments_of(node)
    if "scale_factors" not in given:
        raise UnsupportedError("the language takes a size or factors, and not both")
    sizes = {"size": given["output_size"], "scale_factor": given["scale_factors"]}
    keywords = {**sizes, "mode": mode, "align_corners": given.get("align_corners")}
    keywords["antialias"] = own_name(node).endswith("_aa")
    return Call("interpolate", [given["input"]], {k: v for k, v in keywords.items() if v})


def _grid_sample(node: Node) -> Call:
    source, grid, mode, padding, align_corners = arguments_of(node).values()
    keywords = {
        "mode": ["bilinear", "nearest", "bicubic"][mode],
        "padding_mode": ["zeros", "border", "reflection"][padding],
        "align_corners": align_corners,
    }
    return Call("grid_sample", [source, grid], keywords)


def _einsum(node: Node) -> Call:
    given = arguments_of(node)
    return Call("einsum", [given["equation"], *given["tensors"]])


def _cdist(node: Node) -> Call:
    call = tidy_call(node, "cdist")
    call.keywords.pop("compute_mode", None)
    return call


ROWS: dict[str, Callable[[Node], Call]] = {
    **dict.fromkeys(_LOSSES.split(), _loss),
    **{f"upsample_nearest{rank}d": partial(_interpolate, "nearest") for rank in "123"},
    **{f"_upsample_nearest_exact{r}d": partial(_interpolate, "nearest-exact") for r in "123"},
    **{f"upsample_{mode}{r}d": partial(_interpolate, mode) for r, mode in _LINEAR_MODES.items()},
    **{f"_upsample_{mode}2d_aa": partial(_interpolate, mode) for mode in ("bilinear", "bicubic")},
    **{name: partial(tidy_call, name=name) for name in _WRITES - {"index_put"}},
    "cdist": _cdist,
    "cross_entropy_loss": partial(_loss, name="cross_entropy"),
    "einsum": _einsum,
    "embedding": _embedding,
    "gather": _gather,
    "grid_sampler": _grid_sample,
    "index": _index,
    "index_put": _index_put,
    "nll_loss_nd": partial(_loss, name="nll_loss"),
    "upsample_bicubic2d": partial(_interpolate, "bicubic"),
}
