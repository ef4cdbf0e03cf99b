"""Random blocks of products in a row agree with the interpreter. `--sweep` runs hundreds."""

import subprocess

import pytest
from chained_blocks import Block

# Each of these has a chain. Of the others, about half do.
QUICK = [3, 4, 5, 16, 21, 26, 27, 33, 34, 36, 37, 38]
SWEEP = [pytest.param(seed, marks=pytest.mark.sweep) for seed in range(400) if seed not in QUICK]


def call(command, spec):
    done = subprocess.run(command, input=spec, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, spec + done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("seed", [*QUICK, *SWEEP])
def test_a_random_block_is_right(fusec, request, seed):
    program, device = Block(seed).write(), request.config.getoption("device")
    if seed in QUICK:
        flags = [option for option in program.options if "=" not in option]
        assert " inner and " in call([fusec, "-", *flags, "--explain"], program.spec)
    modes = ["--emulate", "late" if seed % 4 else "all"] if device == "emulator" else []
    command = [fusec, "run", "-", *program.options, "--check", "--device", device, *modes]
    assert "check passed" in call(command, program.spec)
