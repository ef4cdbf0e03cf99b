"""ResNet-18 at batch 1: as a package, and from Inductor with CUDA graphs and frozen weights."""

import ctypes
import importlib
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import fusec
from bench.accuracy import PRECISIONS, relative_error
from bench.host_time import wall_ms
from bench.peers import compile_module
from bench.pool import Turn
from bench.spec import execute
from bench.timing import Work, captured, queued_median_ms

CMAKE = """
cmake_minimum_required(VERSION 3.25)
project(timed CXX)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_subdirectory(net)
add_library(timed SHARED timed.cpp)
target_link_libraries(timed net)
"""
ENTRY_POINTS = """
#include "net_weights.h"

extern "C" {
void *load(const char *path) { return new net_weights(path); }
size_t workspaceBytes() { return net_workspace_bytes(); }
int call(const net_weights *weights, const float *x, float *y, void *workspace, void *stream) {
  return net(x, weights->prepared(), y, workspace, static_cast<cudaStream_t>(stream));
}
}
"""


def make_model() -> tuple[nn.Module, Tensor]:
    model = importlib.import_module("torchvision").models.resnet18()
    # Without statistics of real activations, an untrained network's results vanish.
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return model.eval(), torch.randn(1, 3, 224, 224)


def build(model: nn.Module, x: Tensor, root: Path, precision: str, arch: str) -> ctypes.CDLL:
    fusec.package(model, [x], root / "net", precision=PRECISIONS[precision].mode, arch=arch)
    (root / "CMakeLists.txt").write_text(CMAKE)
    (root / "timed.cpp").write_text(ENTRY_POINTS)
    execute("cmake", "-S", root, "-B", root / "build", "-DCMAKE_BUILD_TYPE=Release")
    execute("cmake", "--build", root / "build")
    library = ctypes.CDLL(str(root / "build" / "libtimed.so"))
    library.load.restype, library.workspaceBytes.restype = ctypes.c_void_p, ctypes.c_size_t
    library.call.argtypes = [ctypes.c_void_p] * 5
    return library


def describe(work: Work) -> str:
    return f"{wall_ms(work, 50)[1]:.3f} ms a call, {queued_median_ms(work):.3f} ms on a cold GPU"


def error_of(call: Callable[[], Tensor], model: nn.Module, x: Tensor) -> str:
    found = call().cpu()
    return f"error {relative_error(found, model.cpu().double()(x.cpu().double())):.1e}"


def time_package(name: str, precision: str, turn: Turn) -> str:
    model, x = make_model()
    with tempfile.TemporaryDirectory() as folder:
        arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
        library = build(model, x, Path(folder), precision, arch)
        with turn():
            x, y = x.cuda(), torch.empty(1, 1000, device="cuda")
            workspace = torch.empty(library.workspaceBytes(), dtype=torch.uint8, device="cuda")
            weights = library.load(bytes(Path(folder, "net", "net.safetensors")))
            addresses = [each.data_ptr() for each in (x, y, workspace)]

            def call() -> Tensor:
                if status := library.call(
                    weights, *addresses, torch.cuda.current_stream().cuda_stream
                ):
                    raise RuntimeError(f"the launcher returned {status}")
                return y

            times = f"{describe(call)}; as a graph {describe(captured(call))}"
    return f"{times}; {error_of(call, model, x)}"


def time_frozen(name: str, precision: str, turn: Turn, order: torch.memory_format) -> str:
    torch.backends.cudnn.benchmark = True
    model, x = make_model()
    model.to("cuda", memory_format=order)  # type: ignore[call-overload]
    x = x.to("cuda", memory_format=order)
    # Dynamo reads this switch too, so it is no option of the backend.
    with importlib.import_module("torch._inductor.config").patch(freezing=True):
        call = compile_module(model, [x], config_patches={"triton.cudagraphs": True})
        with turn():
            for _ in range(3):
                call()
            times, found = describe(call), call().clone()
    return f"{times}; {error_of(lambda: found, model, x)}"


TIMERS: dict[str, Callable[[str, str, Turn], str]] = {
    "packaged": time_package,
    "frozen": partial(time_frozen, order=torch.contiguous_format),
    "frozen, channels last": partial(time_frozen, order=torch.channels_last),
}
