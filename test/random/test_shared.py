"""Random blocks that share passes over memory, have masks there or join parts there are right."""

import joined_blocks
import masked_blocks
import normed_blocks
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
JOINED = dict.fromkeys([5, 9, 17, 31, 32, 43], "of a cat in place")
NORMED = dict.fromkeys([0, 5, 7, 8, 17, 24, 38, 54], "once for each row")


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


@pytest.mark.parametrize("seed", seeds(JOINED, 300))
def test_parts_of_a_cat_are_right(fusec, request, seed):
    check(fusec, request, joined_blocks.Block(seed).write(), seed, JOINED.get(seed))


@pytest.mark.parametrize("seed", seeds(NORMED, 400))
def test_statistics_of_rows_are_right(fusec, request, seed):
    check(fusec, request, normed_blocks.write(seed), seed, NORMED.get(seed))
