"""fusec.compile and fusec.load."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
import torch

import fusec
from bench.chains import ROOT

AXPY = "kernel axpy(a: f32, x: f32[N], y: f32[N]) { return a * x + y }"
TWICE = "kernel twice(x: f32[...]) { return 2 * x }"
COUNT = "kernel count(mut total: f32[N], x: f32[N]) { total = total + x }"


@pytest.fixture
def axpy():
    return fusec.compile(AXPY, device="reference")


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.emulated
def test_numpy_arrays_run_on_the_emulator_by_default(target):
    kernel = fusec.compile(AXPY, device="reference" if target.device == "reference" else None)
    result = kernel(2, floats(1, -2, 3), floats(10, 20, 30))
    assert type(result) is np.ndarray
    assert result.tolist() == [12, 16, 36]


@pytest.mark.emulated
def test_shows_the_code_and_its_explanation(target):
    kernel = fusec.compile(TWICE, device=None if target.device == "reference" else target.device)
    assert "__global__" in kernel.cuda_source
    assert "cudaError_t twice(" in kernel.header
    assert "twice" in kernel.explanation
    if target.device != "reference":
        kernel(target.randn(3, 5))
        assert "__global__" in kernel.cuda_source


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_pytorch_tensors_of_each_type(target, dtype):
    kernel = fusec.compile(
        "const T = f32\nkernel k(x: T[...]) { return 2 * x }", device=target.device, T=dtype
    )
    x = target.randn(3, 5, dtype=dtype)
    assert torch.equal(kernel(x), 2 * x)
    assert kernel(x).dtype == dtype


@pytest.mark.emulated
def test_any_strides_and_batch_sizes(target):
    kernel = fusec.compile(TWICE, device=target.device)
    x = target.randn(6, 8)
    for view in [x, x[:3], x[:0], x.T, x[1:, 1::2], x[0].expand(4, 8), x.flatten()[1:], x[0, 0]]:
        assert torch.equal(kernel(view), 2 * view)


@pytest.mark.emulated
@pytest.mark.parametrize(("name", "dtype"), [("f32", torch.float32), ("bf16", torch.bfloat16)])
def test_permuted_and_sliced_tensors_of_many_elements(target, name, dtype):
    kernel = fusec.compile(TWICE.replace("f32", name), device=target.device)
    x = target.randn(3, 70, 5, 136).to(dtype)
    for view in [x.permute(3, 0, 2, 1), x.transpose(1, 2), x[..., 8:72], x[1:, :, 2, 3:].mT]:
        assert torch.equal(kernel(view), 2 * view)


def test_numpy_views():
    kernel = fusec.compile(TWICE, device="reference")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    for view in [x[::-1], x.T, np.broadcast_to(x[0], (2, 4)), np.ma.getdata(x)]:
        assert np.array_equal(kernel(view), 2 * view)


def test_a_lazily_negated_tensor_is_not_misread(target):
    x = torch.view_as_complex(target.randn(4, 2)).conj().imag
    assert x.is_neg()
    assert torch.equal(fusec.compile(TWICE, device=target.device)(x), 2 * x)


def test_results_keep_their_declared_order(target):
    spec = "kernel k(x: f32[2, 3, 4, 5]) { return x |> relu |> channels_last, sum(x) }"
    x = target.randn(2, 3, 4, 5)
    y, total = fusec.compile(spec, device=target.device)(x)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(y, x.relu())
    assert total.shape == ()
    array, _ = fusec.compile(spec, device="reference")(x.cpu().numpy())
    assert array.strides == (240, 4, 60, 12)
    assert np.array_equal(array, y.cpu())


@pytest.mark.parametrize(
    "a", [2, 2.0, np.float32(2), np.float64(2), np.int64(2), Fraction(2), np.array(2.0)], ids=repr
)
def test_scalars(axpy, a):
    assert axpy(a, floats(3), floats(1)).tolist() == [7]


def test_parameters_by_name(axpy):
    assert axpy.parameters == ("a", "x", "y")
    assert axpy(2, y=floats(1), x=floats(3)).tolist() == [7]
    odd = fusec.compile(
        "kernel k(self: f32[1], out: f32[1]) { return self - out }", "f32", "reference"
    )
    assert odd(out=floats(1), self=floats(3)).tolist() == [2]


def test_out_receives_the_result(axpy):
    out = np.full(4, np.nan, np.float32)
    axpy(2, floats(1, 2), floats(0, 1), out=out[::2])
    assert np.array_equal(out, [2, np.nan, 5, np.nan], equal_nan=True)


def test_mut_parameters_are_updated_and_autograd_is_told(target):
    total, weight = target.randn(4), target.randn(4, requires_grad=True)
    expected, loss = total + 1, (weight * total).sum()
    assert fusec.compile(COUNT, device=target.device)(total, torch.ones_like(total)) is None
    assert torch.equal(total, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_seeds(target):
    kernel = fusec.compile("kernel k(x: f32[N]) { return dropout(x) }", device=target.device)
    x = target.randn(256)
    assert torch.equal(kernel(x, seed=7), kernel(x, seed=7))
    assert not torch.equal(kernel(x, seed=7), kernel(x, seed=8))
    torch.manual_seed(1)
    first, second = kernel(x), kernel(x)
    torch.manual_seed(1)
    assert torch.equal(first, kernel(x))
    assert not torch.equal(first, second)


def test_load_takes_constants():
    kernel = fusec.load(ROOT / "examples" / "rbf_cutoff.fuse", device="reference", R=3, cutoff=2.0)
    assert np.allclose(kernel(floats(0)), np.exp([[0, -0.5, -2]]))


def test_chooses_among_kernels():
    kernel = fusec.compile(f"{AXPY}\n{TWICE}", device="reference", kernel="twice")
    assert repr(kernel) == "<fusec.Kernel twice(x)>"


def test_pickles():
    spec = "const c = 1\nkernel k(x: f32[1]) { return c * x }"
    kernel = pickle.loads(pickle.dumps(fusec.compile(spec, device="reference", c=-3)))
    assert kernel(floats(2)).tolist() == [-6]


def test_threads_share_a_kernel(target):
    kernel = fusec.compile(TWICE, device=target.device)
    inputs = [target.randn(1 + index % 5, 7) for index in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(kernel, inputs), strict=True):
            assert torch.equal(y, 2 * x)


def test_runs_inside_a_compiled_function(target):
    kernel = fusec.compile(TWICE, device=target.device)
    x = target.randn(4)
    assert torch.equal(
        torch.compile(lambda x: kernel(x + 1) - 1, backend="eager")(x), 2 * (x + 1) - 1
    )


def test_a_mistake_shows_its_place(tmp_path):
    path = tmp_path / "spéc.fuse"
    path.write_text("kernel k(x: f32[1]) {\n  return rleu(x)\n}")
    with pytest.raises(fusec.SpecError, match=r"spéc.fuse:2:10: error: .*rleu"):
        fusec.load(path)


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (ROOT, {}, TypeError, "fusec.load reads a file"),
        ("", {}, fusec.SpecError, "kernel"),
        (TWICE + "\0", {}, fusec.SpecError, "error"),
        (TWICE, {"precision": "f64"}, fusec.ArgumentError, "f64"),
        (TWICE, {"device": "tpu"}, fusec.ArgumentError, "tpu"),
        (TWICE, {"K": 3}, fusec.Error, "K"),
        (AXPY, {"N": {}}, TypeError, "found dict for the constant 'N'"),
    ],
)
def test_refuses_to_compile(source, options, error, message):
    with pytest.raises(error, match=message):
        fusec.compile(source, **options)


X = floats(1, 2)


@pytest.mark.parametrize(
    ("arguments", "named", "error", "message"),
    [
        ((1, X), {}, TypeError, "'y' is missing"),
        ((1, X, X, X), {}, TypeError, "found 4 arguments, expected 3"),
        ((1, X, X), {"x": X}, TypeError, "'x' is given twice"),
        ((1, X, X), {"z": X}, TypeError, "no parameter 'z'"),
        (("1", X, X), {}, TypeError, "found str for 'a'"),
        ((1, [1, 2], X), {}, TypeError, "found list for 'x'"),
        ((1, X, torch.ones(2)), {}, TypeError, "'x' is NumPy's and 'y' is PyTorch's"),
        ((1, X, X[:1]), {}, fusec.ArgumentError, "'y'"),
        ((1, X.astype(float), X), {}, fusec.ArgumentError, "'x'"),
        ((1, X.astype(">f4"), X), {}, fusec.ArgumentError, "'x'"),
        ((1, torch.ones(2), torch.ones(2).to_sparse()), {}, fusec.ArgumentError, "'y'"),
        ((1, torch.ones(2), torch.ones(2, device="meta")), {}, fusec.ArgumentError, "'y'"),
        ((1, X, X), {"out": X}, fusec.ArgumentError, "overlap"),
        ((1, X, X), {"out": floats(1)}, fusec.ArgumentError, "'out' has shape"),
        ((1, X, X), {"out": (X + 1, X + 1)}, fusec.ArgumentError, "result"),
        ((1, X, X), {"out": np.broadcast_to(X + 1, 2)}, fusec.ArgumentError, "read-only"),
    ],
)
def test_refuses_a_call(axpy, arguments, named, error, message):
    with pytest.raises(error, match=message):
        axpy(*arguments, **named)


def test_an_element_type_from_a_formula():
    spec = "const HALF = true, T = f16 if HALF else f32\nkernel k(x: T[2]) { return x + 1 }"
    for half, dtype in (True, np.float16), (False, np.float32):
        found = fusec.compile(spec, device="reference", HALF=half)(np.ones(2, dtype))
        assert (found.dtype, found.tolist()) == (dtype, [2, 2])


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [("2 * L + 1", "6", 2), ("L - 3", "6", 8), ("L + M", "2 * M", 2), ("L // 2", "L - 5", 11)],
)
@pytest.mark.emulated
def test_sizes_are_read_off_formulas(target, x, y, expected):
    spec = f"kernel k(x: f32[{x}], y: f32[{y}]) {{ return arange(L) + sum(x) * sum(y) * 0 }}"
    found = fusec.compile(spec, device=target.device)(target.randn(5), target.randn(6))
    assert found.tolist() == list(range(expected))


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ("N + 5", "'x' has shape [4]; expected [N + 5]"),
        ("2 * N + 1", "'x' has shape [4]; expected [N * 2 + 1]"),
        ("N // 2", "the size N // 2 does not tell what N is"),
        ("N + M", "does not tell what N is"),
    ],
)
def test_a_shape_that_fits_a_formula_in_no_way_or_in_several(size, message):
    kernel = fusec.compile(f"kernel k(x: f32[{size}]) {{ return x }}", device="reference")
    with pytest.raises(fusec.ArgumentError) as raised:
        kernel(floats(1, 2, 3, 4))
    assert message in str(raised.value)
