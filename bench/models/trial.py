"""What a worker does for one network and one compiler. It compiles outside its turns."""

import copy
import gc
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch._functorch.config
from torch import Tensor, nn
from torch._inductor.runtime.benchmarking import benchmarker

from bench import timing
from bench.accuracy import PRECISIONS, without_cudnn
from bench.host_time import wall_ms
from bench.models.networks import NETWORKS, Network
from bench.peers import compile_ahead
from bench.pool import Turn

Call = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Settings:
    trains: bool
    device: str
    strict: bool
    replays: bool
    check: bool
    profile: bool
    out: Path


@dataclass(frozen=True)
class Job:
    name: str
    backend: str
    settings: Settings


@dataclass
class Measurement:
    ms: float | None = None
    """On the GPU, with the host queued ahead."""
    wall_ms: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    compile_seconds: float | None = None
    processor_seconds: float | None = None
    kernel_ms: dict[str, float] = field(default_factory=dict)
    failure: str | None = None


def work(job: Job, turn: Turn) -> dict[str, Measurement]:
    """The job of fusec also measures eager PyTorch."""
    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()
    # No compile time may come from a cache.
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(
            os.environ,
            {f"{tool}_CACHE_DIR": cache for tool in ("FUSEC", "TORCHINDUCTOR", "TRITON")},
        ),
        torch.set_grad_enabled(job.settings.trains),
    ):
        found = Trial(job, turn).run()
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    return found


class Trial:
    def __init__(self, job: Job, turn: Turn) -> None:
        self.job, self.settings, self.turn = job, job.settings, turn
        self.on_gpu = job.settings.device == "cuda"
        self.device = "cuda" if self.on_gpu else "cpu"

    @contextmanager
    def holding_gpu(self) -> Iterator[None]:
        with self.turn() if self.on_gpu else nullcontext():
            yield
            if self.on_gpu:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()

    def build(self) -> Network:
        torch.manual_seed(0)
        with torch.device(self.device):
            network = NETWORKS[self.job.name](not self.on_gpu)
        model, batch = network.model.train(self.settings.trains), network.batch
        # A weight that starts at zero would hide all that comes before it from the check.
        for name, weight in model.named_parameters():
            if name.endswith("weight") and not weight.any():
                nn.init.normal_(weight, 0, 0.02 if weight.ndim > 1 else 0.2)
        if self.settings.trains:
            return network
        # Without statistics of real activations, an untrained network's results vanish.
        norms = [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]
        for norm in norms:
            norm.train().momentum = 1
        if norms:
            network.call(model, batch[:8], False)
        batch = batch.bfloat16() if batch.is_floating_point() else batch
        return Network(model.eval().bfloat16(), batch, network.call)

    def run(self) -> dict[str, Measurement]:
        if self.on_gpu:
            # Importing and starting CUDA must not keep the other workers waiting.
            with torch.device("meta"):
                NETWORKS[self.job.name](True)
            torch.cuda.init()  # type: ignore[no-untyped-call]
        with self.holding_gpu():
            network = self.network = self.build()
        model, trains, device = network.model, self.settings.trains, self.device

        def eager(batch: Tensor) -> Tensor:
            with torch.autocast(device, torch.bfloat16, enabled=trains):
                return network.call(model, batch, trains)

        ours = Measurement()
        start, used = time.monotonic(), sum(os.times()[:4])
        compiled = self.compile(eager)
        ours.compile_seconds = time.monotonic() - start
        ours.processor_seconds = sum(os.times()[:4]) - used

        is_ours = self.job.backend == "fusec"
        found = {"fusec": ours, "eager": Measurement()} if is_ours else {"compile": ours}
        with self.holding_gpu():
            exact = self.exact() if is_ours and self.settings.check else None
            for measured, call in zip(found.values(), (compiled, eager), strict=False):
                self.measure(measured, partial(_step, model, call, network.batch), exact)
            del exact
        if ours.error is not None and (theirs := found["eager"].error) is not None:
            bound = PRECISIONS["bf16"].factor * theirs
            if not ours.error <= bound:
                ours.failure = f"its error is {ours.error:.2g}, above {bound:.2g}"
        return found

    def compile(self, function: Call) -> Call:
        settings, inputs = self.settings, [self.network.batch]
        if self.job.backend == "fusec":
            options = {"device": settings.device, "strict": settings.strict}
            # The explanation also has it compile the backward pass now.
            options |= {"cuda_graphs": settings.replays, "explain": True}
            with (settings.out / f"{self.job.name}.txt").open("w") as file, redirect_stderr(file):
                return compile_ahead(function, inputs, "fusec", fullgraph=True, options=options)
        benchmark = benchmarker.benchmark_gpu

        def in_turn(*arguments: Any, **keywords: Any) -> Any:
            with self.turn():
                return benchmark(*arguments, **keywords)

        with (
            torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
            # Inductor times products while it compiles, to decide whether to pad them.
            mock.patch.object(benchmarker, "benchmark_gpu", in_turn),
        ):
            patches = {"triton.cudagraphs": settings.replays}
            return compile_ahead(function, inputs, "inductor", True, config_patches=patches)

    def exact(self) -> list[Tensor]:
        """In float64, and in parts unless a norm ties the samples together."""
        network, trains = self.network, self.settings.trains
        model = copy.deepcopy(network.model).double()
        batch = network.batch.double() if network.batch.is_floating_point() else network.batch
        is_tied = trains and any(isinstance(each, nn.BatchNorm2d) for each in model.modules())
        parts = batch.chunk(1 if is_tied else 4)
        with without_cudnn():
            if not trains:
                return [torch.cat([network.call(model, part, False) for part in parts])]
            for part in parts:
                (network.call(model, part, True) / len(parts)).backward()  # type: ignore[no-untyped-call]
        return [each.grad for each in model.parameters() if each.grad is not None]

    def measure(
        self, measured: Measurement, step: Callable[[], list[Tensor]], exact: list[Tensor] | None
    ) -> None:
        # cuDNN searches and Inductor's kernels tune themselves, and then a CUDA graph is recorded.
        for _ in range(3 if self.on_gpu else 0):
            step()
        if exact is not None:
            measured.error = _error(step(), exact)
        if not self.on_gpu:
            return
        measured.peak_bytes = timing.peak_bytes(step)
        measured.ms = timing.queued_median_ms(step)
        measured.wall_ms = wall_ms(step, 2)[1]
        if self.settings.profile:
            measured.kernel_ms = timing.kernel_ms(step)


def _step(model: nn.Module, call: Call, batch: Tensor) -> list[Tensor]:
    """The results, or in training the gradients."""
    torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
    result = call(batch)
    if not result.requires_grad:
        return [result]
    gradients = torch.autograd.grad(result, list(model.parameters()), allow_unused=True)
    return [each for each in gradients if each is not None]


def _error(found: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    """Relative, with all the tensors as one vector."""
    pairs = zip(found, exact, strict=True)
    distance = math.hypot(*(float(torch.dist(a.double(), b)) for a, b in pairs))
    return distance / math.hypot(*(float(each.norm()) for each in exact))
