"""The C API on Python's objects. include/fusec/fusec.h is its manual."""

from collections.abc import Callable, Sequence
from typing import Any

class Kernel: ...
class Plan: ...
class Tensors: ...

def version() -> str: ...
def add_nvrtc_path(path: bytes, /) -> None: ...
def compile(source: str | bytes, options: dict[str, str], defines: dict[str, str], /) -> Kernel: ...
def signature(kernel: Kernel, /) -> tuple[str, tuple[tuple[str, int], ...]]:
    """The kernel's name, and the name and `fusec_param_kind` of each parameter."""

def text(code: Kernel | Plan, which: int, /) -> str: ...
def view(arrays: Sequence[Any], export: Callable[[Any], object] | None, /) -> Tensors:
    """Takes arrays, numbers and `Outline`s.

    Without `export`, which makes a DLPack capsule of an array, it uses the C exchange API.
    """

def key(tensors: Tensors, /) -> bytes:
    """Equal for two lists of tensors just if one plan serves both."""

def plan(
    source: Kernel | Plan, params: Tensors, /
) -> tuple[Plan, tuple[tuple[tuple[int, ...], tuple[int, ...], str], ...], int | None, bool]:
    """The plan, its results' shapes, strides and types, its GPU, and whether it reads a seed.

    From the plan of a forward pass, it makes that of the backward pass.
    """

def workspace_bytes(plan: Plan, params: Tensors, results: Tensors, /) -> int: ...
def saved_count(plan: Plan, /) -> int: ...
def has_device_seed(plan: Plan, /) -> bool: ...
def launch(
    plan: Plan,
    params: Tensors,
    results: Sequence[Any],
    export: Callable[[Any], object] | None,
    seed: object,
    workspace: Callable[[int], object],
    stream: int,
    /,
) -> None:
    """`seed` is an array if the plan has a device seed, and else an integer.

    `workspace` gives an array of that many bytes, which is dropped once the work is queued.
    """
