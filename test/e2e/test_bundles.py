"""Brief kernels share a launch, unless one needs the other's memory."""

import re

import pytest

from test_scratch import call

# The parameters, the code, and how many launches it takes.
BLOCKS = {
    "blocks of several sizes, with barriers": (
        "x: f32[300, 70], y: bf16[50, 33], z: f32[4000, 3], w: f32[9], v: f32[77, 65]",
        "return softmax(x, 0), sin(y), var(z, 0), exp(w), cos(v).T",
        1,
    ),
    "two chains of two": (
        "x: f32[300, 70], y: f32[90, 41]",
        "return store(exp(x)).flip(0), store(sin(y)).flip(1)",
        2,
    ),
    "an update waits for its readers": (
        "mut x: f32[100, 70], y: f32[33]",
        "z = x.sum(0)\nx += 1\nreturn z, exp(y)",
        2,
    ),
    "a place that is used again": (
        "x: f32[64, 64], y: f32[64, 64]",
        "return store(exp(x)).sum(0), store(sin(y)).T[1:].cumsum(1), store(cos(y.flip(0))).sum(1)",
        6,
    ),
    "a long kernel stays alone": ("x: f32[3000, 2048], y: f32[33]", "return x.sum(1), exp(y)", 2),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_bundles_are_right(fusec, request, block):
    parameters, code, launches = BLOCKS[block]
    spec, device = f"kernel k({parameters}) {{\n{code}\n}}", request.config.getoption("device")
    found = call(fusec, "-", spec=spec)[1].count("__global__")
    assert found == launches
    assert re.search(rf" in {found} launch", call(fusec, "-", "--explain", spec=spec)[1])
    modes = ["--emulate", "all"] if device == "emulator" else []
    _, text = call(fusec, "run", "-", "--check", "--device", device, *modes, spec=spec)
    assert "check passed" in text
