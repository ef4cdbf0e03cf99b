"""Every loop that splits floats is right from the least float to the largest, and beyond."""

import math
from dataclasses import dataclass

import pytest
import torch
from torch.nn import functional as F

from bench.accuracy import relative_error
from bench.spec import Invocation, Spec, execute


@dataclass
class Block:
    """`code` starts with a product of `x` and `w`. `--explain` has `loop` at `usual` samples."""

    code: str
    shapes: dict
    usual: int
    loop: str
    arch: str = "sm_90"


ROWS = {"x": [24, 544], "w": [128, 544]}
IMAGES = {"x": [2, 8, 6, 18], "w": [64, 8, 3, 3]}
HEADS = {"x": [2, 40, 32], "w": [520, 32], "v": [520, 32]}
ATTENTION = "softmax(x @ w.mT, -1) @ v"
BLOCKS = {
    "piped": Block("linear(x, w)", ROWS, 8192, "copy engine"),
    "piped on mma.sync": Block("linear(x, w)", ROWS, 8192, "mma.sync", "sm_80"),
    "shared by blocks": Block(
        "linear(x, w)", {"x": [8, 8200], "w": [64, 8200]}, 64, "spans blocks"
    ),
    "staged": Block("conv2d(x, w, padding=1)", IMAGES, 8192, "staged"),
    "transposed": Block(
        "conv_transpose2d(x, w, stride=2)", IMAGES | {"w": [8, 64, 3, 3]}, 8192, "staged"
    ),
    "attention": Block(ATTENTION, HEADS, 8192, " inner and "),
    "attention on mma.sync": Block(ATTENTION, HEADS, 8192, " inner and ", "sm_80"),
    "chain": Block("relu(x @ w.mT) @ v", HEADS, 8192, " inner and "),
    "gate": Block(
        "linear(x, w) * tanh(linear(x, v))",
        {"x": [24, 64], "w": [512, 64], "v": [512, 64]},
        65536,
        " inner and ",
    ),
    "stack": Block(
        "linear(relu(linear(relu(linear(x, w)), u)), v)",
        {"x": [70, 16], "w": [32, 16], "u": [24, 32], "v": [8, 24]},
        10**6,
        "a stack of 3",
    ),
    "stack that saturates": Block(
        "linear(tanh(linear(x, w)), v)",
        {"x": [70, 16], "w": [32, 16], "v": [8, 32]},
        10**6,
        "a stack of 2",
    ),
    "halo": Block(
        "conv2d(relu(conv2d(relu(conv2d(x, w)), u, padding=1, groups=32)), v)",
        {"x": [2, 8, 8, 32], "w": [32, 8, 1, 1], "u": [32, 1, 3, 3], "v": [8, 32, 1, 1]},
        8192,
        "halo tile",
    ),
}
LEAST = 2.0**-149
# What `x` and `w` are multiplied by. The first two stay on the tensor cores.
SCALES = {
    "subnormal input": (LEAST * 16, 1e31),
    "subnormal weight": (1e31, 1e-41),
    "huge input": (1e34, 1e-35),
    "huge result": (1e15, 1e15),
}


@pytest.fixture(params=BLOCKS)
def block(request):
    return BLOCKS[request.param]


@pytest.fixture
def tensors(block):
    torch.manual_seed(0)
    return {name: torch.randn(shape) for name, shape in block.shapes.items()}


@pytest.fixture
def run(fusec, tmp_path, request, block):
    shapes = block.shapes | {"x": ["N", *block.shapes["x"][1:]]}
    parameters = ", ".join(f"{n}: f32[{', '.join(map(str, s))}]" for n, s in shapes.items())
    spec = Spec(f"dim N = {block.usual}\nkernel k({parameters}) {{ return {block.code} }}")
    invocation = Invocation(fusec, spec, tmp_path, {}, ["--arch", block.arch])
    assert block.loop in execute(fusec, *invocation.arguments(), "--explain")
    device = request.config.getoption("device")
    return lambda tensors: invocation.run(list(tensors.values()), device)[0]


def in_pytorch(block, tensors, dtype):
    return eval(block.code, vars(F), {name: one.to(dtype) for name, one in tensors.items()})


@pytest.mark.parametrize("scales", SCALES)
def test_bound(run, block, tensors, scales):
    for name, scale in zip("xw", SCALES[scales], strict=True):
        tensors[name] = (tensors[name].double() * scale).float()
    exact = in_pytorch(block, tensors, torch.float64)
    bound = max(3e-6, 4 * relative_error(in_pytorch(block, tensors, torch.float32), exact))
    assert relative_error(run(tensors), exact) <= bound


@pytest.mark.parametrize("infinite", ["x", "w", "last"])
def test_an_infinity_times_the_least_float_is_infinite(run, block, tensors, infinite):
    tensors = {name: one.abs() for name, one in tensors.items()}
    if infinite == "last":
        infinite = list(tensors)[-1]
    else:
        tensors["w" if infinite == "x" else "x"].fill_(LEAST)
    tensors[infinite].view(-1)[4] = math.inf
    exact = in_pytorch(block, tensors, torch.float64).float()
    torch.testing.assert_close(run(tensors), exact, rtol=1e-5, atol=1e-37, equal_nan=True)


def test_a_sample_in_doubt_leaves_the_bits_of_the_others(run, tensors):
    clean = run(tensors)
    tensors["x"][0] = math.nan
    found = run(tensors)
    assert found[0].isnan().all()
    assert torch.equal(found[1:], clean[1:])
