"""What a worker does for one chain at one precision."""

import functools
import gc
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from bench import peers, timing
from bench.accuracy import PRECISIONS, pytorch_at, relative_error
from bench.case import Case
from bench.chains import CHAINS
from bench.launcher import Call, Library, current_arch, nvcc_target
from bench.pool import Turn
from bench.results import Measurement, Results, Row
from bench.spec import Invocation, ToolError, execute


@dataclass(frozen=True)
class Settings:
    fusec: Path
    device: str
    options: Sequence[str]
    arch: str | None
    peers: Sequence[str]
    reference: Path | None
    check: bool
    fix_sizes: bool
    profile: bool


@dataclass(frozen=True)
class Job:
    settings: Settings
    row: Row | None
    """To fill in. Without one, the job is to describe the device."""


def work(job: Job, turn: Turn) -> Row | Results:
    if job.row is None:
        return describe(job.settings, turn)
    with tempfile.TemporaryDirectory(prefix="fusec-bench-") as folder:
        trial = Trial(job.settings, job.row, Path(folder))
        if job.settings.device == "cuda":
            trial.on_gpu(turn)
        else:
            trial.on_cpu()
    return job.row


def describe(settings: Settings, turn: Turn) -> Results:
    software = f"PyTorch {torch.__version__}"
    if settings.device != "cuda":
        return Results(f"the CPU ({settings.device}), at reduced sizes", software)
    release = execute("nvcc", "--version").partition("release ")[2].partition(",")[0]
    name = torch.cuda.get_device_name()
    with turn():
        bandwidth = timing.copy_bandwidth()
        torch.cuda.empty_cache()
    return Results(name, f"{software}, CUDA {release}", bandwidth=bandwidth)


@functools.cache
def warm_up() -> None:
    """Starts the libraries once, and not during a turn, which keeps every other worker waiting."""
    x = torch.randn(1, 2, 8, 8, device="cuda").double()
    relative_error(x.float(), x @ x)


def finite(error: float) -> float | None:
    return error if math.isfinite(error) else None


