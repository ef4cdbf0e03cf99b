"""Times calls by the host's clock."""

import time

import torch

from bench.timing import Work


def wall_ms(work: Work, calls: int) -> tuple[float, float]:
    """Per call, in the best of five rounds: until it is queued, and until it is done."""
    rounds = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        queued = time.perf_counter()
        torch.cuda.synchronize()
        rounds.append((queued - start, time.perf_counter() - start))
    queued, done = (1000 * min(times) / calls for times in zip(*rounds, strict=True))
    return queued, done
