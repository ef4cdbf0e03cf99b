"""A backward pass that takes its batch in slices, since its workspace would dwarf its tensors.

That is so before a pool or a reduction, whose gradient is as large as its input. Each slice gives
its own part of the gradients that have the batch, and a term of the others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from fusec import _native
from fusec.kernel import Kernel, Plan
from fusec.pytorch.backward import Backward
from fusec.pytorch.batch import Batch, leading_size
from fusec.pytorch.group import Group
from fusec.pytorch.plans import Description
from fusec.pytorch.samples import find_samples
from fusec.pytorch.values import ROLE, hint, tensors_of

# Below this, a slice's kernels would be too short to fill the GPU.
_LEAST_WORKSPACE = 256 << 20
_LEAST_EXCESS = 3
_USUALLY_ENOUGH = 8


@dataclass(frozen=True)
class Samples:
    """What has the batch as its first axis."""

    size: int
    batch: Batch
    inputs: list[bool]
    """For the parameters, and then the blanks."""
    results: list[bool]

    @staticmethod
    def of(forward: Group, batch: Batch, backward: Backward) -> "Samples | None":
        """Those of a backward pass, if it can take them apart."""
        found, group = find_samples(forward, batch.parameters), backward.group
        given = (node for node in group.parameters if node.meta.get(ROLE) == "dy")
        if not found or not found.issuperset(map(backward.origins.get, given)):
            return None
        # The terms of a gradient may cancel, so they must not be rounded to 16 bits.
        reals = filter(Tensor.is_floating_point, tensors_of(*forward.parameters, *forward.calls))
        if any(tensor.dtype != torch.float32 for tensor in reals):
            return None
        inputs = {node: backward.origins[node] in found for node in group.parameters + group.blanks}
        results = {result: node in found for node, result in backward.targets.items()}
        return Samples(
            hint(leading_size(forward)),
            Batch({node for node in inputs if inputs[node]}, group.calls),
            list(inputs.values()),
            [results[place] for place in range(len(results))],
        )

    def count_slices(self, workspace: int, parameters: Sequence[Description]) -> int:
        """The fewest equal ones that leave a workspace about as large as the parameters."""
        given = sum(
            math.prod(shape) * dtype.itemsize for shape, dtype, _ in filter(None, parameters)
        )
        if workspace <= _LEAST_EXCESS * max(given, _LEAST_WORKSPACE):
            return 1
        enough = min(math.ceil(workspace / max(given * 4 / 3, _LEAST_WORKSPACE)), _USUALLY_ENOUGH)
        return next((n for n in range(enough, 2 * enough + 1) if self.size % n == 0), 1)

    def of_slice(self, parameters: Sequence[Description], count: int) -> tuple[Description, ...]:
        return tuple(
            ((self.size // count, *found[0][1:]), *found[1:]) if found and is_cut else found
            for found, is_cut in zip(parameters, self.inputs, strict=True)
        )


@dataclass(frozen=True)
class Slices:
    samples: Samples
    count: int
    device: str

    def launch(
        self, plan: Plan, inputs: Sequence[Any], results: Sequence[Tensor], seed: Any
    ) -> None:
        given = [
            self._parts(each) if is_cut else [each] * self.count
            for each, is_cut in zip(inputs, self.samples.inputs, strict=True)
        ]
        terms = {
            place: result.new_empty(self.count, result.numel())
            for place, result in enumerate(results)
            if not self.samples.results[place]
        }
        out = [
            [row.as_strided(result.shape, result.stride()) for row in terms[place]]
            if place in terms
            else self._parts(result)
            for place, result in enumerate(results)
        ]
        for own, places in zip(zip(*given, strict=True), zip(*out, strict=True), strict=True):
            plan.launch(_native.view(own, plan.library.export), places, seed)
        for place, rows in terms.items():
            total = results[place].as_strided(rows.shape[1:], (1,))
            _adder(self.count, self.device).launch((rows,), (total,), None)

    def _parts(self, tensor: Tensor) -> Sequence[Tensor]:
        return tensor.detach().chunk(self.count)


@lru_cache
def _adder(count: int, device: str) -> Kernel:
    spec = f"kernel add_slices(terms: f32[{count}, M]) {{ return sum(terms, 0) }}"
    return Kernel(spec, {"device": device}, {})
