"""Errors against float64, and the bound that each precision promises."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

PIECE_ELEMENTS = 1 << 27


@dataclass(frozen=True)
class Precision:
    name: str
    mode: str
    """The value of --precision."""
    dtype: torch.dtype
    bound: float
    factor: float
    """The error may also be this many times PyTorch's."""

    def retype(self, spec: str) -> str:
        return spec if self.dtype == torch.float32 else spec.replace("f32[", f"{self.name}[")


PRECISIONS = {
    precision.name: precision
    for precision in [
        Precision("f32", "f32", torch.float32, 3e-6, 4),
        Precision("tf32", "tf32", torch.float32, 1e-3, 2),
        Precision("ieee", "ieee", torch.float32, 3e-6, 4),
        Precision("bf16", "f32", torch.bfloat16, 0, 2),
        Precision("f16", "f32", torch.float16, 0, 2),
    ]
}


def relative_error(found: Tensor, exact: Tensor) -> float:
    """‖found - exact‖ / ‖exact‖ over the finite values. Infinite if the others differ at all."""
    if found.shape != exact.shape:
        raise ValueError(f"the result has shape {list(found.shape)}, not {list(exact.shape)}")
    if exact.numel() == 0:
        return 0.0
    found = found.to(exact.device)
    norm = float(torch.linalg.vector_norm(exact))
    if not math.isfinite(norm):
        finite = exact.isfinite()
        if not torch.allclose(found[~finite].double(), exact[~finite], equal_nan=True):
            return math.inf
        found, exact = found[finite], exact[finite]
        norm = float(torch.linalg.vector_norm(exact))
    # In pieces, since the difference of two large results may not fit beside them.
    count = 1 + exact.numel() // PIECE_ELEMENTS
    pieces = zip(*(x.chunk(count) if count > 1 else [x] for x in (exact, found)), strict=True)
    distance = math.hypot(*(float(torch.linalg.vector_norm(a - b)) for a, b in pieces))
    # A result that is all zeros came from cancelling or clamping values of about unit size.
    error = distance / (norm or math.sqrt(max(1, exact.numel())))
    return math.inf if math.isnan(error) else error


@dataclass(frozen=True)
class Verdict:
    error: float
    bound: float

    @property
    def passed(self) -> bool:
        return self.error <= self.bound


def judge(
    found: Sequence[Tensor],
    exact: Sequence[Tensor],
    precision: Precision,
    pytorch: Callable[[], Sequence[Tensor]],
) -> Verdict:
    """The first tensor that breaks its bound, or else the first tensor.

    PyTorch runs only if the fixed bound is not enough.
    """
    errors = [relative_error(*pair) for pair in zip(found, exact, strict=True)]
    bounds = [precision.bound] * len(errors)
    if max(errors) > precision.bound:
        theirs = [relative_error(*pair) for pair in zip(pytorch(), exact, strict=True)]
        bounds = [
            max(precision.bound, precision.factor * error if math.isfinite(error) else 0)
            for error in theirs
        ]
    verdicts = [Verdict(*pair) for pair in zip(errors, bounds, strict=True)]
    return next((verdict for verdict in verdicts if not verdict.passed), verdicts[0])


class RoundProductsToTf32(TorchFunctionMode):
    """What PyTorch's TF32 switches do on a GPU, for the CPU."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name.startswith(("conv", "linear", "matmul")) and args[0].dtype == torch.float32:
            args = [*map(self.round, args[:2]), *args[2:]]
        return func(*args, **(kwargs or {}))

    @staticmethod
    def round(x: Tensor) -> Tensor:
        """Gradients pass through unchanged."""
        value = x.detach()
        rounded = ((value.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
        return x + torch.where(value.isfinite(), rounded - value, 0)


class PoolChannelsFirst(TorchFunctionMode):
    """On a GPU, PyTorch's gradient of a padded channels-last average pool is off by the padding."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.avg_pool2d and args:
            args = [args[0].contiguous(), *args[1:]]
        return func(*args, **(kwargs or {}))


@contextmanager
def without_cudnn() -> Iterator[None]:
    """A convolution in float64 is then cuBLAS's product, with no search for an algorithm."""
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = enabled


@contextmanager
def pytorch_at(precision: Precision, device: str) -> Iterator[None]:
    """Makes PyTorch work at the same precision as fusec."""
    tf32 = precision.mode == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    with torch.no_grad():
        if tf32 and device == "cpu":
            with RoundProductsToTf32():
                yield
        else:
            yield