class Trial:
    def __init__(self, settings: Settings, row: Row, folder: Path) -> None:
        self.settings, self.row, self.folder = settings, row, folder
        chain = CHAINS[row.chain]
        if row.batch:
            chain = chain.at_batch(row.batch)
        self.arch = chain.arch or settings.arch
        gpu = settings.device == "cuda"
        precision = PRECISIONS[row.precision]
        self.case = Case(chain if gpu else chain.reduced(), precision, "cuda" if gpu else "cpu")
        row.flops, row.least_bytes = self.case.flops, self.case.least_bytes
        self.exact: list[Tensor] | None = None

    @contextmanager
    def clock(self, phase: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.row.seconds[phase] = round(time.monotonic() - start, 3)

    def invocation(self, arch: str | None) -> Invocation:
        options = [*(["--arch", arch] if arch else []), *self.settings.options]
        invocation = self.case.invocation(self.settings.fusec, self.folder, options)
        if not self.settings.fix_sizes:
            return invocation
        sizes = invocation.spec.sizes(self.case.tensors)
        fixed = {name: str(sizes[name]) for name in invocation.spec.dims if name in sizes}
        return replace(invocation, defines={**invocation.defines, **fixed})

    def judge(self, seen: list[Tensor]) -> None:
        try:
            verdict = self.case.check(seen, self.exact)
        except ValueError as error:
            self.row.failure = str(error)
            return
        self.row.programs["fusec"].error, self.row.bound = finite(verdict.error), verdict.bound
        if not verdict.passed:
            self.row.failure = f"its error is {verdict.error:.2g}, above {verdict.bound:.2g}"

    def on_cpu(self) -> None:
        case = self.case
        case.randomise()
        try:
            invocation = self.invocation(self.arch)
            with self.clock("run"):
                seen = case.observe(lambda: invocation.run(case.tensors, self.settings.device)[0])
        except (ToolError, ValueError, OSError) as error:
            self.row.failure = str(error)
            return
        self.row.programs["fusec"] = Measurement()
        self.judge(seen)

    def on_gpu(self, turn: Turn) -> None:
        # A side path is compared with its baseline, and needs no peer.
        if self.row.baseline:
            self.settings = replace(self.settings, peers=[])
        # Where PyTorch only gives the bound on the error, its speed is not worth a search.
        torch.backends.cudnn.benchmark = bool(self.settings.peers)
        # cuDNN's search takes all the memory that it can get, and other workers need some.
        torch.cuda.set_per_process_memory_fraction(0.6)
        warm_up()
        try:
            arch = self.arch or current_arch()
            invocation = self.invocation(arch)
            with self.clock("emit"):
                source = invocation.emit()
            with self.clock("nvcc"):
                library = Library(invocation, source, [nvcc_target(arch, current_arch())])
        except (ToolError, ValueError, OSError) as error:
            self.row.failure = str(error)
        else:
            with pytorch_at(self.case.precision, "cuda"):
                self.compare(library, turn)
        del self.case
        gc.collect()
        torch.cuda.empty_cache()

    def compare(self, library: Library, turn: Turn) -> None:
        case, settings = self.case, self.settings
        binders: dict[str, Callable[[], Callable[[], Tensor]]] = {}
        if "eager" in settings.peers:
            binders["eager"] = lambda: case.eager
        if "compile" in settings.peers:
            with self.attempt("compile", "prepare compile"):
                compiled = peers.compile_module(case.model, case.inputs)
                binders["compile"] = lambda: compiled
        # One of the hand-written kernels ignores the stream, so a graph would not hold it.
        comparable = case.precision.dtype == torch.float32 and not self.row.batch
        if settings.reference and case.chain.group == "reference" and comparable:
            with self.attempt("reference", "prepare reference"):
                module = peers.build_reference(case, settings.reference)
                binders["reference"] = lambda: peers.bind_reference(case, module)

        with turn(), self.clock("turn"):
            case.randomise()
            # With a live dropout mask, each program has its own exact result.
            if settings.check and not case.chain.kept:
                with self.clock("float64"):
                    self.exact = case.exact()
                    torch.cuda.synchronize()
            initial = [case.weights[name].clone() for name in case.statistics]
            for name in ["fusec", *binders]:
                if name == "fusec":
                    with self.clock(name):
                        self.measure_fusec(library)
                else:
                    with self.attempt(name, name):
                        self.measure_peer(name, binders[name]())
                # Timing has moved the running statistics on.
                for statistic, value in zip(case.statistics, initial, strict=True):
                    case.weights[statistic].copy_(value)
            self.exact = None
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

    @contextmanager
    def attempt(self, peer: str, phase: str) -> Iterator[None]:
        """A peer that fails is reported, and the others still run."""
        try:
            with self.clock(phase):
                yield
        except Exception as error:
            self.row.programs[peer] = Measurement(failure=f"{type(error).__name__}: {error}"[:2000])

    def time(self, call: Callable[[], Tensor]) -> float:
        return timing.median_ms(timing.captured(call) if self.row.batch else call)

    def measure_fusec(self, library: Library) -> None:
        case, row = self.case, self.row
        call = Call(library, case.tensors, [case.result])
        row.workspace_bytes = call.workspace_bytes
        ours = Measurement(peak_bytes=call.workspace_bytes + call.results[0].nbytes)
        row.programs["fusec"] = ours
        seen = case.observe(call)
        timing.finish(within=5)
        if self.settings.check:
            self.judge(seen)
            first = seen[0].clone()
            if not row.failure and not torch.equal(first, case.observe(call)[0]):
                row.failure = "a second call gave other bits"
            del first
        ours.ms = self.time(call)
        if self.settings.profile:
            row.kernel_ms = timing.kernel_ms(call)
        if not call.stayed_in_bounds():
            row.failure = "it wrote outside its result or its workspace"

    def measure_peer(self, name: str, call: Callable[[], Tensor]) -> None:
        theirs = self.row.programs[name] = Measurement()
        result = self.case.observe(call)[0]
        if self.exact:
            theirs.error = finite(relative_error(result, self.exact[0]))
        del result
        theirs.peak_bytes = timing.peak_bytes(call)
        theirs.ms = self.time(call)
