"""PyTorch code with its inputs: how to call it, and what it should give."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from bench.accuracy import PoolChannelsFirst, Precision, Verdict, judge, pytorch_at, without_cudnn

Function: TypeAlias = Callable[..., Any]

CANCELLED = 1e-10
"""A float64 tensor this far below the largest of its kind is zero, but for rounding."""


@dataclass(frozen=True)
class Library:
    """A tuned call that does the same job."""

    make: Callable[..., Function]
    """From the inputs."""
    compiled: bool = False


@dataclass
class Block:
    function: Function
    inputs: Sequence[Any]
    """Those that require a gradient get one in training, as a module's parameters do."""
    libraries: Mapping[str, Library] = field(default_factory=dict)
    lean: Function | None = None
    """The same arithmetic in less memory, for the check."""

    def modules(self) -> list[nn.Module]:
        return list(self.function.modules()) if isinstance(self.function, nn.Module) else []

    def tensors(self) -> list[Tensor]:
        weights = [p for module in self.modules()[:1] for p in module.parameters()]
        return [x for x in tree_leaves(list(self.inputs)) if isinstance(x, Tensor)] + weights

    def to(self, dtype: torch.dtype) -> "Block":
        """Converts a module in place, with the tensors that it holds as plain attributes."""

        def convert(x: Tensor) -> Tensor:
            if not x.is_floating_point():
                return x
            return x.detach().to(dtype).requires_grad_(x.requires_grad)

        for module in self.modules()[:1]:
            module.to(dtype)
        for module in self.modules():
            vars(module).update({name: convert(x) for name, x in _attributes(module).items()})
        inputs = tree_map_only(Tensor, convert, list(self.inputs))
        return Block(self.function, inputs, self.libraries, self.lean)

    @contextmanager
    def in_float64(self) -> Iterator["Block"]:
        """Converts the module itself, since a copy's closures would still reach the original."""
        weights = [(p, p.data) for module in self.modules()[:1] for p in module.parameters()]
        held = [(m, dict(m.named_buffers(recurse=False)) | _attributes(m)) for m in self.modules()]
        torch.set_default_dtype(torch.float64)
        try:
            with without_cudnn(), PoolChannelsFirst():
                yield self.to(torch.float64)
        finally:
            torch.set_default_dtype(torch.float32)
            for weight, data in weights:
                weight.data = data
            for module, tensors in held:
                for name, x in tensors.items():
                    setattr(module, name, x)


class Problem(Protocol):
    """Names a block. It is sent to a worker, which builds it."""

    @property
    def name(self) -> str: ...
    @property
    def group(self) -> str: ...
    @property
    def precision(self) -> str: ...
    @property
    def definition(self) -> str: ...
    def build(self, dtype: torch.dtype) -> Block:
        """On PyTorch's default device."""


def _attributes(module: nn.Module) -> dict[str, Tensor]:
    return {name: x for name, x in vars(module).items() if isinstance(x, Tensor)}


@dataclass(frozen=True)
class Outcome:
    results: list[Tensor]
    gradients: list[Tensor]
    means: list[Tensor] = field(default_factory=list)
    """The running means of norms."""


def _offsets(exact: Sequence[Tensor]) -> list[float]:
    """For a tensor that cancels to zero, the size of the largest among them; for the others, 0."""
    sizes = [float(x.norm()) / math.sqrt(max(1, x.numel())) for x in exact]
    largest = max(filter(math.isfinite, sizes), default=0)
    return [largest if size < CANCELLED * largest else 0 for size in sizes]


class Step:
    """A forward pass, and in training a backward pass from the same random gradients each time."""

    def __init__(self, block: Block, training: bool) -> None:
        self.block, self.training = block, training
        self.leaves = [x for x in block.tensors() if x.requires_grad]
        self.upstream: list[Tensor] = []

    def __call__(self, function: Function) -> Outcome:
        with torch.set_grad_enabled(self.training):
            returned = function(*self.block.inputs)
        results = [y for y in tree_leaves(returned) if isinstance(y, Tensor)]
        if not self.training:
            return Outcome(results, [])
        flowing = [y for y in results if y.requires_grad]
        if not flowing:
            raise ValueError("no result has a gradient")
        self.upstream = self.upstream or [torch.randn_like(y) for y in flowing]
        gradients = torch.autograd.grad(flowing, self.leaves, self.upstream, allow_unused=True)
        # A tensor on the host, since filling one on the device would be timed.
        unused = torch.zeros(())
        return Outcome(
            [y.detach() for y in results], [unused if dx is None else dx for dx in gradients]
        )

    def observe(self, function: Function) -> Outcome:
        """The results include running variances. A module is left as it was found."""
        modules = self.block.modules()
        buffers = [pair for module in modules[:1] for pair in module.named_buffers()]
        values = [buffer.clone() for _, buffer in buffers]
        attributes = [{name: x.clone() for name, x in _attributes(m).items()} for m in modules]
        outcome = self(function)
        means, variances = (
            [buffer.clone() for name, buffer in buffers if name.endswith(kind)]
            for kind in ("running_mean", "running_var")
        )
        with torch.no_grad():
            for (_, buffer), value in zip(buffers, values, strict=True):
                buffer.copy_(value)
        for module, saved in zip(modules, attributes, strict=True):
            vars(module).update(saved)
        pairs = zip(outcome.gradients, self.leaves, strict=False)
        gradients = [dx.to(x.device).expand_as(x) for dx, x in pairs]
        return Outcome(outcome.results + variances, gradients, means)

    def exact(self) -> Outcome:
        with self.block.in_float64() as block:
            step = Step(block, self.training)
            step.upstream = self.upstream
            return step.observe(block.lean or block.function)

    def check(self, found: Outcome, precision: Precision, device: str) -> Verdict:
        exact = self.exact()
        # The gradient of a bias before a norm cancels to zero, and so does the running mean after
        # one. Such an error is taken relative to the values that cancelled, by adding their size.
        offsets = _offsets(exact.gradients) + _offsets(exact.means)

        def compared(outcome: Outcome) -> list[Tensor]:
            return [y if y.is_floating_point() else y.double() for y in outcome.results] + [
                x.double() + offset if offset else x
                for x, offset in zip(outcome.gradients + outcome.means, offsets, strict=True)
            ]

        def pytorch() -> list[Tensor]:
            with pytorch_at(precision, device):
                return compared(self.observe(self.block.lean or self.block.function))

        return judge(compared(found), [y.double() for y in compared(exact)], precision, pytorch)
