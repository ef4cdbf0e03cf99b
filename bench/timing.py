"""Times calls on the GPU."""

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


def _times(work: Work, runs: int) -> list[float]:
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    events = [(_event(), _event()) for _ in range(runs)]
    # The host queues work while the GPU spins, so a busy host does not show in the times.
    torch.cuda._sleep(500_000 * runs)  # type: ignore[no-untyped-call]
    for start, end in events:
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
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated() - before


def kernel_ms(work: Work) -> dict[str, float]:
    """Each kernel's share of a call, by name."""

    def name(signature: str) -> str:
        return signature.replace("(anonymous namespace)::", "").partition("(")[0].split()[-1]

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    return {
        name(event.key): event.device_time_total / 1000
        for event in profile.key_averages()
        if event.device_time_total > 0
    }


def copy_bandwidth() -> float:
    """Bytes read and written per second."""
    source = torch.randn(1 << 28, device="cuda")
    target = source.clone()
    return 2 * source.nbytes / median_ms(lambda: target.copy_(source)) * 1000
