"""The cost model picks good schedules for layers that its weights were not fitted to."""

import re
import subprocess
from pathlib import Path

import pytest

from bench.sweep import draw_layers

CORPUS = Path(__file__).parents[2] / "bench" / "corpus.txt"


def test_regret_on_held_out_layers(fusec):
    command = [Path(fusec).with_name("fusec-fit"), "regret", CORPUS]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    summary = re.search(r"held out: (\d+) layers, .* regret ([\d.]+) by geometric mean", report)
    # A change to the kernels makes timed runs stale. With few left, the figure would mean little.
    assert int(summary[1]) >= 60, report
    assert float(summary[2]) <= 1.045, report


def test_a_batch_of_one_more_or_less_keeps_the_estimate(fusec):
    def estimate(layer, batch):
        spec = re.sub(r"dim N = \d+", f"dim N = {batch}", layer.spec())
        command = [fusec, "-", "--explain", "--precision", layer.precision.replace("bf16", "f32")]
        done = subprocess.run(command, input=spec, capture_output=True, text=True, check=True)
        return int(re.search(r"total: about (\d+) us", done.stdout)[1])

    changes = []
    for layer in draw_layers(5, 60, False):
        found = re.search(r"dim N = (\d+)", layer.spec())
        # The work itself then changes by under 1%, and one microsecond is under 3%.
        if found and (batch := int(found[1])) > 100 and (usual := estimate(layer, batch)) > 40:
            changes += [abs(estimate(layer, batch + step) / usual - 1) for step in (-1, 1)]
    # One more tile can start another wave of blocks, whatever the schedule is.
    assert len(changes) >= 24
    assert sum(change >= 0.03 for change in changes) <= 1, changes
    assert max(changes) < 0.1, changes


@pytest.mark.parametrize(
    "words",
    ["-D N=4", "--kernel k", "--arch sm_80", "--tuning t", "--no-rewrites", "--device-seed"],
)
def test_collecting_refuses_options_that_a_corpus_cannot_keep(fusec, tmp_path, words):
    command = [Path(fusec).with_name("fusec-fit"), "collect", "k.fuse", "-o", "c", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert f"--seed, not {words.split()[0]}" in done.stderr


def test_sizes_that_round_to_another_depth(fusec):
    # At 1,024 the longer axis is a multiple of 8, and so fills an instruction's depth.
    spec = """dim N = 1001
    dim M = 16
    kernel k(x: f32[N, M, 21], y: f32[M, N, 21]) { return einsum("nmi,mnj->ij", x, y) }"""
    command = [fusec, "run", "-", "N=33", "M=7", "--check", "--device", "emulator"]
    done = subprocess.run(command, input=spec, capture_output=True, text=True, check=False)
    assert "check passed" in done.stdout + done.stderr


@pytest.mark.parametrize(("depth", "rows", "columns"), [(200704, 64, 64), (3000000, 8, 24)])
def test_a_long_sum_with_few_results_is_cut_and_takes_tensor_cores(fusec, depth, rows, columns):
    spec = f"kernel k(a: bf16[{depth}, {rows}], b: bf16[{depth}, {columns}]) {{ return a.T @ b }}"
    command = [fusec, "-", "--explain"]
    text = subprocess.run(command, input=spec, capture_output=True, text=True, check=True).stdout
    assert "wgmma" in text
    assert "in 2 launches" in text
