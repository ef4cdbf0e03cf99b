"""Operators together, as networks use them. The emitted code must agree with the interpreter."""

import re
from pathlib import Path

import pytest

from bench.spec import execute

BLOCKS = Path(__file__).parent / "Inputs" / "blocks.fuse"
VARIANTS = ["-D T=f32", "-D T=f16", "--precision tf32 --arch sm_80", "--precision ieee"]


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        pytest.param(kernel, options, marks=() if j == i % len(VARIANTS) else pytest.mark.sweep)
        for i, kernel in enumerate(re.findall(r"(?m)^kernel (\w+)", BLOCKS.read_text()))
        for j, options in enumerate(VARIANTS)
    ],
)
def test_a_block(fusec, request, kernel, options):
    device = request.config.getoption("device")
    words = ["--kernel", kernel, "--check", "--device", device, *options.split()]
    assert "check passed" in execute(fusec, "run", BLOCKS, *words)
