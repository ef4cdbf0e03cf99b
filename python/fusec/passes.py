"""A kernel's forward and backward passes, for callers that keep their own tape."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from fusec import _native
from fusec._libraries import Jax, library_of
from fusec.errors import ArgumentError
from fusec.kernel import Kernel, Plan, _Text, _view


class Passes:
    """The two passes of `kernel`, for the gradients of the parameters that are named.

    The forward pass saves what is dear to compute again. Without `save` it keeps only what it
    overwrites, and the backward pass is a plain vector-Jacobian product.
    """

    def __init__(self, kernel: Kernel, *parameters: str, save: bool = True) -> None:
        source, settings, defines = kernel.recipe
        settings = settings | {"backward": ",".join(parameters), "save": str(save).lower()}
        self._kernel = kernel
        self._handle = _native.compile(source, settings, defines)
        self._latest: _native.Kernel | _native.Plan = self._handle

    def __call__(
        self, *arguments: Any, seed: int | None = None
    ) -> tuple[tuple[Any, ...], Callable[..., tuple[Any, ...]]]:
        """Runs the forward pass. Returns its results, and what runs the backward pass.

        That takes a gradient for each real result, and returns one for each named parameter.
        """
        kernel = self._kernel
        arguments, library = kernel.accept(arguments)
        if isinstance(library, Jax):
            raise ArgumentError("JAX keeps its own tape; use jax.vjp on the kernel")
        if seed is not None and not hasattr(seed, "__dlpack__"):
            seed = operator.index(seed)
        params = _view(kernel.parameters, library.resolved(arguments), library)
        forward = Plan(self._handle, params, library)
        self._latest = forward.handle
        for position in kernel.mutated:
            library.will_write(arguments[position], kernel.parameters[position])
        drawn = library.seed() if seed is None and forward.seeded else seed
        outputs = _launch(forward, params, drawn)
        count = len(outputs) - _native.saved_count(forward.handle)
        saved = outputs[count:]

        def backward(*gradients: Any) -> tuple[Any, ...]:
            named = [(f"gradients[{i}]", each) for i, each in enumerate(gradients)]
            library_of([*(("result", each) for each in outputs[:1]), *named])
            names = *kernel.parameters, *["saved"] * len(saved), *dict(named)
            given = _view(names, library.resolved((*arguments, *saved, *gradients)), library)
            return _launch(Plan(forward.handle, given, library), given, drawn)

        return outputs[:count], backward

    @property
    def explanation(self) -> str:
        """What `--explain` prints for the latest forward pass."""
        return _native.text(self._latest, _Text.EXPLANATION)


def _launch(plan: Plan, params: _native.Tensors, seed: int | None) -> tuple[Any, ...]:
    results = tuple(allocate() for allocate in plan.allocators)
    plan.launch(params, results, seed)
    return results
