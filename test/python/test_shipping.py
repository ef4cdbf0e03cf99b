"""Whole models, from PyTorch to a C++ program with one call and one CMake build."""

import copy
import re
from functools import partial

import numpy as np
import pytest
import shipped_models
import torch

import fusec
from bench.accuracy import PRECISIONS, judge
from bench.spec import execute

SMALL = {
    "resnet18": partial(shipped_models.resnet18, 32),
    "unet": partial(shipped_models.unet, 4),
    "decoder": partial(shipped_models.decoder, 16, 1),
}
FULL = {
    "resnet18": partial(shipped_models.resnet18, 224),
    "unet": partial(shipped_models.unet, 32),
    "decoder": partial(shipped_models.decoder, 128, 2),
}

# Each call is an input file, a result file, the result's bytes, and then the open sizes.
MAIN = """
#include "net_weights.h"
#include <cuda_runtime.h>
#include <fstream>
#include <iterator>

int main(int count, char **words) {
  const net_weights weights(words[1]);
  for (char **call = words + 2; call < words + count; call += 3 + SIZE_COUNT) {
    std::ifstream file(call[0], std::ios::binary);
    std::string input(std::istreambuf_iterator<char>(file), {}), result(std::stol(call[2]), 0);
    void *in, *out, *workspace;
    if (cudaMalloc(&in, input.size()) || cudaMalloc(&out, result.size()) ||
        cudaMalloc(&workspace, net_workspace_bytes(SIZES)) ||
        cudaMemcpy(in, input.data(), input.size(), cudaMemcpyDefault) || net(ARGUMENTS) ||
        cudaMemcpy(result.data(), out, result.size(), cudaMemcpyDefault))
      return 2;
    std::ofstream(call[1], std::ios::binary) << result;
  }
}
"""
CMAKE = """
cmake_minimum_required(VERSION 3.25)
project(app CXX)
add_subdirectory(net)
add_executable(app main.cpp)
target_link_libraries(app net)
"""


def ship(shipment, folder, **options):
    fusec.package(
        shipment.model, shipment.example, folder, "net", shipment.dynamic_shapes, **options
    )


def expected(shipment):
    """For each call: the inputs, the open sizes, PyTorch's result, and what checks another."""
    model, wide = copy.deepcopy(shipment.model), copy.deepcopy(shipment.model).double()
    for name, layer in wide.named_children():
        # The U-Net converts its pixels itself.
        if name == "first":
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    for inputs, sizes in shipment.calls:
        eager = model(*inputs)
        exact = wide(*(x.double() if x.is_floating_point() else x for x in inputs))

        def check(found, eager=eager, exact=exact):
            verdict = judge([found], [exact], PRECISIONS["f32"], lambda: [eager.double()])
            assert verdict.passed, verdict

        yield inputs, sizes, eager, check


def build_program(shipment, root):
    header = (root / "net" / "net.h").read_text()
    (declared,) = re.findall(r"(?s)\ncudaError_t net\((.*?)\);", header)
    sizes = [f"std::stol(call[{3 + i}])" for i in range(len(shipment.calls[0][1]))]
    parameters = [re.findall(r"(.*?)\s*\*?(\w+)$", each.strip())[0] for each in declared.split(",")]
    (kind, _), *others, (result, _) = parameters[: -2 - len(sizes)]
    state = (
        "weights.prepared()" if n == "prepared" else f'weights.state<{t}>("{n}")' for t, n in others
    )
    arguments = [f"static_cast<{kind} *>(in)", *state, f"static_cast<{result} *>(out)", *sizes]
    text = MAIN.replace("SIZE_COUNT", str(len(sizes))).replace("SIZES", ", ".join(sizes))
    (root / "main.cpp").write_text(
        text.replace("ARGUMENTS", ", ".join([*arguments, "workspace", "nullptr"]))
    )
    (root / "CMakeLists.txt").write_text(CMAKE)
    execute("cmake", "-GNinja", root, "-B", root / "build")
    execute("cmake", "--build", root / "build")
    return root / "build" / "app"


@pytest.mark.parametrize("name", SMALL)
def test_the_spec_and_its_weights_give_pytorchs_results(name, tmp_path, request):
    shipment = SMALL[name]()
    ship(shipment, tmp_path)
    device = request.config.getoption("device")
    if name == "resnet18" and device == "emulator" and not request.config.getoption("sweep"):
        device = "reference"
    spec = (tmp_path / "net.fuse").read_text()
    assert "channels_last" not in spec
    kernel = fusec.compile(spec)
    saved = {name: tmp_path / f"{name}.npy" for name in re.findall(r"mut (\w+)", spec)}
    assert len(saved) == (3 if name == "decoder" else 0)
    command = [request.getfixturevalue("fusec"), "run", tmp_path / "net.fuse", "--device", device]
    command += [tmp_path / "net.safetensors", "-o", tmp_path / "y.npy"]
    command += [word for name, file in saved.items() for word in ("--save", f"{name}={file}")]
    for (x,), _, _, check in expected(shipment):
        np.save(tmp_path / "x.npy", x.numpy())
        state = (f"{name}={file}" for name, file in saved.items() if file.exists())
        execute(*command, f"{kernel.parameters[0]}={tmp_path / 'x.npy'}", *state)
        check(torch.from_numpy(np.load(tmp_path / "y.npy")))


@pytest.mark.sweep
@pytest.mark.parametrize("name", FULL)
def test_the_program_builds(name, tmp_path):
    shipment = FULL[name]()
    ship(shipment, tmp_path / "net")
    assert build_program(shipment, tmp_path).read_bytes().startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.parametrize("name", FULL)
def test_the_program_gives_pytorchs_results(name, tmp_path):
    shipment = FULL[name]()
    ship(shipment, tmp_path / "net", arch="sm_{}{}".format(*torch.cuda.get_device_capability()))
    calls, words = list(expected(shipment)), []
    for number, ((x,), sizes, eager, _) in enumerate(calls):
        x.numpy().tofile(tmp_path / f"in{number}")
        words += [tmp_path / f"in{number}", tmp_path / f"out{number}", eager.nbytes, *sizes]
    program = build_program(shipment, tmp_path)
    execute(program, tmp_path / "net" / "net.safetensors", *map(str, words))
    for number, (_, _, eager, check) in enumerate(calls):
        found = torch.from_numpy(np.fromfile(tmp_path / f"out{number}", np.float32))
        check(found.view(eager.shape))
