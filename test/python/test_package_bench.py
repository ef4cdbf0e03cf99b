"""`python -m bench.package`, with stand-ins for all that needs a GPU."""

import os
import re
import select
import signal
import subprocess
import sys

import pytest

from bench.chains import ROOT

# Only a forked worker has these stand-ins. Chain 2 crashes, and chain 3 waits for its parent's end.
PROGRAM = """
import os, sys, time, torch
from bench import package

def count_gpus(main=os.getpid()):
    assert os.getpid() != main, "CUDA must not start before the fork"
    return 0

def time_chain(name, precision, turn):
    parent = os.getppid()
    if name == "002":
        os._exit(3)
    with turn():
        while name == "003" and os.getppid() == parent:
            time.sleep(0.05)
    return "timed"

torch._C._cuda_init = torch._C._cuda_getDeviceCount = count_gpus
torch.cuda.get_device_name = lambda: "a stand-in"
package.TIMERS["chain"] = time_chain
sys.exit(package.main())
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["terminated", "killed"])
def test_a_run_cut_short_keeps_its_rows_and_leaves_no_worker(tmp_path, ending):
    saved = tmp_path / "rows.txt"
    command = [sys.executable, "-c", PROGRAM, "1-3", "-j", "1", "-o", saved]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            printed = [process.stdout.readline() for _ in range(3)]
            assert saved.read_text() == "".join(printed)
        finally:
            process.send_signal(ending)
        process.wait(30)
        # The output ends only when every worker has.
        assert select.select([process.stdout], [], [], 30)[0]
        rest = process.stdout.read()
    header, first, second = printed
    assert re.fullmatch(r"\[\d+s\] a stand-in, PyTorch .*, tf32, 1 forked workers\n", header)
    assert first.endswith("001 (chain): timed\n")
    assert "002 (chain): Failure(reason='its process ended with status 3')" in second
    assert ("1 of 3 were measured" in rest) == (ending == signal.SIGTERM)
