"""A kernel from fusec.compile as an operator, which PyTorch's tracers record.

They would not see a launch, and so would keep its result as a constant. The operator holds the
spec itself, so a saved program runs wherever this module has been imported. It gives the results,
the new values of `mut` parameters, and the seed that it drew, which its backward pass needs.
That has no elements if it drew none.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from fusec._libraries import wrap_seed
from fusec.kernel import Kernel
from fusec.pytorch import kernels
from fusec.pytorch.outlines import outline_results


def call(kernel: Kernel, arguments: Sequence[Any], seed: Any) -> tuple[list[Tensor], Any]:
    """As `kernels.launch`."""
    tensors = [each if isinstance(each, Tensor) else _as_tensor(each) for each in arguments]
    if isinstance(seed, int):
        seed = torch.scalar_tensor(wrap_seed(seed), dtype=torch.int64, device="cpu")
    values: list[Tensor] = torch.ops.fusec.kernel.default(kernel.description, tensors, seed)
    return values[:-1], seed if values[-1].ndim else values[-1]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def transformed(description: str, arguments: Sequence[Any], seed: Any) -> Sequence[Tensor]:
    return kernels.pure_call(_kernel(description), arguments, seed)


def _as_tensor(number: float) -> Tensor:
    if isinstance(number, int) and -(2**63) <= number < 2**63:
        return torch.scalar_tensor(number, dtype=torch.int64, device="cpu")
    # AOTAutograd would tie the graph to the value of a float that is not a factor.
    return torch.ones((), dtype=torch.float64, device="cpu") * number


@lru_cache(maxsize=256)
def _restored(description: str, device: str | None = None) -> Kernel:
    return Kernel.restore(description, device)


def _kernel(description: str) -> Kernel:
    return Kernel.living.get(description) or _restored(description)


def _first_tensor(kernel: Kernel, arguments: list[Tensor]) -> Tensor:
    return next((x for i, x in enumerate(arguments) if i not in kernel.by_value), arguments[0])


@torch.library.custom_op(
    "fusec::kernel", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,)
)
def _run(description: str, arguments: list[Tensor], seed: Tensor | None) -> list[Tensor]:
    kernel = _kernel(description)
    values, drawn = kernels.launch(kernel, arguments, seed)
    if drawn is seed:
        drawn = _first_tensor(kernel, arguments).new_empty(0, dtype=torch.int64)
    return [*values, drawn]


@_run.register_fake
def _outline(description: str, arguments: list[Tensor], seed: Tensor | None) -> list[Tensor]:
    kernel = _restored(description, "reference")
    first = _first_tensor(kernel, arguments)
    results, is_seeded = outline_results(kernel, arguments, first.device)
    return [
        *results,
        *(arguments[position].clone() for position in kernel.mutated),
        first.new_empty(() if is_seeded and seed is None else 0, dtype=torch.int64),
    ]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.description, arguments, seed = inputs
    *values, drawn = output
    ctx.save_for_backward(*arguments, seed if drawn.ndim else drawn)
    constant = kernels.constant_outputs(_kernel(ctx.description), values)
    ctx.mark_non_differentiable(drawn, *(values[position] for position in constant))
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    *arguments, seed = ctx.saved_tensors
    kernel, wanted = _kernel(ctx.description), ctx.needs_input_grad[1]
    found = kernels.gradients_of(kernel, arguments, seed, gradients[:-1], wanted)
    return None, list(map(found.get, range(len(arguments)))), None


_run.register_autograd(_backward, setup_context=_remember)
