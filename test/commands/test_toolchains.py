"""Emitted code builds with every toolchain that fusec accepts, and the others say what is wrong."""

import ctypes
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]


def linear(element, rows, depth, columns):
    tensors = f"x: {element}[{rows}, {depth}], w: {element}[{columns}, {depth}]"
    return f"kernel k({tensors}) {{ return linear(x, w) }}"


def convolution(element):
    tensors = f"x: {element}[32, 64, 64, 64], w: {element}[128, 64, 3, 3]"
    return f"kernel k({tensors}) {{ return conv2d(x, w) }}"


SMALL = linear("f32", 1024, 1024, 1024)
VOLUME = "kernel k(x: f32[64, 8, 32, 64, 64], w: f32[32, 8, 3, 3, 3]) { return conv3d(x, w) }"
LONG_ROWS = "kernel k(x: f32[128, 131072]) { return softmax(x, dim=1) }"
# Each with its precision, and something that its PTX must hold.
KINDS = {
    "piped": (SMALL, "tf32", "cp.async.bulk.tensor"),
    "piped and flushed": (linear("f32", 1024, 4096, 4096), "f32", "cp.async.bulk.tensor"),
    "piped and ragged": (linear("f16", 1000, 1001, 1000), "f32", "cp.async.bulk.tensor"),
    "staged": (convolution("f32"), "tf32", "wgmma.mma_async"),
    "overlapping windows": (VOLUME, "f32", "lop3.b32"),
    "cluster": (LONG_ROWS, "f32", "st.async"),
}


def run(*words):
    return subprocess.run(words, capture_output=True, text=True, check=False)


