"""Large tensors between kernels borrow the memory of results and of scratch parameters."""

import re
import subprocess

import pytest

SPEC = """kernel k(h: f32[1024, 1040], g: f32[1024, 1040], w: f32[8, 1040], v: f32[1040, 8]) {
  d = store(g * sigmoid(h))
  e = store(linear(linear(d, w), v).flip(0))
  return linear(linear(e, w) * linear(d.flip(1), w), v)
}"""


def call(fusec, *arguments, spec=SPEC):
    done = subprocess.run(
        [fusec, *arguments], input=spec, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(("options", "megabytes"), [([], 4), (["--scratch", "h"], 0)])
def test_the_workspace_shrinks(fusec, request, options, megabytes):
    _, text = call(fusec, "-", "--explain", *options)
    size, unit = re.search(r"([\d.]+) (.?B) of workspace", text).groups()
    assert (int(float(size)) if unit == "MB" else 0) == megabytes
    device = request.config.getoption("device")
    assert "check passed" in call(fusec, "run", "-", "--check", "--device", device, *options)[1]


def test_the_largest_tensor_borrows_first(fusec):
    spec = """kernel k(x: f32[1024, 1040], y: f32[4, 1, 1]) {
      small = store(sin(x))
      large = store(small.flip(1) * y)
      return store(sum(large.flip(1), [0, 2]))[:, None] * ones([1, 8320])
    }"""
    assert "with 4.3 MB of workspace" in call(fusec, "-", "--explain", spec=spec)[1]


def test_the_launcher_may_write_to_scratch(fusec):
    _, text = call(fusec, "-", "--scratch", "h")
    assert re.search(r"cudaError_t k\(float \*h, const float \*g", text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scratch z", "has no parameter 'z'"),
        ("--scratch a", "since it is mut"),
        ("--scratch b", "since it is const"),
        ("--scratch c", "since it is a number"),
        ("--scratch d --backward d", "reads the parameters again"),
    ],
)
def test_other_parameters_are_refused(fusec, options, message):
    spec = "kernel k(mut a: f32[4], const b: f32[4], c: f32, d: f32[4]) { a += b * c * d }"
    status, text = call(fusec, "-", *options.split(), spec=spec)
    assert status != 0
    assert message in text
