"""What a call needs from the library that its arrays belong to.

A library is imported only once one of its arrays has been seen. `gpu` is None for the host.
"""

import importlib
import numbers
import random
import re
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, TypeVar, cast

from fusec.errors import ArgumentError, UnsupportedError

_NUMBERS = int, float
_Kind = TypeVar("_Kind", bound="Library")


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: str

    def allocator(self, empty: Callable[..., Any], dtype: object) -> Callable[[], Any]:
        """For a library whose `empty` takes a shape and a type, and no strides."""
        axes = range(len(self.shape))
        order = sorted(axes, key=lambda axis: -self.strides[axis])
        stored = partial(empty, tuple(self.shape[axis] for axis in order), dtype)
        back = [order.index(axis) for axis in axes]
        return stored if order == list(axes) else lambda: stored().transpose(back)


class Outline(NamedTuple):
    """A row-major array without data, which is enough to plan with. The type is DLPack's."""

    shape: tuple[int, ...]
    code: int
    bits: int
    gpu: int | None

    @staticmethod
    def of(shape: Sequence[int], dtype: str, gpu: int | None) -> "Outline":
        kinds = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"]
        found = re.match(rf"({'|'.join(kinds)})(\d*)", dtype)
        kind, bits = found.groups() if found else ("handle", "")
        return Outline(tuple(shape), kinds.index(kind), int(bits or 8), gpu)


