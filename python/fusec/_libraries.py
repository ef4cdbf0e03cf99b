"""What a call needs from the library that its arrays belong to.

A library is imported only once one of its arrays has been seen. `gpu` is None for the host.
"""

import ctypes
import importlib
import numbers
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import methodcaller
from typing import Any, NamedTuple

from fusec.errors import ArgumentError, DeviceError


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: str

    def allocator(self, empty: Callable[..., Any]) -> Callable[[], Any]:
        """For a library whose `empty` takes a shape and a type, and no strides."""
        axes = range(len(self.shape))
        order = sorted(axes, key=lambda axis: -self.strides[axis])
        stored = partial(empty, tuple(self.shape[axis] for axis in order), self.dtype)
        back = [order.index(axis) for axis in axes]
        return stored if order == list(axes) else lambda: stored().transpose(back)


class Library(ABC):
    name: str
    export: Callable[[Any], object] | None
    """Makes a DLPack capsule of an array. None if DLPack's C exchange API does that."""

    @abstractmethod
    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Any]:
        """What makes a new array, with the layout's strides if the library has strides."""

    def workspace(self, size: int, gpu: int) -> tuple[object, int]:
        """An owner of device memory, and the address. It is dropped once the work is queued."""
        raise NotImplementedError

    def stream(self, gpu: int) -> int:
        return 0

    def finish(self, stream: int) -> None:  # noqa: B027
        """Called once the work is queued on a GPU."""

    def seed(self) -> int:
        return random.getrandbits(64)

    def resolved(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """The same values, in arrays that DLPack describes truly."""
        return arguments

    def will_write(self, array: Any, name: str) -> None:  # noqa: B027
        """Called before a kernel writes to an array of the caller's."""


class NumPy(Library):
    name = "NumPy"

    def __init__(self) -> None:
        self.numpy = numpy = importlib.import_module("numpy")
        # Only a versioned capsule can hold a read-only array.
        versioned = numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0"
        self.export = methodcaller("__dlpack__", **{"max_version": (1, 0)} if versioned else {})

    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Any]:
        if layout.dtype == "bfloat16":
            raise ArgumentError("a result is bf16, which NumPy lacks; convert it in the spec")
        return layout.allocator(self.numpy.empty)

    def will_write(self, array: Any, name: str) -> None:
        if not array.flags.writeable:
            raise ArgumentError(f"the kernel writes to '{name}', which is read-only")


class PyTorch(Library):
    name = "PyTorch"

    def __init__(self) -> None:
        self.torch = torch = importlib.import_module("torch")
        fast = hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
        self.export = None if fast else torch.utils.dlpack.to_dlpack

    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Any]:
        return partial(
            self.torch.empty_strided,
            layout.shape,
            layout.strides,
            dtype=getattr(self.torch, layout.dtype),
            device=self.torch.device("cpu" if gpu is None else f"cuda:{gpu}"),
        )

    def workspace(self, size: int, gpu: int) -> tuple[object, int]:
        tensor = self.torch.empty(size, dtype=self.torch.uint8, device=gpu)
        return tensor, tensor.data_ptr()

    def stream(self, gpu: int) -> int:
        # torch.cuda.current_stream would take a third of a call's time.
        stream: int = self.torch._C._cuda_getCurrentRawStream(gpu)
        return stream

    def seed(self) -> int:
        return int(self.torch.empty((), dtype=self.torch.int64, device="cpu").random_())

    def resolved(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        tensor = self.torch.Tensor
        for argument in arguments:
            if isinstance(argument, tensor) and argument.is_neg():
                return tuple(x.resolve_neg() if isinstance(x, tensor) else x for x in arguments)
        return arguments

    def will_write(self, array: Any, name: str) -> None:
        if array.is_neg():
            raise ArgumentError(f"the kernel writes to '{name}', which is a negated view")
        self.torch.autograd.graph.increment_version(array)


class CuPy(Library):
    name = "CuPy"

    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")
        # The kernel runs on CuPy's own stream, so there is nothing to wait for.
        self.export = methodcaller("__dlpack__", stream=-1)

    def _on(self, gpu: int | None, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.cupy.cuda.runtime.getDevice() == gpu:
            return function(*arguments)
        with self.cupy.cuda.Device(gpu):
            return function(*arguments)

    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Any]:
        return partial(self._on, gpu, layout.allocator(self.cupy.ndarray))

    def workspace(self, size: int, gpu: int) -> tuple[object, int]:
        memory = self._on(gpu, self.cupy.cuda.alloc, size)
        return memory, memory.ptr

    def stream(self, gpu: int) -> int:
        stream: int = self.cupy.cuda.get_current_stream(gpu).ptr
        return stream


class Jax(Library):
    """JAX cannot be told of outside work on its arrays, so a call waits for inputs and results."""

    name = "JAX"

    def __init__(self) -> None:
        self.jax = importlib.import_module("jax")
        self.export = self._export

    def _export(self, array: Any) -> object:
        if isinstance(array, self.jax.core.Tracer):
            raise TypeError("a kernel cannot be called under jax.jit or another transformation")
        return array.block_until_ready().__dlpack__()

    def _device(self, gpu: int | None) -> Any:
        devices = self.jax.local_devices(backend="cpu" if gpu is None else "cuda")
        return next(device for device in devices if gpu in (None, device.local_hardware_id))

    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Any]:
        return partial(self.jax.numpy.empty, layout.shape, layout.dtype, device=self._device(gpu))

    def workspace(self, size: int, gpu: int) -> tuple[object, int]:
        array = self.jax.numpy.empty(size, "uint8", device=self._device(gpu)).block_until_ready()
        return array, array.unsafe_buffer_pointer()

    def stream(self, gpu: int) -> int:
        stream: int = self._device(gpu).get_stream_for_external_ready_events()
        return stream

    def finish(self, stream: int) -> None:
        if status := _driver().cuStreamSynchronize(ctypes.c_void_p(stream)):
            raise DeviceError(f"waiting for the kernel failed with CUDA error {status}")

    def will_write(self, array: Any, name: str) -> None:
        raise ArgumentError(f"the kernel writes to '{name}', but JAX's arrays are immutable")


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


_BY_PACKAGE: dict[str, type[Library]] = {
    "numpy": NumPy,
    "torch": PyTorch,
    "cupy": CuPy,
    "jax": Jax,
    "jaxlib": Jax,
}


@cache
def instance(library: type[Library]) -> Library:
    return library()


def _library_class(value: object) -> type[Library] | None:
    if not hasattr(value, "__dlpack__"):
        return None
    packages = (base.__module__.partition(".")[0] for base in type(value).__mro__)
    return next((_BY_PACKAGE[package] for package in packages if package in _BY_PACKAGE), None)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real)


def library_of(arrays: Sequence[tuple[str, object]]) -> Library:
    """The one library that the named arrays belong to. Without any, it is NumPy."""
    found: dict[type[Library], str] = {}
    for name, array in arrays:
        library = _library_class(array)
        if library is None:
            raise TypeError(
                f"found {type(array).__name__} for '{name}', "
                "expected an array of PyTorch, CuPy, JAX or NumPy"
            )
        found.setdefault(library, name)
    if len(found) > 1:
        mix = " and ".join(f"'{name}' is {library.name}'s" for library, name in found.items())
        raise TypeError(f"the arrays of a call must belong to one library, but {mix}")
    return instance(next(iter(found), NumPy))
