"""A transposed or sliced tensor as a view of a dense one, so that a kernel reads it in place.

The spec takes the dense tensor and spells out the view. Strides that turn out to differ from the
predicted ones cost a copy, and change no result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor
from torch.fx import Node

from fusec.pytorch.calls import Call
from fusec.pytorch.group import Group
from fusec.pytorch.values import ROLE, expression_of, hint, is_channels_last, memory_of, value_of

_T = TypeVar("_T")


@dataclass(frozen=True)
class _Cut:
    """An axis of the dense tensor, of which the view has only a part."""

    whole: int
    start: int
    size: int
    step: int


@dataclass(frozen=True)
class Frame:
    order: tuple[int, ...]
    """The view's axes as they lie in memory, outermost first."""
    cuts: tuple[_Cut | None, ...]
    """One for each of those."""

    def shape(self, sizes: Sequence[_T]) -> list[_T | int]:
        """The dense tensor's, for a view of these sizes."""
        pairs = zip(self.order, self.cuts, strict=True)
        return [cut.whole if cut else sizes[axis] for axis, cut in pairs]

    def view_of(self, dense: object) -> Call:
        """What gives the view in a spec."""
        if any(self.cuts):
            dense = Call("getitem", [dense, tuple(map(_slice_of, self.cuts))])
        back = [self.order.index(axis) for axis in range(len(self.order))]
        return Call("", [dense]) if back == sorted(back) else Call("permute", [dense, back])

    def around(self, view: Tensor) -> Tensor:
        """The dense tensor."""
        view = view.permute(self.order)
        if not any(self.cuts):
            return view
        cuts = list(zip(self.cuts, view.shape, strict=True))
        shape = [cut.whole if cut else size for cut, size in cuts]
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        offset, is_there = view.storage_offset(), True
        for (cut, size), stride, found in zip(cuts, strides, view.stride(), strict=True):
            offset -= cut.start * stride if cut else 0
            is_there &= size == 1 or found == stride * (cut.step if cut else 1)
        end = (offset + math.prod(shape)) * view.element_size()
        if is_there and offset >= 0 and end <= view.untyped_storage().nbytes():
            return view.as_strided(shape, strides, offset)
        dense = view.new_empty(shape)
        dense[tuple(map(_slice_of, self.cuts))] = view
        return dense


def _slice_of(cut: _Cut | None) -> slice:
    if not cut:
        return slice(None)
    stop = cut.start + (cut.size - 1) * cut.step + 1
    return slice(cut.start or None, stop, cut.step if cut.step > 1 else None)


def frame_of(tensor: Tensor) -> Frame | None:
    """None where a spec can declare the tensor as it is, and where its strides do not nest."""
    sizes, strides = list(map(hint, tensor.shape)), list(map(hint, tensor.stride()))
    axes = sorted((a for a in range(tensor.ndim) if sizes[a] > 1), key=lambda a: -strides[a])
    if not axes or 0 in sizes or strides[axes[-1]] == 0:
        return None
    cuts: dict[int, _Cut] = {}
    step, offset = strides[axes[-1]], hint(tensor.storage_offset())
    for axis, outer in zip(axes, [None, *axes], strict=False):
        own = step if axis == axes[-1] else 1
        unit, span = strides[axis] // own, (sizes[axis] - 1) * own + 1
        whole, rest = (sizes[axis] * own, 0) if outer is None else divmod(strides[outer], unit)
        if rest or whole < span:
            return None
        if whole == sizes[axis]:
            continue
        # A cut is written in numbers, which would fix a batch or an open size.
        fixed = [tensor.shape[axis], tensor.stride()[axis if outer is None else outer]]
        if axis == 0 or any(expression_of(size).free_symbols for size in fixed):
            return None
        start = offset // unit % (own if outer is None else whole)
        cuts[axis] = _Cut(whole, start if start + span <= whole else 0, sizes[axis], own)
    if not cuts and (axes == sorted(axes) or is_channels_last(tensor)):
        return None
    order = (*(axis for axis in range(tensor.ndim) if axis not in axes), *axes)
    return Frame(order, tuple(map(cuts.get, order)))


@dataclass(frozen=True)
class Frames:
    parameters: dict[Node, Frame]
    results: dict[Node, Frame]
    """These have no cuts."""

    @staticmethod
    def of(group: Group) -> "Frames":
        written = memory_of(*group.updated)
        parameters = {
            node: frame
            for node in group.parameters
            if not group.is_passed_by_value(node) and written.isdisjoint(memory_of(node))
            if (frame := frame_of(value_of(node)))
            # A saved result or a gradient is dense, whatever strides were predicted for it.
            if not any(frame.cuts) or node.meta.get(ROLE) not in ("saved", "dy")
        }
        results = {
            node: frame
            for node in group.results
            if (frame := frame_of(value_of(node))) and not any(frame.cuts)
        }
        return Frames(parameters, results)


NO_FRAMES = Frames({}, {})
