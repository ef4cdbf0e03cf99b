"""Products of every layout reach the copy engine, and are right there."""

import subprocess

import pytest

CL = "channels_last"
# The parameters, the result, and the open sizes as they are run. `N` is usually large, so that the
# schedules are those of real layers.
LAYERS = {
    "a @ b": ("a: T[N, 8, 264], b: T[264, 520]", "a @ b", "N=9"),
    "a.T @ b": ("a: T[N, 520], b: T[N, 1032]", "a.T @ b", "N=70"),
    "a.T @ b.T": ("a: T[N, 256, 136], b: T[N, 200, 256]", "a.mT @ b.mT", "N=2"),
    "odd sizes": ("a: T[N, 517], b: T[517, 651]", "relu(a @ b)", "N=70"),
    "a slice": ("x: T[N, 3, 512], w: T[520, 256]", "linear(x[:, 1, 128:384], w)", "N=70"),
    "heads": (
        "q: T[N, 136, 256], k: T[N, 136, 256]",
        "q.unflatten(2, [2, 128]).transpose(1, 2) @ k.unflatten(2, [2, 128]).permute(0, 2, 3, 1)",
        "N=1",
    ),
    "two gradients": (
        "g: T[N, 2048], w: T[2048, 4096], a: T[N, 4096], b: T[N, 4096]",
        "grad(silu(a) * b, [a, b], g @ w)",
        "N=9",
    ),
    "cat": ("a: T[N, 200], b: T[N, 312], w: T[1024, 512]", "linear(cat([a, b], 1), w)", "N=40"),
    "padded": (
        f"x: T[N, 128, 7, 6] {CL}, w: T[256, 128, 3, 3] {CL}, skip: T[N, 256, 7, 6] {CL}",
        f"{CL}(relu(conv2d(x, w, padding=1) + skip))",
        "N=3",
    ),
    "strided": (
        f"x: T[N, 184, 9, 8] {CL}, w: T[248, 184, 3, 2] {CL}",
        f"{CL}(conv2d(x, w, stride=2, padding=[2, 1], dilation=[2, 1]))",
        "N=3",
    ),
    "transposed": (
        f"x: T[N, 256, 4, 3] {CL}, w: T[256, 128, 3, 3]",
        f"{CL}(conv_transpose2d(x, w, stride=2, padding=1))",
        "N=2",
    ),
    "shuffled groups": (
        "x: T[N, 384, 5, 5], w: T[768, 128, 1, 1]",
        f"{CL}(conv2d(channel_shuffle(x, 3), w, groups=3))",
        "N=3",
    ),
    "windows of a sum": (
        f"x: T[N, 64, 6, 6] {CL}, y: T[N, 128, 6, 6] {CL}, u: T[256, 64, 1, 1], "
        "v: T[256, 128, 1, 1], w: T[256, 256, 3, 3]",
        "conv2d(relu(conv2d(x, u) + conv2d(y, v)), w, padding=1)",
        "N=2",
    ),
    "two in a row": (
        "x: T[N, 8, 6, 6], v: T[256, 8, 1, 1], w: T[256, 256, 3, 3]",
        "conv2d(relu(conv2d(x, v)), w, padding=1)",
        "N=2",
    ),
}
MODES = {"bf16": ("bf16", "f32"), "tf32": ("f32", "tf32"), "f32": ("f32", "f32")}


@pytest.mark.parametrize("mode", ["bf16", "tf32", pytest.param("f32", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(fusec, request, name, mode):
    parameters, result, size = LAYERS[name]
    element, precision = MODES[mode]
    spec = f"const T = {element}\ndim N = 4096\nkernel k({parameters}) {{ return {result} }}"
    device = request.config.getoption("device")
    how = ["--emulate", "late,misaligned" if mode == "tf32" else "late"] * (device == "emulator")
    options = ["--precision", precision, "--device", device, "--check", "--explain", *how]
    done = subprocess.run(
        [fusec, "run", "-", size, *options], input=spec, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fed by the copy engine" in done.stdout + done.stderr
