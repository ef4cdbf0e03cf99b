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
