"""The cost model picks good schedules for layers that its weights were not fitted to."""

import re
import subprocess
from pathlib import Path

CORPUS = Path(__file__).parents[2] / "bench" / "corpus.txt"


def test_regret_on_held_out_layers(fusec):
    command = [Path(fusec).with_name("fusec-fit"), "regret", CORPUS]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    summary = re.search(r"held out: (\d+) layers, .* regret ([\d.]+) by geometric mean", report)
    # A change to the kernels makes timed runs stale. With few left, the figure would mean little.
    assert int(summary[1]) >= 60, report
    assert float(summary[2]) <= 1.06, report


def test_sizes_that_round_to_another_depth(fusec):
    # At 1,024 the longer axis is a multiple of 8, and so fills an instruction's depth.
    spec = """dim N = 1001
    dim M = 16
    kernel k(x: f32[N, M, 21], y: f32[M, N, 21]) { return einsum("nmi,mnj->ij", x, y) }"""
    command = [fusec, "run", "-", "N=33", "M=7", "--check", "--device", "emulator"]
    done = subprocess.run(command, input=spec, capture_output=True, text=True, check=False)
    assert "check passed" in done.stdout + done.stderr