def succeed(*words):
    result = run(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def oldest(fusec) -> Path:
    folder = fusec.parent.parent / "oldest-cuda" / "nvidia"
    if not folder.exists():
        pytest.skip("needs the oldest toolkit, which scripts/test installs on x86-64")
    return folder


@pytest.fixture
def old_nvrtc(oldest) -> str:
    return str(oldest / "cuda_nvrtc" / "lib" / "libnvrtc.so.12")


@pytest.fixture
def too_old_nvrtc(tmp_path) -> str:
    source = tmp_path / "nvrtc.c"
    source.write_text("int nvrtcVersion(int *a, int *b) { *a = 12; *b = 0; return 0; }")
    succeed("cc", "-shared", source, "-o", tmp_path / "libnvrtc.so.12")
    return str(tmp_path / "libnvrtc.so.12")


@pytest.mark.parametrize("kind", KINDS)
def test_the_oldest_toolkit_overlaps_matrix_instructions(command, oldest, old_nvrtc, kind):
    spec, precision, instruction = KINDS[kind]
    words = ["-", "--precision", precision, "--emit", "ptx", "-o", "k.ptx"]
    command(*words, text=spec, env={"FUSEC_NVRTC": old_nvrtc})
    assert "release 12.1" in Path("k.ptx").read_text()
    assert instruction in Path("k.ptx").read_text()
    log = succeed(oldest / "cuda_nvcc" / "bin" / "ptxas", "-v", "-arch=sm_90a", "k.ptx")
    assert "registers" in log
    assert "serialized" not in log


def test_the_launchers_helpers_need_only_the_oldest_headers(command, oldest):
    Path("helpers.cpp").write_text(f"""
        #include <cuda.h>
        #include <cuda_runtime.h>
        #include <stdint.h>
        static_assert(CUDART_VERSION == 12010);
        struct TensorMap;
        #include "{ROOT}/lib/Emit/LauncherHelpers.cuh"
        void kernel(int);
        int main() {{
          const void *entry = nullptr;  // Only nvcc has the overloads for functions.
          return prepareKernel(entry, 0) + checkCluster(entry, 2, 32, 0) +
                 launchKernel(kernel, 2, 32, 0, nullptr, 0);
        }}""")
    folders = [f"-I{oldest / wheel / 'include'}" for wheel in ("cuda_runtime", "cuda_nvcc")]
    succeed("c++", "-std=c++17", "-fsyntax-only", *folders, "helpers.cpp")


def test_an_older_toolkit_is_refused(command, too_old_nvrtc):
    words = ["twice.fuse", "--emit", "ptx"]
    errors = command(*words, env={"FUSEC_NVRTC": too_old_nvrtc}, status=1).stderr
    assert "install one of CUDA 12.1 or later" in errors
    assert "is NVRTC 12.0, which is too old" in errors
    command("twice.fuse", "-o", "k.cu")
    version = ["-D__CUDACC_VER_MAJOR__=12", "-D__CUDACC_VER_MINOR__=0"]
    assert "needs CUDA 12.1 or later" in run("c++", "-E", "-xc++", *version, "k.cu").stderr


def test_the_first_nvrtc_that_knows_the_gpu_is_taken(command, old_nvrtc, too_old_nvrtc):
    def compiler(arch):
        settings = {"FUSEC_NVRTC_PATH": f"{too_old_nvrtc}:{old_nvrtc}"}
        ptx = command("twice.fuse", "--arch", arch, "--emit", "ptx", env=settings).stdout
        return tuple(map(int, re.search(r"release (\d+)\.(\d+)", ptx).groups()))

    assert compiler("sm_90") == (12, 1)
    assert compiler("sm_120") >= (12, 8)


def test_an_nvrtc_is_taken_whose_code_the_driver_loads(mocked, old_nvrtc):
    def cubins():
        return b"".join(path.read_bytes() for path in cache.glob("kernels/*"))

    cache = Path(mocked.environment["FUSEC_CACHE_DIR"])
    mocked.environment["LD_LIBRARY_PATH"] += f":{Path(old_nvrtc).parent}"
    mocked("run", "twice.fuse", env={"MOCK_DRIVER": "13000"})
    if b"release 13" not in cubins():
        pytest.skip("needs NVRTC 13")
    mocked("run", "twice.fuse", env={"MOCK_DRIVER": "12040"})
    errors = mocked("run", "twice.fuse", env={"MOCK_DRIVER": "12040", "MOCK_GPUS": "120"}, status=1)
    assert "whose code a driver for CUDA 12 cannot load" in errors.stderr
    assert "is NVRTC 12.1, which cannot compile for sm_120" in errors.stderr


@pytest.mark.parametrize("flags", [["-arch=sm_90"], []], ids=["sm_90", "none"])
def test_a_file_with_wgmma_builds_only_for_sm_90a(command, flags):
    command("-", "--precision", "tf32", "-o", "k.cu", text=SMALL)
    result = run("nvcc", *flags, "-cubin", "k.cu")
    assert result.returncode != 0
    assert re.search("arch.sm_90a", result.stderr)


def test_what_blocks_and_warps_hand_over_is_ordered(command):
    ptx = command("-", "--emit", "ptx", text=LONG_ROWS).stdout
    assert set(re.findall(r"try_wait\S*", ptx)) == {
        "try_wait.parity.acquire.cluster.shared::cta.b64"
    }
    # Only the variant for unaligned tensors stores its tiles itself.
    ptx = command("-", "--precision", "tf32", "--emit", "ptx", text=SMALL).stdout
    (unaligned,) = [entry for entry in ptx.split(".entry") if "Lb0E" in entry.split("(")[0]]
    steps = re.findall(r"fence\.acq_rel|mbarrier\.complete_tx", unaligned)
    assert steps == ["fence.acq_rel", "mbarrier.complete_tx"] * max(1, len(steps) // 2)


def test_a_gpu_without_room_for_a_cluster_is_told_the_way_out(mocked):
    Path("k.fuse").write_text(LONG_ROWS)
    small = {"MOCK_CLUSTER": "1"}
    errors = mocked("bench", "k.fuse", env=small, status=1).stderr
    assert re.search("has no room for a cluster of .* architecture sm_80", errors)
    mocked("bench", "k.fuse", "--arch", "sm_80", "--repeats", "1", env=small)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_header_leaves_the_includers_macros_alone(command, language):
    spec = "kernel k(complex: f32[N, I], noreturn: f32[I]) { return complex + noreturn }"
    command("-", "-o", "k.cu", "--header", "k.h", text=spec)
    Path(source := "main.c" if language == "c" else "main.cpp").write_text("""
        #include <complex.h>
        #include <stdnoreturn.h>
        #define N 128
        #include "k.h"
        int main(void) { return k_workspace_bytes(N, sizeof(I)) + k(0, 0, 0, N, 1, 0, 0); }""")
    succeed("nvcc", "-c", source)


def test_fusecs_header_may_come_before_pytorchs_dlpack(command):
    Path("main.cpp").write_text("""
        #include <fusec/fusec.hpp>
        #include <ATen/dlpack.h>
        fusec::Tensors all(const DLManagedTensor &owner) { return {&owner.dl_tensor, 1}; }""")
    folders = [f"-I{ROOT / 'include'}", f"-I{Path(torch.__file__).parent / 'include'}"]
    succeed("c++", "-std=c++17", "-fsyntax-only", *folders, "main.cpp")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["piped", "cluster"])
def test_a_launcher_can_be_a_threads_first_call(command, kind):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    spec, precision, _ = KINDS[kind]
    command("-", "--precision", precision, "-o", "k.cu", text=spec)
    succeed("nvcc", "-arch=sm_90a", "-shared", "-Xcompiler", "-fPIC", "k.cu", "-o", f"{kind}.so")
    launcher = ctypes.CDLL(str(Path(f"{kind}.so").resolve())).k
    x = torch.ones((1024, 1024) if kind == "piped" else (128, 131072), device="cuda")
    y, workspace = torch.zeros_like(x), torch.empty(1 << 26, device="cuda")
    tensors = [x, x, y, workspace] if kind == "piped" else [x, y, workspace]
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]
    for _ in range(2):
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(launcher, *pointers, None).result() == 0
    torch.cuda.synchronize()
    torch.testing.assert_close(y, x @ x if kind == "piped" else x.softmax(1))
