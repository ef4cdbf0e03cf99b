"""What a worker does for one block. It compiles outside its turns, and runs kernels in them."""

import functools
import gc
import io
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import torch._functorch.config
from torch._inductor.runtime.benchmarking import benchmarker
from torch.nn import functional

from bench import timing
from bench.accuracy import PRECISIONS, pytorch_at, relative_error
from bench.backend.arithmetic import watch
from bench.backend.block import Function, Problem, Step
from bench.peers import compile_ahead
from bench.pool import Turn
from bench.results import Measurement, Row


@dataclass(frozen=True)
class Settings:
    device: str
    check: bool
    profile: bool


@dataclass(frozen=True)
class Job:
    settings: Settings
    problem: Problem
    row: Row
    peers: Sequence[str]


def input_bytes(job: Job, turn: Turn) -> int:
    """Of the inputs and parameters, which are made on the meta device."""
    with torch.device("meta"):
        block = job.problem.build(PRECISIONS[job.row.precision].dtype)
    return sum(x.numel() * x.itemsize for x in block.tensors())


def work(job: Job, turn: Turn) -> Row:
    if job.settings.device == "cuda":
        _warm_up(job.settings.profile)
    # Where PyTorch only gives the bound on the error, its speed is not worth a search.
    torch.backends.cudnn.benchmark = bool(job.peers)
    with pytorch_at(PRECISIONS[job.row.precision], "cuda"):
        Trial(job, turn).run()
    torch.compiler.reset()
    gc.collect()
    if job.settings.device == "cuda":
        # Giving gigabytes back to the driver would disturb another worker's timing.
        with turn():
            torch.cuda.empty_cache()
    return job.row


@functools.cache
def _warm_up(profile: bool) -> None:
    """Starts the libraries once, and not during a turn, which keeps every other worker waiting."""
    torch.backends.cudnn.benchmark = False
    for dtype in (torch.float32, torch.bfloat16, torch.float64):
        x = torch.randn(8, 8, 8, 8, device="cuda", dtype=dtype, requires_grad=True)
        y = functional.conv2d(x, x).sum() + functional.linear(x @ x, x[0, 0], x[0, 0, 0]).sum()
        (gradient,) = torch.autograd.grad(y, x)
        relative_error(gradient, x.detach().double())
    if profile:
        timing.kernel_ms(gradient.relu)
    watch(gradient.relu)()


def _reason(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:2000]


class Trial:
    def __init__(self, job: Job, turn: Turn) -> None:
        self.job, self.row, self.turn = job, job.row, turn
        self.precision = PRECISIONS[job.row.precision]
        self.on_gpu = job.settings.device == "cuda"
        self.device = "cuda" if self.on_gpu else "cpu"

    @contextmanager
    def clock(self, phase: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.row.seconds[phase] = round(time.monotonic() - start, 3)

    @contextmanager
    def holding_gpu(self, phase: str) -> Iterator[None]:
        """Leaves the GPU idle, and its memory to the next worker."""
        if not self.on_gpu:
            yield
            return
        with self.turn(), self.clock(phase):
            yield
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

    @contextmanager
    def attempt(self, program: str, phase: str) -> Iterator[None]:
        """A program that fails is reported, and the others still run."""
        try:
            with self.clock(f"{phase} {program}"):
                yield
        except Exception as error:
            if program == "fusec":
                self.row.failure = _reason(error)
            else:
                self.row.programs[program] = Measurement(failure=_reason(error))

    def run(self) -> None:
        peers = self.job.peers
        makers: dict[str, Callable[[], Function]] = {}
        with self.holding_gpu("turn to build"), torch.device(self.device):
            torch.manual_seed(0)
            block = self.job.problem.build(self.precision.dtype)
            libraries = block.libraries if "library" in peers else {}
            calls = {name: library.make(*block.inputs) for name, library in libraries.items()}
        step = self.step = Step(block, self.row.training)

        makers["fusec"] = self.compile_ours
        if "eager" in peers:
            makers["eager"] = lambda: block.function
        if "compile" in peers:
            makers["compile"] = lambda: self.compile(block.function, "inductor")
        programs: dict[str, Function] = {}
        for name, make in makers.items():
            with self.attempt(name, "prepare"):
                programs[name] = make()
        for name, call in calls.items():
            with self.attempt(name, "prepare"):
                programs[name] = (
                    self.compile(call, "inductor") if libraries[name].compiled else call
                )

        operators = None
        with self.holding_gpu("turn"):
            if (ours := programs.pop("fusec", None)) is not None:
                with self.attempt("fusec", "run"):
                    self.check(ours)
                    operators = watch(functools.partial(step, ours))
                    if self.on_gpu:
                        self.measure("fusec", ours)
            for name, program in programs.items():
                with self.attempt(name, "run"):
                    # cuDNN searches, and Inductor's kernels tune themselves, in the first call.
                    step(program)
                    self.measure(name, program)
            if ours is not None and self.job.settings.profile and self.row.of("fusec").ms:
                self.row.kernel_ms = timing.kernel_ms(functools.partial(step, ours))
            step.upstream = []
        self.row.left_to_pytorch = operators() if operators else None

    def compile_ours(self) -> Function:
        options = {"device": self.job.settings.device, "precision": self.precision.mode}
        # Explaining compiles the backward pass now, which would otherwise hold up a turn.
        with redirect_stderr(io.StringIO()):
            explained = options | {"explain": self.row.training}
            return self.compile(self.step.block.function, "fusec", options=explained)

    def compile(self, function: Function, backend: str, **settings: Any) -> Function:
        benchmark = benchmarker.benchmark_gpu

        def in_turn(*arguments: Any, **keywords: Any) -> Any:
            with self.turn():
                return benchmark(*arguments, **keywords)

        with (
            torch.set_grad_enabled(self.row.training),
            torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
            # Inductor times products while it compiles, to decide whether to pad them.
            mock.patch.object(benchmarker, "benchmark_gpu", in_turn),
        ):
            inputs = self.step.block.inputs
            return compile_ahead(function, inputs, backend, fullgraph=False, **settings)

    def check(self, program: Function) -> None:
        ours = self.row.programs["fusec"] = Measurement()
        found = self.step.observe(program)
        if not self.job.settings.check:
            return
        with self.clock("float64"):
            verdict = self.step.check(found, self.precision, self.device)
        ours.error = verdict.error if math.isfinite(verdict.error) else None
        self.row.bound = verdict.bound
        if not verdict.passed:
            self.row.failure = f"its error is {verdict.error:.2g}, above {verdict.bound:.2g}"

    def measure(self, name: str, program: Function) -> None:
        measured = self.row.programs.setdefault(name, Measurement())
        call = functools.partial(self.step, program)
        measured.peak_bytes = timing.peak_bytes(call)
        measured.ms = timing.queued_median_ms(call)
