"""The steps that chains are written in, and the ordinary nn.Module that a list of them becomes.

A step is a function of one tensor, or a Layer, which makes a module for its input's shape.
So one description of a chain gives its module at any size.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

Unary: TypeAlias = Callable[[Tensor], Tensor]
Binary: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class Apply(nn.Module):
    def __init__(self, function: Unary) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Learned(nn.Module):
    def __init__(self, function: Binary, shape: Sequence[int]) -> None:
        super().__init__()
        self.function = function
        self.value = nn.Parameter(torch.empty(tuple(shape)))

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, self.value)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer in self:
            y = layer(y)
        return y + x


class Join(nn.Module):
    """Brings in the model's second input."""

    def __init__(self, function: Binary) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.function(x, y)


class Model(nn.Module):
    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x, y) if isinstance(layer, Join) else layer(x)
        return x


@dataclass
class Builder:
    """Follows a tensor without storage through the steps."""

    x: Tensor
    input_shapes: list[tuple[int, ...]]
    shrink: int = 1
    """Divides the widths of linear layers, and the group counts that go with them."""
    flops: int = 0
    constants: dict[str, int] = field(default_factory=dict)
    """The spec's sizes that no tensor's shape shows."""

    def add(self, step: "Step") -> nn.Module:
        x = self.x
        module = step.make(self) if isinstance(step, Layer) else Apply(step)
        self.x = module(x, x) if isinstance(module, Join) else module(x)
        if isinstance(module, nn.Linear | nn.modules.conv._ConvNd):
            positions = x if getattr(module, "transposed", False) else self.x
            self.flops += 2 * module.weight.numel() * positions.numel() // positions.shape[1]
        return module

    @property
    def channels(self) -> int:
        return self.x.shape[1]

    def of_rank(self, family: str) -> Callable[..., nn.Module]:
        """Conv2d for "Conv" and a batch of images. Rows of features count as one-dimensional."""
        module: type[nn.Module] = getattr(nn, f"{family}{max(1, self.x.dim() - 2)}d")
        return module


@dataclass(frozen=True)
class Layer:
    make: Callable[[Builder], nn.Module]


Step: TypeAlias = Layer | Unary


def linear(features: int, bias: bool = True) -> Layer:
    return Layer(lambda b: nn.Linear(b.channels, features // b.shrink, bias))


def conv(channels: int, size: int, stride: int = 1, padding: int = 0, **options: Any) -> Layer:
    return Layer(
        lambda b: b.of_rank("Conv")(b.channels, channels, size, stride, padding, **options)
    )


def deconv(
    channels: int, size: int, stride: int = 1, padding: int = 0, extra: int = 0, bias: bool = True
) -> Layer:
    """A transposed convolution, with `extra` as its output padding."""
    return Layer(
        lambda b: b.of_rank("ConvTranspose")(
            b.channels, channels, size, stride, padding, extra, bias=bias
        )
    )


def max_pool(size: int, stride: int | None = None, padding: int = 0) -> Layer:
    return Layer(lambda b: b.of_rank("MaxPool")(size, stride, padding))


def avg_pool(size: int) -> Layer:
    return Layer(lambda b: b.of_rank("AvgPool")(size))


def group_norm(groups: int) -> Layer:
    def make(b: Builder) -> nn.Module:
        b.constants["G"] = max(2, groups // b.shrink)
        return nn.GroupNorm(b.constants["G"], b.channels)

    return Layer(make)


batch_norm = Layer(lambda b: b.of_rank("BatchNorm")(b.channels))
instance_norm = Layer(lambda b: b.of_rank("InstanceNorm")(b.channels))
layer_norm = Layer(lambda b: nn.LayerNorm(b.x.shape[-1]))
rms_norm = Layer(lambda b: nn.RMSNorm(b.x.shape[-1], eps=1e-5))


def dropout(rate: float) -> Layer:
    return Layer(lambda b: nn.Dropout(rate))


def learned(function: Binary, shape: Sequence[int] | None = None) -> Layer:
    """Combines the value with a parameter, by default of one element per channel."""
    if shape is None:
        return Layer(lambda b: Learned(function, [b.channels] + [1] * (b.x.dim() - 2)))
    return Layer(lambda b: Learned(function, shape))


def residual(*steps: Step) -> Layer:
    return Layer(lambda b: Residual(*map(b.add, steps)))


def join(function: Binary) -> Layer:
    """Combines the value with a second input of the same shape."""

    def make(b: Builder) -> nn.Module:
        b.input_shapes.append(tuple(b.x.shape))
        return Join(function)

    return Layer(make)


def plus(offset: float) -> Unary:
    return lambda x: x + offset


def times(factor: float) -> Unary:
    return lambda x: x * factor


def over(divisor: float) -> Unary:
    return lambda x: x / divisor


def clamp(low: float | None, high: float | None) -> Unary:
    return lambda x: x.clamp(low, high)


def leaky(slope: float) -> Unary:
    return lambda x: nn.functional.leaky_relu(x, slope)


def softmax(axis: int) -> Unary:
    return lambda x: x.softmax(axis)


def keep(reduction: Callable[..., Tensor], *axes: int) -> Unary:
    """Reduces the axes to size 1."""
    return lambda x: reduction(x, axes, keepdim=True)


def drop(reduction: Callable[..., Tensor], *axes: int) -> Unary:
    """Reduces the axes away."""
    return lambda x: reduction(x, axes)
