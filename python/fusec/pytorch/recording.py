"""One call of a compiled graph as a CUDA graph, with its backward pass.

The autograd graph of the recorded call is kept. Each replay renews the tensors that it has saved,
so a backward pass through it gives the latest call's gradients. That pass is recorded in turn, once
it is known which results get a gradient.
"""

import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fusec.errors import UnsupportedError
from fusec.pytorch.lowering import _switches_kept

Work = Callable[[], Sequence[Any]]


class Recorder:
    """Makes CUDA graphs on one device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # A backward pass runs on the stream of its forward pass.
        self.own_stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def is_recording(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def stream(self) -> int:
        return torch._C._cuda_getCurrentRawStream(self.device.index)

    def record(self, work: Work, beside: Any = None) -> tuple[Any, Sequence[Any]]:
        """What has `replay`, and the results that it fills. It shares the memory of `beside`."""
        graph, pool = torch.cuda.CUDAGraph(), beside and beside.pool()
        mode = torch.cuda.get_sync_debug_mode()
        with (
            torch.cuda.device(self.device),
            warnings.catch_warnings(action="ignore"),
            torch.cuda.graph(graph, pool, self.own_stream, capture_error_mode="thread_local"),
        ):
            # A call that would wait for the GPU then raises before it has spoilt the stream.
            torch.cuda.set_sync_debug_mode("error")
            try:
                return graph, work()
            finally:
                torch.cuda.set_sync_debug_mode(mode)


RECORDERS: dict[str, Callable[[torch.device], Recorder]] = {"cuda": Recorder}


@dataclass(frozen=True)
class _Backward:
    graph: Any
    incoming: Sequence[Tensor]
    gradients: Sequence[Tensor | None]


class _Claim:
    """It lives as long as a call's saved tensors may be needed."""


class Recording:
    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        copied: Sequence[int],
        written: Sequence[int],
        recorder: Recorder,
    ) -> None:
        self.recorder, self.copied = recorder, copied
        own = list(inputs)
        tensors = [place for place, each in enumerate(inputs) if isinstance(each, Tensor)]
        for place in tensors:
            given = inputs[place].detach()
            if place in copied:
                given = given.new_empty_strided(given.shape, given.stride()).copy_(given)
            # Through `data` it has a version of its own, which an optimiser's step leaves alone.
            own[place] = given.data.requires_grad_(inputs[place].requires_grad)
        self.targets = [own[place].data for place in copied]
        self.variables = [place for place in tensors if inputs[place].requires_grad]
        self.leaves = [own[place] for place in self.variables]
        self.weights = [place for place in tensors if place not in (*copied, *written)]

        def forward() -> Sequence[Any]:
            with _switches_kept():
                ends: Sequence[Any] = function(*own)
            self.ends = ends
            return ends

        self.graph, self.results = recorder.record(forward)
        self.flowing = [isinstance(each, Tensor) and each.requires_grad for each in self.results]
        # By the results that get a gradient. None stands for one that cannot be recorded.
        self.backward_passes: dict[tuple[int, ...], _Backward | None] = {}
        self.wishes: set[tuple[int, ...]] = set()
        self.claim: Callable[[], _Claim | None] = lambda: None

    def is_free(self) -> bool:
        return self.claim() is None

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if not any(self.flowing):
            return self.forward(inputs)
        while self.wishes:
            self._record_backward(self.wishes.pop())
        variables = (inputs[place] for place in self.variables)
        results: Sequence[Any] = _Replayed.apply(self, inputs, *variables)  # type: ignore[no-untyped-call]
        return results

    def forward(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        for target, place in zip(self.targets, self.copied, strict=True):
            target.copy_(inputs[place].detach())
        self.graph.replay()
        return tuple(x.detach().clone() if isinstance(x, Tensor) else x for x in self.results)

    def backward(self, incoming: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        given = {place: each for place, each in enumerate(incoming) if each is not None}
        recorded = self.backward_passes.get(tuple(given))
        if not recorded or not all(map(_is_dense, given.values())):
            if given and tuple(given) not in self.backward_passes:
                self.wishes.add(tuple(given))
            found = self._gradients(tuple(given), list(given.values()))
            return [each if each is None else each.clone() for each in found]
        for target, gradient in zip(recorded.incoming, given.values(), strict=True):
            target.copy_(gradient)
        recorded.graph.replay()
        # Multiplying copies all of them in a few launches.
        present = [each for each in recorded.gradients if each is not None]
        copies = iter(torch._foreach_mul(present, 1) if present else ())
        return [each if each is None else next(copies) for each in recorded.gradients]

    def _gradients(
        self, places: Sequence[int], incoming: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        if not places:
            return [None] * len(self.leaves)
        ends = [self.ends[place] for place in places]
        with torch.autocast(self.recorder.device.type, enabled=False):
            return torch.autograd.grad(
                ends, self.leaves, incoming, retain_graph=True, allow_unused=True
            )

    def _record_backward(self, places: tuple[int, ...]) -> None:
        incoming = [torch.zeros_like(self.results[place]) for place in places]
        self.backward_passes[places] = None
        try:
            graph, found = self.recorder.record(
                lambda: self._gradients(places, incoming), self.graph
            )
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            warnings.warn(
                f"fusec runs a backward pass without a CUDA graph: {reason}", stacklevel=2
            )
        else:
            self.backward_passes[places] = _Backward(graph, incoming, found)


def _is_dense(gradient: Tensor) -> bool:
    is_batched = torch._C._functorch.is_legacy_batchedtensor(gradient)
    return gradient.layout == torch.strided and not is_batched


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, inputs: Sequence[Any], *_: Tensor) -> Any:
        results = recording.forward(inputs)
        ctx.recording, ctx.claim = recording, _Claim()
        recording.claim = weakref.ref(ctx.claim)
        # Autograd then notices a change of a weight before the backward pass.
        ctx.save_for_backward(*(inputs[place] for place in recording.weights))
        ctx.set_materialize_grads(False)
        pairs = zip(results, recording.flowing, strict=True)
        ctx.mark_non_differentiable(
            *(y for y, flows in pairs if isinstance(y, Tensor) and not flows)
        )
        return results

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError(
                'a gradient of a gradient needs a mode other than "reduce-overhead"'
            )
        if ctx.claim is None:
            raise RuntimeError("a second backward pass needs retain_graph=True in the first")
        _ = ctx.saved_tensors
        gradients = ctx.recording.backward(incoming)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.claim = None
        return None, None, *gradients
