"""Random kernels of several stages agree with the interpreter. `--sweep` runs hundreds."""

import pytest
from scanned_blocks import draw_scan
from stacked_blocks import draw_stack
from test_chained import call
from windowed_blocks import draw_block

# What `--explain` says of each kind, and seeds of which it does. Of the others, about half join.
KINDS = {
    "window": (draw_block, "halo tile", [0, 9, 12, 14, 17, 25, 43, 44]),
    "stack": (draw_stack, "a stack of", [0, 1, 2, 3, 5, 9, 10, 11, 12, 35]),
    "scan": (draw_scan, "with a scan in each warp", [0, 7, 12, 13, 16, 17, 20, 24]),
}
CASES = [
    pytest.param(kind, seed, marks=() if seed in quick else pytest.mark.sweep)
    for kind, (_, _, quick) in KINDS.items()
    for seed in range(300)
]


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_a_random_block_is_right(fusec, request, kind, seed):
    draw, words, quick = KINDS[kind]
    program, device = draw(seed), request.config.getoption("device")
    if seed in quick:
        flags = [option for option in program.options if "=" not in option]
        assert words in call([fusec, "-", *flags, "--explain"], program.spec)
    modes = ["--emulate", "late" if seed % 4 else "all"] if device == "emulator" else []
    command = [fusec, "run", "-", *program.options, "--check", "--device", device, *modes]
    assert "check passed" in call(command, program.spec)
