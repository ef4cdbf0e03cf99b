"""Compares the emitted code of random programs with the float64 interpreter.

A seed, a scale and an order fix a program. The first failure of each kind is shrunk.
"""

import argparse
import math
import os
import shlex
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from threading import Lock

from recipe import Program, generate, shrink
from runner import Fault, Runner

BUILD = Path(__file__).resolve().parents[2] / "build"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python test/random", description=__doc__)
    add = parser.add_argument
    # fmt: off
    add("seeds", nargs="*", type=int, help="run these, instead of a range")
    add("--first", type=int, default=0, metavar="SEED", help="of the range (default: 0)")
    add("-n", "--count", type=int, default=100, help="of the range (default: 100)")
    add("--scale", type=int, default=1, help="multiplies the limits on a program's size")
    add("--order", type=int, default=0, help="differentiate each program so many times")
    add("--device", choices=["emulator", "cuda", "reference"], default="emulator")
    add("--emulate", default="all", metavar="MODES", help="the emulator's modes (default: all)")
    add("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    add("--time-limit", type=float, default=math.inf, metavar="SECONDS",
        help="stop then, and report what is done")
    add("--patience", type=float, default=300, metavar="SECONDS",
        help="after which one program counts as hung (default: 300)")
    add("--shrink", type=int, default=40, metavar="RUNS",
        help="to spend on shrinking a failure (default: 40)")
    add("--reports", type=int, default=1, metavar="N",
        help="how many failures of each kind to shrink and show (default: 1)")
    add("-o", "--out", type=Path, default=BUILD / "random", metavar="FOLDER",
        help="for the specs that fail (default: build/random)")
    add("--batch", type=Path, default=BUILD / "bin" / "fusec-batch", metavar="PROGRAM",
        help="default: build/bin/fusec-batch")
    # fmt: on
    arguments = parser.parse_args()
    if not os.access(arguments.batch, os.X_OK):
        parser.error(f"there is no program {arguments.batch}; run scripts/build, or pass --batch")
    return arguments


class Campaign:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch = arguments, scratch
        first = arguments.first
        self.seeds = iter(arguments.seeds or range(first, first + arguments.count))
        options = ["--device", arguments.device]
        if arguments.device == "emulator":
            options += ["--emulate", arguments.emulate]
        self.runners = [
            Runner(arguments.batch.resolve(), options, arguments.patience)
            for _ in range(arguments.jobs)
        ]
        self.lock = Lock()
        self.stopped = False
        self.passed = 0
        self.failed: dict[int, str] = {}

    def work(self, runner: Runner) -> None:
        for seed in self.seeds:
            if self.stopped:
                break
            self.try_seed(runner, seed)
        runner.close()

    def try_seed(self, runner: Runner, seed: int) -> None:
        recipe = generate(seed, self.arguments.scale, self.arguments.order)
        path = self.scratch / f"{seed}.fuse"
        fault = runner.run(recipe.write(), path)
        with self.lock:
            if self.stopped:
                return
            if not fault:
                self.passed += 1
                return
            self.failed[seed] = fault.kind
            shown = Counter(self.failed.values())[fault.kind] <= self.arguments.reports
        faults = [fault]

        def still_fails(program: Program) -> bool:
            other = None if self.stopped else runner.run(program, path)
            if other and other.kind == fault.kind and not self.stopped:
                faults.append(other)
                return True
            return False

        if shown:
            recipe = shrink(recipe, still_fails, self.arguments.shrink)
        report = self.save(runner, seed, recipe.write(), faults[-1])
        if shown:
            print(f"--- seed {seed}: {fault.kind}\n{report}", flush=True)

    def save(self, runner: Runner, seed: int, program: Program, fault: Fault) -> str:
        """Writes the spec, under comments with its command and what that printed."""
        self.arguments.out.mkdir(parents=True, exist_ok=True)
        path = self.arguments.out / f"{seed}.fuse"
        command = shlex.join(["fusec", *runner.arguments(program, path)])
        skipped = ("device:", "sizes:", "random inputs")
        output = [line[:300] for line in fault.output.splitlines() if not line.startswith(skipped)]
        text = program.spec + "".join(f"# {line}\n" for line in [command, *output[:12]])
        path.write_text(text)
        return text

    def run(self) -> None:
        limit = self.arguments.time_limit
        with ThreadPoolExecutor(len(self.runners)) as pool:
            threads = [pool.submit(self.work, runner) for runner in self.runners]
            try:
                wait(threads, timeout=limit if math.isfinite(limit) else None)
            finally:
                self.stopped = True
                while wait(threads, timeout=0.1).not_done:
                    for runner in self.runners:
                        runner.kill()
        for thread in threads:
            thread.result()


def main() -> int:
    arguments = parse_arguments()
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="fusec-random-") as scratch:
        campaign = Campaign(arguments, Path(scratch))
        try:
            campaign.run()
        except KeyboardInterrupt:
            print("interrupted")
    for kind, times in Counter(campaign.failed.values()).most_common():
        seeds = sorted(seed for seed, other in campaign.failed.items() if other == kind)
        print(f"{times} x {kind}; seeds", *seeds[:20])
    print(
        f"{campaign.passed} programs passed and {len(campaign.failed)} failed"
        f" on {arguments.device}, in {time.monotonic() - start:.0f} s"
    )
    return int(bool(campaign.failed) or not campaign.passed)


if __name__ == "__main__":
    sys.exit(main())
