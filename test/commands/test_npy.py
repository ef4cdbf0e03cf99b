"""Arrays as NumPy writes them go in, and what comes out is what NumPy would write."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

VALUES = np.arange(24).reshape(2, 3, 4) - 5


def encode(array, version=None) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version)
    return stream.getvalue()


def with_header(text: str) -> bytes:
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode()


def double(command, data: bytes, **options):
    Path("x.npy").write_bytes(data)
    return command.interpret("twice.fuse", "x=x.npy", "-o", "y.npy", **options)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_every_version_and_order(command, version, order, dtype):
    result = double(command, encode(VALUES.astype(dtype, order=order), version))
    assert Path("y.npy").read_bytes() == encode(np.float32(2 * VALUES))
    assert result.stderr == ""


@pytest.mark.parametrize(
    "dtype", ["<f2", ">f2", "<f8", ">f8", "i1", "u1", ">i2", "<u4", "<i8", "?"]
)
def test_other_types_are_converted_with_a_note(command, dtype):
    x = VALUES.astype(dtype)
    assert f"holds {x.dtype.name}, which is converted to f32" in double(command, encode(x)).stderr
    assert np.array_equal(np.load("y.npy"), 2 * x.astype(np.float32))


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0, 2)])
def test_rank_zero_and_empty(command, shape):
    double(command, encode(np.full(shape, 1.5, np.float32)))
    assert Path("y.npy").read_bytes() == encode(np.full(shape, 3, np.float32))


def test_every_float16_comes_back(command):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.save("x.npy", x)
    command.interpret("-", "x=x.npy", "-o", "y.npy", text="kernel k(x: f16[N]) { return x }")
    np.testing.assert_array_equal(np.load("y.npy"), x, strict=True)


def test_bfloat16_is_saved_as_float32(command):
    spec = "kernel k(x: bf16[2]) { return x }"
    assert "NumPy has no bf16" in command.interpret("-", "x=1.01", "-o", "y", text=spec).stderr
    np.testing.assert_array_equal(np.load("y"), np.float32([1.0078125] * 2), strict=True)


@pytest.mark.parametrize(
    "spec",
    [
        "kernel k(x: f32[N, C, H, W] channels_last) { return x[:, 1:] }",
        "kernel k(x: f32[N, C, H, W]) { return x[:, 1:] |> channels_last }",
    ],
)
def test_files_keep_channels_on_axis_one(command, spec):
    np.save("x.npy", np.float32(VALUES[None]))
    command.interpret("-", "x=x.npy", "-o", "y.npy", text=spec)
    assert np.array_equal(np.load("y.npy"), VALUES[None, 1:])


def test_a_wrong_shape_shows_both(command):
    np.save("x.npy", np.zeros((2, 5), np.float32))
    result = command.interpret("rows.fuse", "x=x.npy", status=1)
    assert "x.npy: 'x' has shape [2, 5]; expected [N = 2, 300]" in result.stderr


def archive() -> bytes:
    stream = io.BytesIO()
    np.savez(stream, VALUES)
    return stream.getvalue()


def claiming(shape: str) -> bytes:
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


REFUSED = {
    "the file is empty": b"",
    "this is not a .npy file": b"1, 2, 3\n",
    "this is a zip archive": archive(),
    "this is a pickle": pickle.dumps(VALUES),
    "pickled Python objects": encode([None, 1]),
    "(complex)": encode([1j]),
    "the element type is '<U1'": encode(["a"]),
    "holds records": encode(np.zeros(1, [("a", "f4")])),
    "the format version is 4.0": encode(VALUES).replace(b"\1", b"\4", 1),
    "int64[2, 3, 4] needs 192 bytes of data, found 191": encode(VALUES)[:-1],
    "needs 4000000000000 bytes of data, found 0": claiming("(1000000, 1000000)"),
    "is too large": claiming("(4294967296, 4294967296)"),
    "expected a size": claiming("(-1,)"),
    "expected the keys": with_header("{'descr': '<f4'}"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_with_the_cause(command, message):
    error = double(command, REFUSED[message], status=1).stderr
    assert error.startswith("fusec: error: x.npy: ")
    assert message in error
    assert command.new_files() == {"x.npy"}


@pytest.mark.parametrize("length", [1, 6, 7, 8, 9, 10, 60, 127, 128])
def test_a_truncated_file_is_called_so(command, length):
    assert "truncated" in double(command, encode(VALUES)[:length], status=1).stderr


@pytest.mark.parametrize("words", [("x=x.npy", "C=5"), ("C=5", "x=x.npy")])
@pytest.mark.parametrize("body", ["x", "conv1d(x, ones(2, C, 3))"], ids=["open", "fixed"])
def test_a_size_must_agree_with_a_file(command, words, body):
    np.save("x.npy", np.ones((1, 3, 8), np.float32))
    spec = f"kernel k(x: f32[N, C, 8]) {{ return {body} }}"
    assert "'x' has shape [1, 3, 8]" in command.interpret("-", *words, text=spec, status=1).stderr


def test_a_size_is_read_off_a_formula(command):
    np.save("x.npy", np.ones(5, np.float32))
    done = command.interpret("-", "x=x.npy", text="kernel k(x: f32[2 * L + 1]) { return x }")
    assert "sizes: L = 2\n" in done.stdout + done.stderr