class Library:
    name: str
    export: Callable[[Any], object] | None
    """Makes a DLPack capsule of an array. None if DLPack's C exchange API does that."""

    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Any]:
        """What makes a new array, with the layout's strides if the library has strides."""
        raise NotImplementedError

    def workspace(self, gpu: int | None, size: int) -> Any:
        """An array of `size` bytes. Only a GPU needs one."""
        raise NotImplementedError

    def stream(self, gpu: int | None) -> Callable[[], int]:
        """What gives the address of the current stream."""
        return lambda: 0

    def seed(self) -> int:
        return random.getrandbits(64)

    def device_seed(self, gpu: int | None, seed: Any) -> Any:
        """The array that holds a seed, which is an array, an integer, or None to draw one."""
        if seed is None:
            return self._draw_seed(gpu)
        if isinstance(seed, int):
            return self._int64(gpu, wrap_seed(seed))
        if _library_class(seed) is not type(self):
            raise TypeError(f"found {type(seed).__name__} for 'seed', expected {self.name}'s array")
        return self.resolved((seed,))[0]

    def _draw_seed(self, gpu: int | None) -> Any:
        return self.device_seed(gpu, self.seed())

    def _int64(self, gpu: int | None, value: int) -> Any:
        raise NotImplementedError

    def alarm(self, positions: Sequence[int]) -> Callable[[tuple[Any, ...]], object] | None:
        """What tells whether a call is more than a launch on its arrays, which are at `positions`.

        It is if autograd, a tracer or a transform must see it, or an array is not `resolved`.
        """
        return None

    def resolved(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """The same values, in arrays that DLPack describes truly."""
        return arguments

    def will_write(self, array: Any, name: str) -> None:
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
        return layout.allocator(self.numpy.empty, layout.dtype)

    def _int64(self, gpu: int | None, value: int) -> Any:
        return self.numpy.full(1, value, "int64")

    def will_write(self, array: Any, name: str) -> None:
        if not array.flags.writeable:
            raise ArgumentError(f"the kernel writes to '{name}', which is read-only")


class PyTorch(Library):
    name = "PyTorch"

    def __init__(self) -> None:
        self.torch = torch = importlib.import_module("torch")
        fast = hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
        self.export = None if fast else torch.utils.dlpack.to_dlpack
        # What Inductor's code allocates with. It skips the dispatcher, and so takes half the time.
        guards = torch._C._dynamo.guards
        self._on_host, self._on_current_gpu = guards._empty_strided_cpu, guards._empty_strided_cuda

    def _empty(self, gpu: int | None, shape: object, strides: object, dtype: object) -> Any:
        if gpu is None:
            return self._on_host(shape, strides, dtype)
        if self.torch._C._cuda_getDevice() == gpu:
            return self._on_current_gpu(shape, strides, dtype)
        return self.torch.empty_strided(shape, strides, dtype=dtype, device=gpu)

    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Any]:
        dtype = getattr(self.torch, layout.dtype)
        return partial(self._empty, gpu, layout.shape, layout.strides, dtype)

    def workspace(self, gpu: int | None, size: int) -> Any:
        return self._empty(gpu, (size,), (1,), self.torch.uint8)

    def stream(self, gpu: int | None) -> Callable[[], int]:
        if gpu is None:
            return super().stream(gpu)
        # torch.cuda.current_stream would take a third of a call's time.
        return partial(self.torch._C._cuda_getCurrentRawStream, gpu)

    def seed(self) -> int:
        return int(self.torch.empty((), dtype=self.torch.int64, device="cpu").random_())

    def _draw_seed(self, gpu: int | None) -> Any:
        return self._empty(gpu, (), (), self.torch.int64).random_()

    def _int64(self, gpu: int | None, value: int) -> Any:
        return self._empty(gpu, (), (), self.torch.int64).fill_(value)

    def is_traced(self) -> bool:
        """Whether something records PyTorch's operators, as `make_fx` and `torch.jit.trace` do."""
        state = self.torch._C
        return bool(
            state._len_torch_dispatch_stack()
            or state._is_tracing()
            or (
                state._len_torch_function_stack()
                and self.torch._ops._len_torch_dispatch_stack_pre_dispatch()
            )
        )

    def is_watched(self, arrays: Sequence[Any]) -> bool:
        state, forward_mode = self.torch._C, self.torch.autograd.forward_ad
        tensors = (each for each in arrays if isinstance(each, self.torch.Tensor))
        duals = map(forward_mode.unpack_dual, tensors) if forward_mode._current_level >= 0 else ()
        if any(dual.tangent is not None for dual in duals):
            raise UnsupportedError("a kernel has no forward-mode derivative; use reverse mode")
        return bool(
            (state.is_grad_enabled() and state._any_requires_grad(*arrays))
            or state._are_functorch_transforms_active()
            or self.is_traced()
        )

    def alarm(self, positions: Sequence[int]) -> Callable[[tuple[Any, ...]], object]:
        # Every call pays for this, so it looks nothing up twice, and may err on the safe side.
        state, forward_mode = self.torch._C, self.torch.autograd.forward_ad
        is_recording, is_transformed = state.is_grad_enabled, state._are_functorch_transforms_active
        modes, function_modes = state._len_torch_dispatch_stack, state._len_torch_function_stack
        is_tracing = state._is_tracing

        def rings(arrays: tuple[Any, ...]) -> object:
            for position in positions:
                tensor = arrays[position]
                if (tensor.requires_grad and is_recording()) or tensor.is_neg():
                    return True
            is_dual = forward_mode._current_level >= 0
            return is_dual or modes() or function_modes() or is_tracing() or is_transformed()

        return rings

    def resolved(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        for argument in arguments:
            if not isinstance(argument, _NUMBERS) and argument.is_neg():
                return tuple(x if isinstance(x, _NUMBERS) else x.resolve_neg() for x in arguments)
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
        self._has_one_gpu = self.cupy.cuda.runtime.getDeviceCount() == 1

    def _on(self, gpu: int | None, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.cupy.cuda.runtime.getDevice() == gpu:
            return function(*arguments)
        with self.cupy.cuda.Device(gpu):
            return function(*arguments)

    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Any]:
        allocate = layout.allocator(self.cupy.ndarray, self.cupy.dtype(layout.dtype))
        return allocate if self._has_one_gpu else partial(self._on, gpu, allocate)

    def workspace(self, gpu: int | None, size: int) -> Any:
        return self._on(gpu, self.cupy.ndarray, (size,), self.cupy.uint8)

    def _int64(self, gpu: int | None, value: int) -> Any:
        return self._on(gpu, self.cupy.full, 1, value, "int64")

    def stream(self, gpu: int | None) -> Callable[[], int]:
        current = self.cupy.cuda.get_current_stream
        return lambda: current(gpu).ptr


class Jax(Library):
    """XLA owns the memory and the stream, so calls go through `fusec._jax`."""

    name = "JAX"

    def will_write(self, array: Any, name: str) -> None:
        raise ArgumentError(f"the kernel writes to '{name}', but JAX's arrays are immutable")


_BY_PACKAGE: dict[str, type[Library]] = {
    "numpy": NumPy,
    "torch": PyTorch,
    "cupy": CuPy,
    "jax": Jax,
    "jaxlib": Jax,
}


_INSTANCES: dict[type[Library], Library] = {}


def instance(library: type[_Kind]) -> _Kind:
    found = _INSTANCES.get(library) or _INSTANCES.setdefault(library, library())
    return cast(_Kind, found)


def _library_class(value: object) -> type[Library] | None:
    if not hasattr(value, "__dlpack__"):
        return None
    packages = (base.__module__.partition(".")[0] for base in type(value).__mro__)
    return next((_BY_PACKAGE[package] for package in packages if package in _BY_PACKAGE), None)


def wrap_seed(seed: int) -> int:
    """The int64 that has its low 64 bits."""
    return (seed + 2**63) % 2**64 - 2**63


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
