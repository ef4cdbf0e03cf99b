"""Specs compiled in a running program, and calls of them on arrays."""

from __future__ import annotations

import json
import numbers
import operator
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from fusec import _native
from fusec._gradients import Incoming, backward_spec
from fusec._libraries import Jax, Layout, Library, PyTorch, instance, is_number, library_of
from fusec._literals import literal
from fusec.errors import ArgumentError

if TYPE_CHECKING:
    from fusec._jax import JaxCalls

Precision: TypeAlias = Literal["f32", "tf32", "ieee"]
StrPath: TypeAlias = str | os.PathLike[str]

_MOST_PLANS = 256
_VERSION = 1
# A keyword that is no parameter's name.
_BOUND = "out, seed"


class _Kind(IntEnum):
    TENSOR, MUT_TENSOR, SCALAR = range(3)


class _Text(IntEnum):
    CUDA, HEADER, EXPLANATION = range(3)


class Plan:
    """A kernel for arrays of given shapes, types and library, on one device."""

    def __init__(
        self, kernel: _native.Kernel | _native.Plan, params: _native.Tensors, library: Library
    ) -> None:
        self.handle, results, self.gpu, self.seeded = _native.plan(kernel, params)
        self.library = library
        self.results = [Layout(*result) for result in results]
        self.allocators = [library.allocator(result, self.gpu) for result in self.results]
        self.only_allocator = self.allocators[0] if len(self.allocators) == 1 else None
        self._workspace = partial(library.workspace, self.gpu)
        self._stream = library.stream(self.gpu)
        self._has_device_seed = _native.has_device_seed(self.handle)
        # A seed from the host would ignore the GPU's generator, and be captured in a CUDA graph.
        on_gpu = isinstance(library, PyTorch) and self.gpu is not None
        self.needs_device_seed = on_gpu and self.seeded and not self._has_device_seed

    def launch(self, params: _native.Tensors, out: Sequence[Any], seed: Any = None) -> None:
        library = self.library
        if self._has_device_seed:
            seed = library.device_seed(self.gpu, seed)
        elif seed is None or not self.seeded:
            seed = library.seed() if self.seeded else 0
        _native.launch(
            self.handle, params, out, library.export, seed, self._workspace, self._stream()
        )


class _Convention(NamedTuple):
    """How arguments of certain types are passed."""

    library: Library
    converted: set[int]
    """The positions of numbers that are neither Python's own nor arrays."""
    plans: dict[bytes, Plan]
    jax: JaxCalls | None
    alarm: Callable[[tuple[Any, ...]], object] | None


