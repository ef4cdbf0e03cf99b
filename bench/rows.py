"""Commands that check and time kernels one after another, with no peer."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean

import torch
from torch import Tensor

import fusec
from bench.accuracy import PRECISIONS, judge
from bench.timing import copy_bandwidth, median_ms


@dataclass(frozen=True)
class Row:
    name: str
    is_right: bool
    ms: float | None
    """None off the GPU."""
    remark: str = ""
    share: float | None = None
    """Of the bandwidth."""


class Runner:
    """A subclass is a command, with a method for each group of its rows."""

    def __init__(self, device: str) -> None:
        self.device, self.is_full = device, device == "cuda"
        self.bandwidth = copy_bandwidth() if self.is_full else 0.0

    def measure(
        self,
        name: str,
        kernel: fusec.Kernel,
        inputs: list[Tensor],
        reference: Callable[..., Tensor],
        timer: Callable[..., float] = median_ms,
    ) -> Row:
        """Holds the result to `reference` in float64, and a second call to the same bits."""
        found = kernel(*inputs)
        exact = reference(*(x.double() if x.is_floating_point() else x for x in inputs))
        precision = PRECISIONS["bf16" if found.dtype == torch.bfloat16 else "f32"]
        verdict = judge([found], [exact], precision, lambda: [reference(*inputs)])
        is_right = verdict.passed and torch.equal(found, kernel(*inputs))
        del found, exact
        return Row(name, is_right, timer(partial(kernel, *inputs)) if self.is_full else None)

    def with_share(self, row: Row, moved: int) -> Row:
        if row.ms is None:
            return row
        share = 1000 * moved / row.ms / self.bandwidth
        return replace(row, remark=f"{share:.0%} of the bandwidth", share=share)

    @classmethod
    def main(cls, arguments: list[str], groups: list[str]) -> int:
        prog = f"python -m bench {cls.__name__.lower()}"
        parser = argparse.ArgumentParser(prog=prog, description=cls.__doc__)
        parser.add_argument("--only", nargs="+", choices=groups, default=groups)
        parser.add_argument(
            "--device",
            choices=["cuda", "emulator", "reference"],
            default="cuda",
            help="off the GPU it only checks, at reduced sizes",
        )
        options = parser.parse_args(arguments)
        if options.device == "cuda" and not torch.cuda.is_available():
            parser.error("there is no GPU; --device emulator only checks")
        torch.manual_seed(0)
        rows = []
        with torch.device("cuda" if options.device == "cuda" else "cpu"), torch.no_grad():
            runner = cls(options.device)
            for group in options.only:
                for row in getattr(runner, group)():
                    rows.append(row)
                    time = "" if row.ms is None else f"{row.ms:9.4f} ms  {row.remark}"
                    verdict = "right" if row.is_right else "WRONG"
                    print(f"{row.name:62} {verdict} {time}", flush=True)
        if shares := [row.share for row in rows if row.share]:
            print(f"Geometric mean of {len(shares)} shares: {geometric_mean(shares):.0%}")
        return int(not all(row.is_right for row in rows))
