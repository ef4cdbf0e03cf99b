"""Random blocks that share passes over memory, or have masks there, agree with the interpreter."""

import masked_blocks
import pytest
import shared_blocks
from test_chained import call

# The seeds that always run, each with a phrase that its CUDA has if it shows what it is there for.
SHARED = {
    **dict.fromkeys([1, 26, 39, 61], "partial states"),
    **dict.fromkeys([35, 49], "second_sum"),
    29: "storeBox",
}
MASKED = dict.fromkeys([0, 18, 26], "mask_table")


def seeds(quick, count):
    rest = (seed for seed in range(count) if seed not in quick)
    return [*quick, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in rest)]


def check(fusec, request, program, seed, phrase):
    device = request.config.getoption("device")
    if phrase:
        flags = [option for option in program.options if "=" not in option]
        assert phrase in call([fusec, "-", *flags], program.spec)
    modes = ["--emulate", "late,reversed" if seed % 4 else "all"] if device == "emulator" else []
    command = [fusec, "run", "-", *program.options, "--check", "--device", device, *modes]
    assert "check passed" in call(command, program.spec)


@pytest.mark.parametrize("seed", seeds(SHARED, 400))
def test_shared_passes_are_right(fusec, request, seed):
    check(fusec, request, shared_blocks.Block(seed).write(), seed, SHARED.get(seed))


@pytest.mark.parametrize("seed", seeds(MASKED, 200))
def test_masks_from_memory_are_right(fusec, request, seed):
    check(fusec, request, masked_blocks.Block(seed).write(), seed, MASKED.get(seed))
