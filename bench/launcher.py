"""Builds an emitted file with nvcc and calls its launcher on PyTorch's tensors, as a user would."""

import ctypes
import math
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from bench.spec import Invocation, ToolError, execute

POISON = 0xFF
"""Repeated, this byte is a NaN of every element type."""
MARGIN = 4096


def nvcc_target(arch: str, device_arch: str) -> str:
    """Code written for an older architecture is assembled for the device in hand."""
    written, device = arch.removeprefix("sm_"), device_arch.removeprefix("sm_")
    if written == "90":
        written = device = "90a"
    return f"-gencode=arch=compute_{written},code=sm_{device}"


def current_arch() -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability())


class Guarded:
    """Poisoned device memory, between margins that show a stray write."""

    def __init__(self, size: int, device: torch.device, offset: int = 0) -> None:
        self.whole = torch.full([size + 2 * MARGIN], POISON, dtype=torch.uint8, device=device)
        self.begin, self.end = MARGIN + offset, MARGIN + offset + size
        self.pointer = self.whole.data_ptr() + self.begin

    def view(self, like: Tensor) -> Tensor:
        """The memory with the type, shape and strides of a dense tensor."""
        flat = self.whole[self.begin : self.end].view(like.dtype)
        return flat.as_strided(like.shape, like.stride())

    def intact(self) -> bool:
        margins = torch.cat([self.whole[: self.begin], self.whole[self.end :]])
        return bool((margins == POISON).all())


class Library:
    """One emitted file, loaded."""

    def __init__(self, invocation: Invocation, source: Path, flags: Sequence[str]) -> None:
        self.invocation = invocation
        kernel = invocation.spec.kernel
        path = source.with_suffix(".so")
        execute("nvcc", "-O3", *flags, "-shared", "-Xcompiler=-fPIC", source, "-o", path)
        library = ctypes.CDLL(str(path))
        self.launch = library[kernel]
        self.workspace_bytes = library[f"{kernel}_workspace_bytes"]
        self.workspace_bytes.restype = ctypes.c_size_t

        header = source.with_suffix(".h").read_text()
        prototype = re.search(
            rf"^[^/\n]*cudaError_t\s+{kernel}\s*\(([^)]*)\)", header, re.MULTILINE
        )
        if not prototype:
            raise ToolError(f"the header does not declare {kernel}")
        self.argument_count = prototype[1].count(",") + 1
        self.seeded = "uint64_t" in prototype[1]

    def open_sizes(self, tensors: Sequence[Tensor]) -> list[int]:
        spec = self.invocation.spec
        fixed = spec.constants.keys() | self.invocation.defines.keys()
        return [size for name, size in spec.sizes(tensors).items() if name not in fixed]


class Call:
    """A launcher, bound to its parameters and to poisoned results and workspace of its own.

    `results` are dense tensors, on any device, that show each result's type, shape and order.
    `offset` puts the results and the workspace that many bytes off alignment.
    """

    def __init__(
        self,
        library: Library,
        parameters: Sequence[Tensor],
        results: Sequence[Tensor],
        offset: int = 0,
    ) -> None:
        self.library = library
        self.parameters = parameters
        self.device = parameters[0].device
        sizes = [ctypes.c_int64(size) for size in library.open_sizes(parameters)]
        self.workspace_bytes: int = library.workspace_bytes(*sizes)
        workspace = Guarded(self.workspace_bytes, self.device, offset)
        outputs = [
            Guarded(math.prod(like.shape) * like.itemsize, self.device, offset) for like in results
        ]
        self.buffers = [*outputs, workspace]
        self.results = [output.view(like) for output, like in zip(outputs, results, strict=True)]
        self.arguments = [
            *(ctypes.c_void_p(tensor.data_ptr()) for tensor in parameters),
            *(ctypes.c_void_p(output.pointer) for output in outputs),
            *sizes,
            *[ctypes.c_uint64(1)] * library.seeded,
            ctypes.c_void_p(workspace.pointer),
        ]
        if len(self.arguments) + 1 != library.argument_count:
            raise ToolError(
                f"the launcher takes {library.argument_count} arguments,"
                f" not {len(self.arguments) + 1}"
            )

    def __call__(self) -> Tensor:
        """Launches on PyTorch's current stream, and returns the first result."""
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        if status := self.library.launch(*self.arguments, stream):
            raise ToolError(f"the launcher returned CUDA error {status}")
        return self.results[0]

    def stayed_in_bounds(self) -> bool:
        return all(buffer.intact() for buffer in self.buffers)
