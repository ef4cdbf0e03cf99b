"""What only a GPU can show: streams, graphs, threads, and CuPy's arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import fusec
from bench.timing import captured

pytestmark = pytest.mark.gpu

SPEC = "kernel k(x: f32[N, K], scale: f32) { return scale * x, sum(x) }"
SPIN_CYCLES = 200_000_000


def whole_numbers():
    """Their sum is exact in any order, and enough of them to need a workspace."""
    return np.random.default_rng(0).integers(-3, 4, (512, 1024)).astype(np.float32)


def check(results, x):
    assert np.array_equal(results[0], 2 * x)
    assert results[1] == x.sum()


def test_uses_pytorchs_current_stream():
    kernel, values = fusec.compile(SPEC), whole_numbers()
    source = torch.from_numpy(values).cuda()
    x = torch.zeros_like(source)
    kernel(x, 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SPIN_CYCLES)
        results = kernel(x.copy_(source), 2)
        assert not torch.cuda.current_stream().query(), "the call waited"
        check([each.cpu().numpy() for each in results], values)


@pytest.mark.parametrize("way", ["kernel", "backend"])
def test_a_cuda_graph_replays_the_call(target, way):
    call = fusec.compile(SPEC) if way == "kernel" else target.compile(lambda x, s: (s * x, x.sum()))
    values, results = whole_numbers(), []
    x = torch.zeros(values.shape, device="cuda")
    replay = captured(lambda: results.append(call(x, 2)))
    x.copy_(torch.from_numpy(values))
    replay()
    check([each.cpu().numpy() for each in results[-1]], values)


def test_the_first_call_comes_from_another_thread():
    kernel, values = fusec.compile(SPEC), whole_numbers()
    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(kernel, torch.from_numpy(values).cuda(), 2).result()
    check([each.cpu().numpy() for each in results], values)


def test_tensors_on_two_devices_are_refused():
    kernel = fusec.compile("kernel k(x: f32[N], y: f32[N]) { return x + y }")
    with pytest.raises(fusec.ArgumentError, match="'y'"):
        kernel(torch.ones(2, device="cuda"), torch.ones(2))


def test_a_cpu_scalar_among_gpu_tensors(compare, target):
    assert compare(lambda x, c: x * c + 1)(target.randn(4, 6), torch.tensor(0.5)) == 1


def test_convolutions_use_tf32_as_pytorchs_do(compare, target):
    torch.backends.cudnn.allow_tf32 = True
    check = compare(nn.Conv2d(32, 64, 3).requires_grad_(False), precision="tf32")
    x = target.randn(4, 32, 20, 20)
    check(x)
    rounded = check.compiled(x)
    torch.backends.cudnn.allow_tf32 = False
    exact = check.exact(x.double())
    assert 10 * (check.compiled(x) - exact).norm() < (rounded - exact).norm()


def test_cupy():
    cupy = pytest.importorskip("cupy")
    kernel, values = fusec.compile(SPEC), whole_numbers()
    source, x = cupy.asarray(values), cupy.zeros(values.shape, "float32")
    check([each.get() for each in kernel(source.T, 2)], values.T)
    kernel(x, 2)
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(SPIN_CYCLES)
        x[...] = source
        results = kernel(x, 2)
        assert all(type(each) is cupy.ndarray for each in results)
        check([each.get() for each in results], values)