class Kernel:
    """A spec's kernel, as `compile` and `load` return it. Threads may share one."""

    name: str
    parameters: tuple[str, ...]
    description: str
    """All that `restore` needs, as a traced program stores it."""
    living: ClassVar[WeakValueDictionary[str, Kernel]] = WeakValueDictionary()
    """By their descriptions."""

    def __init__(
        self, source: str | bytes, options: Mapping[str, object], constants: Mapping[str, object]
    ) -> None:
        if not isinstance(source, str | bytes):
            raise TypeError(
                f"found {type(source).__name__}, expected a spec's text; fusec.load reads a file"
            )
        settings = {name: str(value) for name, value in options.items() if value is not None}
        defines = {name: _spell_constant(name, value) for name, value in constants.items()}
        self.recipe = source, settings, defines
        self._has_device_seed = settings.get("device_seed") == "true"
        self.handle = _native.compile(source, settings, defines)
        self.name, parameters = _native.signature(self.handle)
        self.parameters = tuple(name for name, _ in parameters)
        self._kinds = [kind for _, kind in parameters]
        self.mutated = [i for i, kind in enumerate(self._kinds) if kind == _Kind.MUT_TENSOR]
        self.by_value = [i for i, kind in enumerate(self._kinds) if kind == _Kind.SCALAR]
        self._conventions: dict[tuple[type, ...], _Convention] = {}
        self._latest: _native.Kernel | _native.Plan = self.handle
        self._backward: dict[object, Kernel] = {}
        text = (
            {"bytes": source.decode("latin-1")} if isinstance(source, bytes) else {"text": source}
        )
        rest = {"options": settings, "constants": defines}
        self.description = json.dumps({"version": _VERSION, **text, **rest})
        self.living[self.description] = self

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Runs the kernel on its parameters, given in order or by name.

        Returns the result, a tuple of several, or None. Unless parameters have these names, `out`
        gives the array or arrays to write the results to, and `seed` fixes the random numbers.
        """
        out: tuple[Any, ...] = ()
        seed = None
        if named or len(arguments) != len(self.parameters):
            arguments, out, seed = self._bind(arguments, named)
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            # PyTorch is optional, and slow to import.
            from fusec.pytorch import kernels

            if kernels.can_trace(self, arguments):
                return _returned(kernels.call(self, arguments, out, seed))
            return torch.compiler.disable(self.launch)(arguments, out, seed)
        arrays = arguments + out
        convention = self._conventions.get(tuple(map(type, arrays)))
        library, converted, plans, jax, alarm = convention or self._convention(arguments, out)
        if converted:
            arguments = _with_numbers(arguments, converted)
        is_usual = not (alarm and alarm(arrays))
        if not is_usual and instance(PyTorch).is_watched(arrays):
            from fusec.pytorch import kernels

            return _returned(kernels.call(self, arguments, out, seed))
        if self.mutated or out:
            for position in self.mutated:
                library.will_write(arguments[position], self.parameters[position])
            for array in out:
                library.will_write(array, "out")
        if jax:
            self._latest, results = jax.call(arguments, seed)
            return _returned(results)

        if not is_usual:
            arguments = library.resolved(arguments)
        params = _view(self.parameters, arguments, library)
        plan = plans.get(_native.key(params)) or self._add_plan(plans, params, library)
        if plan.needs_device_seed and not isinstance(seed, int):
            twin = self._with_device_seed
            result = twin.launch(arguments, out, seed)
            self._latest = twin._latest
            return result
        self._latest = plan.handle
        # The usual case, without the loop that would add a tenth to its time.
        if not out and (allocate := plan.only_allocator):
            result = allocate()
            plan.launch(params, (result,), seed)
            return result
        results = out or tuple(map(operator.call, plan.allocators))
        plan.launch(params, results, seed)
        return _returned(results)

    def launch(self, arguments: Sequence[Any], out: tuple[Any, ...], seed: Any) -> Any:
        """A call whose `out` and `seed` are never taken for parameters of those names."""
        return self(*arguments, **{_BOUND: (out, seed)})

    def plan(self, arguments: Sequence[Any]) -> Plan:
        """The one that a launch would use."""
        convention = self._conventions.get(tuple(map(type, arguments)))
        library, _, plans, *_ = convention or self._convention(arguments, ())
        params = _view(self.parameters, arguments, library)
        return plans.get(_native.key(params)) or self._add_plan(plans, params, library)

    def accept(self, arguments: Sequence[Any]) -> tuple[tuple[Any, ...], Library]:
        """The arguments as a launch takes them, and their library. Raises as a call would."""
        arguments = self._bind(tuple(arguments), {})[0]
        convention = self._conventions.get(tuple(map(type, arguments)))
        library, converted, *_ = convention or self._convention(arguments, ())
        return _with_numbers(arguments, converted), library

    def _add_plan(
        self, plans: dict[bytes, Plan], params: _native.Tensors, library: Library
    ) -> Plan:
        if len(plans) >= _MOST_PLANS:
            plans.clear()
        return plans.setdefault(_native.key(params), Plan(self.handle, params, library))

    def backward(self, incoming: tuple[Incoming | None, ...], wanted: tuple[int, ...]) -> Kernel:
        """The kernel that gives the gradients of the parameters at `wanted`.

        It takes this one's arguments and seed, and then the gradient of each result that has one.
        """
        if found := self._backward.get((incoming, wanted)):
            return found
        source, settings, defines = self.recipe
        names = [self.parameters[position] for position in wanted]
        spec = backward_spec(source, self.name, incoming, names)
        # Tuned schedules are those of the forward pass.
        made = Kernel(spec, {**settings, "tuning": None}, defines)
        return self._backward.setdefault((incoming, wanted), made)

    @cached_property
    def _with_device_seed(self) -> Kernel:
        source, settings, defines = self.recipe
        return Kernel(source, settings | {"device_seed": "true"}, defines)

    @staticmethod
    def restore(description: str, device: str | None = None) -> Kernel:
        parts = json.loads(description)
        if parts["version"] != _VERSION:
            raise ArgumentError(
                f"found a kernel of version {parts['version']}, expected {_VERSION}"
            )
        source = parts["text"] if "text" in parts else parts["bytes"].encode("latin-1")
        options = parts["options"] | ({"device": device} if device else {})
        return Kernel(source, options, parts["constants"])

    @property
    def cuda_source(self) -> str:
        """The code that the latest call ran; before any, the `.cu` file that `fusec` writes."""
        return _native.text(self._latest, _Text.CUDA)

    @property
    def header(self) -> str:
        """The C header of the launcher in `cuda_source`."""
        return _native.text(self._latest, _Text.HEADER)

    @property
    def explanation(self) -> str:
        """What `--explain` prints for `cuda_source`."""
        return _native.text(self._latest, _Text.EXPLANATION)

    def __repr__(self) -> str:
        return f"<fusec.Kernel {self.name}({', '.join(self.parameters)})>"

    def __reduce__(self) -> tuple[Callable[..., Kernel], tuple[object, ...]]:
        return Kernel, self.recipe

    def _bind(
        self, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[Any, ...], Any]:
        if _BOUND in named:
            out, seed = named[_BOUND]
            return arguments, out, seed

        def refuse(problem: str) -> TypeError:
            return TypeError(f"{self.name}({', '.join(self.parameters)}): {problem}")

        if len(arguments) > len(self.parameters):
            raise refuse(f"found {len(arguments)} arguments, expected {len(self.parameters)}")
        for name in named:
            if name in self.parameters[: len(arguments)]:
                raise refuse(f"'{name}' is given twice")
            if name not in self.parameters and name not in ("out", "seed"):
                raise refuse(f"there is no parameter '{name}'")
        try:
            arguments += tuple(named.pop(name) for name in self.parameters[len(arguments) :])
        except KeyError as missing:
            raise refuse(f"{missing} is missing") from None
        out, seed = named.get("out"), named.get("seed")
        if not isinstance(out, tuple | list):
            out = () if out is None else (out,)
        if seed is not None and not (self._has_device_seed and hasattr(seed, "__dlpack__")):
            seed = operator.index(seed)
        return arguments, tuple(out), seed

    def _convention(self, arguments: Sequence[Any], out: Sequence[Any]) -> _Convention:
        arrays, converted = [("out", array) for array in out], set[int]()
        for position, (name, argument) in enumerate(zip(self.parameters, arguments, strict=True)):
            if self._kinds[position] != _Kind.SCALAR or hasattr(argument, "__dlpack__"):
                arrays.append((name, argument))
            elif not is_number(argument):
                raise TypeError(f"found {type(argument).__name__} for '{name}', expected a number")
            elif not isinstance(argument, int | float):
                converted.add(position)
        library, jax = library_of(arrays), None
        if isinstance(library, Jax):
            if self._has_device_seed:
                raise ArgumentError("JAX's arrays need a kernel without device_seed")
            # JAX is optional, and slow to import.
            from fusec._jax import JaxCalls

            by_value = [kind == _Kind.SCALAR for kind in self._kinds]
            jax = JaxCalls(self, dict(zip(self.parameters, by_value, strict=True)))
        positions = [i for i, each in enumerate((*arguments, *out)) if hasattr(each, "__dlpack__")]
        convention = _Convention(library, converted, {}, jax, library.alarm(positions))
        self._conventions[tuple(map(type, (*arguments, *out)))] = convention
        return convention


def _view(names: Sequence[str], arguments: Sequence[Any], library: Library) -> _native.Tensors:
    try:
        return _native.view(arguments, library.export)
    except (BufferError, RuntimeError):
        for name, argument in zip(names, arguments, strict=True):
            try:
                _native.view([argument], library.export)
            except (BufferError, RuntimeError) as error:
                reason = str(error).partition("\n")[0]
                raise ArgumentError(f"{library.name} cannot share '{name}': {reason}") from None
        raise


def _number(value: Any) -> float:
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _with_numbers(arguments: Sequence[Any], positions: set[int]) -> tuple[Any, ...]:
    return tuple(_number(each) if i in positions else each for i, each in enumerate(arguments))


def _returned(results: tuple[Any, ...]) -> Any:
    return results[0] if len(results) == 1 else results or None


def _spell_constant(name: str, value: object) -> str:
    text = value if isinstance(value, str) else literal(value)
    if text is None:
        raise TypeError(
            f"found {type(value).__name__} for the constant '{name}', "
            "expected a number, a list of numbers, an element type or a spec's text"
        )
    return text


def compile(
    source: str,
    precision: Precision = "f32",
    device: object = None,
    *,
    kernel: str | None = None,
    arch: str | None = None,
    tuning: StrPath | None = None,
    device_seed: bool = False,
    **constants: object,
) -> Kernel:
    """Checks a spec, and returns its kernel. Code is made when a call shows the sizes.

    `device` is "cuda", "cuda:N", "emulator" or "reference". By default a call runs where its arrays
    are, and on the emulator for host arrays. `kernel` chooses among several in the spec, `tuning`
    is a file from `fusec tune`, and each other keyword acts as `-D NAME=VALUE`. With `device_seed`,
    a call's `seed` may be an array of one int64, which the kernels read when they run.
    """
    options = {"kernel": kernel, "arch": arch, "tuning": tuning and os.fspath(tuning)}
    options["device_seed"] = "true" if device_seed else None
    return Kernel(source, {"precision": precision, "device": device, **options}, constants)


def load(
    path: StrPath,
    precision: Precision = "f32",
    device: object = None,
    *,
    kernel: str | None = None,
    arch: str | None = None,
    tuning: StrPath | None = None,
    device_seed: bool = False,
    **constants: object,
) -> Kernel:
    """As `compile`, for the spec in a file."""
    name = os.fsencode(path).decode(errors="replace")
    options = {"file_name": name, "precision": precision, "device": device, "kernel": kernel}
    options |= {"arch": arch, "tuning": tuning and os.fspath(tuning)}
    options["device_seed"] = "true" if device_seed else None
    return Kernel(Path(path).read_bytes(), options, constants)
