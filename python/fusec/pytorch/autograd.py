"""A launch as a node of PyTorch's autograd, also under `torch.func` and with batched gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import unwrap_dead_wrappers

from fusec.errors import UnsupportedError

is_transformed = torch._C._are_functorch_transforms_active


class Step:
    """One call of a function of tensors and numbers."""

    seed: Any
    """None until `forward` has drawn one, if it needs one."""
    is_last_use = False
    """In `backward`, whether nothing will read the saved values again."""

    def forward(self, inputs: Sequence[Any]) -> Sequence[Tensor]:
        raise NotImplementedError

    def saved(self, values: Sequence[Any]) -> list[Any]:
        """What `backward` needs, out of the inputs followed by the outputs."""
        raise NotImplementedError

    def constant_outputs(self) -> Sequence[int]:
        """The positions of those that have no gradient."""
        raise NotImplementedError

    def backward(
        self, saved: Sequence[Any], gradients: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> dict[int, Tensor]:
        """The inputs' gradients by their positions. It makes its launches through `call`."""
        raise NotImplementedError


def call(step: Step, inputs: Sequence[Any], is_differentiable: bool) -> Sequence[Tensor]:
    results: Sequence[Tensor]
    if is_transformed():
        results = _Transformed.apply(step, *inputs)  # type: ignore[no-untyped-call]
    elif is_differentiable and torch.is_grad_enabled():
        results = _Recorded.apply(step, *inputs)  # type: ignore[no-untyped-call]
    else:
        results = step.forward(inputs)
    return results


def _remember(ctx: Any, step: Step, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
    saved = step.saved((*inputs, *outputs))
    ctx.step, ctx.numbers = step, {i: x for i, x in enumerate(saved) if not isinstance(x, Tensor)}
    for position in ctx.numbers:
        saved[position] = None
    ctx.tensor_count = len(saved) - len(ctx.numbers)
    ctx.save_for_backward(*saved)
    if constant := step.constant_outputs():
        ctx.mark_non_differentiable(*(outputs[position] for position in constant))
    ctx.set_materialize_grads(False)


def _saved(ctx: Any) -> Sequence[Any]:
    """As in eager, a node that saves no tensor can run any number of times."""
    saved: Sequence[Any] = ctx.saved_tensors if ctx.tensor_count else [None] * len(ctx.numbers)
    return [ctx.numbers.get(i, tensor) for i, tensor in enumerate(saved)] if ctx.numbers else saved


def _backward(ctx: Any, saved: Sequence[Any], gradients: Sequence[Any]) -> tuple[Any, ...]:
    wanted = ctx.needs_input_grad[1:]
    if torch.is_grad_enabled() and not is_transformed():
        wanted = _asked_for(ctx, wanted)
    gradients = [each if each is None else _plain(each) for each in gradients]
    is_batched = any(each is not None and _is_batched(each) for each in gradients)
    # A pass that is itself differentiated goes on holding what it read.
    ctx.is_held = getattr(ctx, "is_held", False) or torch.is_grad_enabled() or is_transformed()
    is_kept = torch._C._autograd._get_current_graph_task_keep_graph()
    ctx.step.is_last_use = not (ctx.is_held or is_kept or is_batched)
    if is_batched:
        found = _each_of_batch(lambda part: ctx.step.backward(saved, part, wanted), gradients)
    else:
        found = ctx.step.backward(saved, gradients, wanted)
    return None, *map(found.get, range(len(wanted)))


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, *inputs: Any) -> tuple[Tensor, ...]:
        outputs = tuple(step.forward(inputs))
        _remember(ctx, step, inputs, outputs)
        return outputs

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return _backward(ctx, _saved(ctx), gradients)


class _Transformed(torch.autograd.Function):
    """The form that `torch.func` needs, which takes several times as long to call."""

    @staticmethod
    def forward(step: Step, *inputs: Any) -> tuple[Tensor, ...]:
        return tuple(step.forward(inputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _remember(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        # The function that `vjp` returns runs once its transform is over.
        saved = unwrap_dead_wrappers(tuple(_saved(ctx)))
        return _backward(ctx, saved, unwrap_dead_wrappers(gradients))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], step: Step, *inputs: Any) -> tuple[Any, ...]:
        pairs, seed = list(zip(inputs, axes[1:], strict=True)), step.seed
        parts = [
            call(step, [x if axis is None else x.select(axis, index) for x, axis in pairs], True)
            for index in range(info.batch_size)
        ]
        if step.seed is not seed and info.randomness != "same":
            raise UnsupportedError('under vmap, dropout needs randomness="same"')
        return tuple(map(torch.stack, zip(*parts, strict=True))), 0


def _asked_for(ctx: Any, wanted: tuple[bool, ...]) -> tuple[bool, ...]:
    """Forces need no gradients of the weights, although those require one."""
    nodes = (node for node, _ in ctx.next_functions if node is not None)
    return tuple(wants and _will_run(next(nodes)) for wants in wanted)


def _will_run(node: Any) -> bool:
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:
        # That is its answer for a leaf among the inputs of `torch.autograd.grad`.
        return True


def _plain(gradient: Tensor) -> Tensor | None:
    """Other nodes may give a gradient in a form that has no elements to read."""
    if gradient._is_zerotensor():
        return None
    if gradient.is_sparse:
        return gradient.to_dense()
    return gradient.resolve_neg() if gradient.is_neg() else gradient


def _is_batched(gradient: Tensor) -> bool:
    """As with `is_grads_batched` and `vectorize`, which use PyTorch's older `vmap`."""
    return torch._C._functorch.is_legacy_batchedtensor(gradient)


def _each_of_batch(
    function: Callable[[Sequence[Any]], dict[int, Tensor]], gradients: Sequence[Tensor | None]
) -> dict[int, Tensor]:
    level = 1
    stacks = {
        position: torch._remove_batch_dim(gradient, level, 0, 0)
        for position, gradient in enumerate(gradients)
        if gradient is not None and _is_batched(gradient)
    }
    parts = [
        function([stacks[i][index] if i in stacks else each for i, each in enumerate(gradients)])
        for index in range(len(next(iter(stacks.values()))))
    ]
    return {
        position: torch._add_batch_dim(torch.stack([part[position] for part in parts]), 0, level)
        for position in parts[0]
    }
