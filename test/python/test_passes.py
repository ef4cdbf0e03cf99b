"""A kernel's forward and backward passes as two programs, at run time and in an emitted file."""

import ctypes
import subprocess

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import fusec
from bench.accuracy import PRECISIONS, judge
from bench.launcher import Guarded, current_arch, nvcc_target

SPEC = """
kernel block(x: f32[N, 12, 8, 8], w: f32[16, 12, 3, 3] channels_last, gain: f32[16],
             v: f32[5, 256]) {
  y = x |> conv2d(w, padding=1) |> group_norm(4, gain) |> relu |> max_pool2d(2) |> flatten(1)
  return scores=log_softmax(linear(y, v), -1), top=amax(y, 1)
}
"""
NAMES = "x", "w", "gain", "v"


def block(x, w, gain, v):
    y = F.max_pool2d(F.group_norm(F.conv2d(x, w, padding=1), 4, gain).relu(), 2).flatten(1)
    return F.linear(y, v).log_softmax(-1), y.amax(1)


def problem(target, batch):
    shapes = (batch, 12, 8, 8), (16, 12, 3, 3), (16,), (5, 256), (batch, 5), (batch,)
    x, w, gain, v, *given = (target.randn(*shape) for shape in shapes)
    return [x, w.contiguous(memory_format=torch.channels_last), gain, v / 16], given


def assert_right(found, inputs, given):
    def in_pytorch(dtype):
        results, backward = torch.func.vjp(block, *(each.to(dtype) for each in inputs))
        return [each.double() for each in (*results, *backward(tuple(g.to(dtype) for g in given)))]

    verdict = judge(
        list(found), in_pytorch(torch.float64), PRECISIONS["f32"], lambda: in_pytorch(torch.float32)
    )
    assert verdict.passed, verdict


@pytest.mark.parametrize("save", [pytest.param(True, marks=pytest.mark.emulated), False])
def test_the_passes_give_pytorchs_gradients(target, save):
    passes = fusec.Passes(fusec.compile(SPEC, device=target.device), *NAMES, save=save)
    for batch in 3, 5:
        inputs, given = problem(target, batch)
        results, backward = passes(*inputs)
        assert_right([*results, *backward(*given)], inputs, given)


# The passes of these take different loops, whose scores differ in their last bits.
@pytest.mark.parametrize(
    ("sizes", "code"),
    [
        ("B = 1, L = 512, S = 512; const D = 16", "logsumexp(q @ k.mT, -1)"),
        ("B = 256, L = 16, S = 1024; const D = 128", "softmax(q @ k.mT, -1) @ k"),
    ],
)
def test_a_softmax_of_huge_scores_has_weights_that_sum_to_one(target, sizes, code):
    spec = f"dim {sizes}\nkernel k(q: f32[B, L, D], k: f32[B, S, D]) {{ return {code} }}"
    width = int(sizes.split()[-1])
    q, k = target.randn(2, 48, width) * 1e9, target.randn(2, 100, width)
    (y,), backward = fusec.Passes(fusec.compile(spec, device=target.device), "k")(q, k)
    exact = k.double().requires_grad_()
    expected = eval(code, vars(torch), {"q": q.double(), "k": exact})
    expected.sum().backward()
    assert (backward(torch.ones_like(y))[0] - exact.grad).norm() <= 3e-6 * exact.grad.norm()


def test_what_is_overwritten_is_saved(target):
    spec = "kernel step(x: f32[..., 4], mut m: f32[4]) { y = x * m; m += 1; return dropout(y) }"
    passes = fusec.Passes(fusec.compile(spec, device=target.device), "x", save=False)
    x, m = target.randn(2, 8, 4), target.randn(4)
    old = m.clone()
    (y,), backward = passes(x, m)
    torch.testing.assert_close(m, old + 1)
    torch.testing.assert_close(backward(torch.ones_like(x))[0], 2 * old * (y != 0))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["y"], "step has no parameter 'y' to take a gradient by; it has x, m"),
        (["m"], "'m' has no gradient, since it is updated in place"),
        (["x", "x"], "the gradient by 'x' is asked for twice"),
    ],
)
def test_wrong_names(names, message):
    kernel = fusec.compile("kernel step(x: f32[4], mut m: f32[4]) { m += x; return x * m }")
    with pytest.raises(fusec.Error, match=message):
        fusec.Passes(kernel, *names)


def test_arguments_are_taken_as_a_call_takes_them():
    kernel = fusec.compile("kernel k(x: f32[N], a: f32) { return x * a }", device="reference")
    passes, x = fusec.Passes(kernel, "x"), np.ones(2, np.float32)
    (y,), backward = passes(x, np.float32(2), seed=np.int64(1))
    assert y.tolist() == backward(x)[0].tolist() == [2, 2]
    with pytest.raises(TypeError, match="found str for 'a', expected a number"):
        passes(x, "2")
    with pytest.raises(TypeError, match="found list for 'x', expected an array"):
        passes([1.0], 2)
    with pytest.raises(TypeError, match=r"found NoneType for 'gradients\[0\]', expected an array"):
        backward(None)


@pytest.mark.gpu
def test_an_emitted_file(target, request, tmp_path):
    program, arch = request.getfixturevalue("fusec"), current_arch()
    source, built = tmp_path / "block.cu", tmp_path / "block.so"
    command = [program, "-", "--backward", ",".join(NAMES), "--arch", arch, "-o", source]
    subprocess.run(command, input=SPEC, text=True, check=True)
    flags = [nvcc_target(arch, arch), "-shared", "-Xcompiler=-fPIC"]
    subprocess.run(["nvcc", *flags, source, "-o", built], check=True)
    library, batch = ctypes.CDLL(str(built)), ctypes.c_int64(37)

    def memory(name):
        function = library[f"block_{name}_bytes"]
        function.restype = ctypes.c_size_t
        return Guarded(function(batch), torch.device("cuda"), offset=4)

    inputs, given = problem(target, batch.value)
    results, gradients = ([torch.empty_like(t) for t in like] for like in (given, inputs))
    saved = memory("saved")
    for name, tensors in ("forward", results), ("backward", [*given, *gradients]):
        workspace = memory(f"{name}_workspace")
        pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (*inputs, *tensors)]
        buffers = map(ctypes.c_void_p, (saved.pointer, workspace.pointer))
        assert library[f"block_{name}"](*pointers, batch, *buffers, None) == 0
        assert saved.intact()
        assert workspace.intact()
    assert_right([*results, *gradients], inputs, given)
