"""A quick run of the random programs. `python test/random --help` tells how to run more."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from recipe import generate, shrink

from bench.spec import build_strictly

FOLDER = Path(__file__).parent


def campaign(fusec, tmp_path, *arguments):
    batch = fusec.with_name("fusec-batch")
    command = [sys.executable, FOLDER, "--batch", batch, "-j1", "-o", tmp_path, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_emitted_code_agrees_with_the_interpreter(fusec, tmp_path, request, first):
    device = request.config.getoption("device")
    done = campaign(fusec, tmp_path, "--first", str(first), "-n10", "--device", device)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "10 programs passed" in done.stdout


@pytest.mark.parametrize("order", ["1", "2"])
def test_gradients_agree_with_the_interpreter(fusec, tmp_path, request, order):
    device = request.config.getoption("device")
    done = campaign(fusec, tmp_path, "51", "52", "53", "145", "--order", order, "--device", device)
    assert "4 programs passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("spec", sorted(FOLDER.glob("finds/*.fuse")), ids=lambda path: path.stem)
def test_an_earlier_find(fusec, request, tmp_path, spec):
    """Under several schedules, since the one that failed may no longer come first."""
    options = " ".join(re.findall(r"(?m)^# with (.*)", spec.read_text())).split()
    # The emulator has its own instruction wrappers, so only NVRTC sees one that is missing.
    flags = [option for option in options if "=" not in option]
    subprocess.run([fusec, spec, *flags, "--emit", "cubin", "-o", tmp_path / "cubin"], check=True)
    device = request.config.getoption("device")
    options += ["--emulate", "all"] if device == "emulator" else []
    command = [fusec, "run", spec, *options, "--check", "--device", device]
    for pick in [[], *(["--pick", f"random:{seed}"] for seed in (1, 2, 3))]:
        done = subprocess.run([*command, *pick], capture_output=True, text=True)
        assert "check passed" in done.stdout, (pick, done.stdout, done.stderr)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(3, 200))]
)
def test_emitted_code_builds_without_warnings(fusec, tmp_path, seed):
    program, source = generate(seed, scale=4).write(), tmp_path / "chain.cu"
    options = [option for option in program.options if "=" not in option]
    subprocess.run([fusec, "-", *options, "-o", source], input=program.spec, text=True, check=True)
    build_strictly(source)


def test_a_failure_is_reported_and_saved(fusec, tmp_path):
    done = campaign(fusec, tmp_path, "7", "--emulate", "no-such-mode", "--shrink", "0")
    assert done.returncode == 1
    assert "0 programs passed and 1 failed" in done.stdout
    assert "no-such-mode" in (tmp_path / "7.fuse").read_text()


def test_a_seed_fixes_a_program():
    programs = [generate(seed).write() for seed in range(20)]
    assert programs == [generate(seed).write() for seed in range(20)]
    assert len(set(programs)) == 20


@pytest.mark.parametrize(
    ("kind", "holds"),
    [
        ("uncentred", lambda x: x.mean() > 9 * x.std()),
        ("positive", lambda x: x.min() > 0 and x.max() > 100 * x.min()),
        ("huge", lambda x: 1e30 < abs(x).max() < 1e31),
        ("tiny", lambda x: 1e-30 < abs(x).max() < 1e-29),
        ("nonfinite", lambda x: (np.isnan(x).sum(), np.isinf(x).sum()) == (1, 2)),
    ],
)
def test_inputs_of_each_kind_are_drawn(fusec, tmp_path, kind, holds):
    word, out = f"x=random:{kind}", tmp_path / "x.npy"
    assert any(word in generate(seed).write().options for seed in range(40))
    command = [fusec, "run", "-", word, "--device", "reference", "-o", out]
    subprocess.run(command, input="kernel k(x: f32[4096]) { return x }", text=True, check=True)
    assert holds(np.load(out))


def test_shrinking_keeps_only_what_fails():
    def fails(program):
        return "conv2d(" in program.spec

    recipes = map(generate, range(1000))
    recipe = next(r for r in recipes if len(r.steps) >= 6 and fails(r.write()))
    small = shrink(recipe, fails, tries=500)
    assert [name for name, _ in small.steps] == ["conv"]
    assert "x: f32[1, 1, 1, 1]" in small.write().spec
