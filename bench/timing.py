"""Times calls on the GPU."""

import gc
import re
import statistics
import time
from collections.abc import Callable
from typing import TypeAlias

import torch

Work: TypeAlias = Callable[[], object]

FLUSH_BYTES = 256 << 20
FEWEST_RUNS, MOST_RUNS = 5, 25
BUDGET_MS = 40
ONCE_ABOVE_MS = 200
CYCLES_PER_MS = 2_000_000


def _event() -> torch.cuda.Event:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]


def finish(within: float) -> None:
    """Waits for the stream, but only for so many seconds."""
    done, deadline = _event(), time.monotonic() + within
    done.record()
    while not done.query():  # type: ignore[no-untyped-call]
        if time.monotonic() > deadline:
            raise TimeoutError(f"one call had not finished after {within:g} s")
        time.sleep(0.001)


def _spin(ms: float) -> None:
    """The host queues work while the GPU spins, so a busy host does not show in the times."""
    torch.cuda._sleep(int(ms * CYCLES_PER_MS))  # type: ignore[no-untyped-call]


def _times(work: Work, runs: int, lead_ms: float | None = None) -> list[float]:
    """With `lead_ms` the GPU waits before each run, as the driver queues only so many kernels."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    events = [(_event(), _event()) for _ in range(runs)]
    if lead_ms is None:
        _spin(0.25 * runs)
    for start, end in events:
        if lead_ms is not None:
            _spin(lead_ms)
        flush.zero_()
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def median_ms(work: Work) -> float:
    """Of all that a warm call does, starting with a flushed L2. Slow calls run less often."""
    (estimate,) = _times(work, 1)
    if estimate > ONCE_ABOVE_MS:
        return estimate
    runs = max(FEWEST_RUNS, min(MOST_RUNS, int(BUDGET_MS / max(estimate, 1e-3))))
    return statistics.median(_times(work, runs))


def queued_median_ms(work: Work) -> float:
    """Likewise, in fewer runs, for a call that may take the host far longer than the GPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    queued = time.perf_counter()
    torch.cuda.synchronize()
    whole_ms = 1000 * (time.perf_counter() - start)
    lead_ms = 2 * 1000 * (queued - start) + 0.2
    runs = max(3 if whole_ms > 10 else FEWEST_RUNS, min(11, int(15 / (whole_ms + lead_ms))))
    return statistics.median(_times(work, 1 if whole_ms > ONCE_ABOVE_MS else runs, lead_ms))


def captured(work: Work) -> Work:
    """The same work as a replay of a CUDA graph."""
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    # Libraries allocate on their first use of a stream, which a capture forbids.
    with torch.cuda.stream(stream):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def peak_bytes(work: Work) -> int:
    """The most that PyTorch's allocator lends during a call, its result included."""
    # Garbage that was freed during the call would hide as much of its memory.
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated() - before


def kernel_ms(work: Work) -> dict[str, float]:
    """Each kernel's share of a call, by name."""

    def name(signature: str) -> str:
        plain = signature.replace("(anonymous namespace)::", "").removeprefix("void ")
        return re.split("[<(]", plain)[0].strip()

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    times: dict[str, float] = {}
    for event in profile.key_averages():
        if event.device_type.name == "CUDA":
            times[name(event.key)] = times.get(name(event.key), 0) + event.device_time_total / 1000
    return times


def copy_bandwidth() -> float:
    """Bytes read and written per second."""
    source = torch.randn(1 << 28, device="cuda")
    target = source.clone()
    return 2 * source.nbytes / median_ms(lambda: target.copy_(source)) * 1000
