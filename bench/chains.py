"""Every chain that is measured: its spec, its module, and its full and reduced sizes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from bench import layers
from bench.layers import Step, Unary
from bench.suite import SUITE

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Chain:
    name: str
    group: str
    """One of reference, suite and memory."""
    spec: Path
    shape: Sequence[int]
    steps: Sequence[Step]
    kernel: str | None = None
    """Which of the file's kernels, if it has several."""
    defines: Mapping[str, str] = field(default_factory=dict)
    training: bool = True
    shrink: int = 1
    """Divides the widths of linear layers."""
    draw: Callable[[Tensor], Tensor] = Tensor.normal_
    """Fills an input."""
    bias: float = 0
    """The mean of the biases."""
    channels_last: bool = False
    """Whether the spec's result is. PyTorch may give its own in any order."""
    passes: int = 1
    """How often any program must read the input, for the floor."""
    kept: Unary | None = None
    """Reads dropout's mask off the result."""
    reference_arguments: Sequence[float] = ()
    """What the hand-written kernel's module is constructed from."""

    def at_batch(self, batch: int) -> "Chain":
        """A reference chain at another batch than 128. A flat input shrinks in proportion."""
        return replace(self, shape=[self.shape[0] // 128 * batch, *self.shape[1:]])

    def reduced(self) -> "Chain":
        """Small enough for the emulator. Extents are distinct, and images keep their channels."""
        match self.shape:
            case [_]:
                return replace(self, shape=[301])
            case [_, _]:
                return replace(self, shape=[21, 72], shrink=32)
            case [_, channels, _, _]:
                return replace(self, shape=[3, channels, 10, 13])
            case [_, channels, _, _, _]:
                # Many channels in three dimensions are by far the most work.
                space = [4, 5, 6] if channels >= 16 else [6, 7, 10]
                return replace(self, shape=[2, channels, *space])
        raise ValueError(f"{self.name} has no reduced size")


def radial_basis(centres: int, cutoff: float) -> Unary:
    def expand(distances: Tensor) -> Tensor:
        d = distances.unsqueeze(-1)
        offsets = torch.linspace(0, cutoff, centres, dtype=d.dtype, device=d.device)
        envelope = torch.where(d < cutoff, 0.5 * (torch.cos(math.pi * d / cutoff) + 1), 0)
        return torch.exp(-0.5 * ((d - offsets) / (cutoff / (centres - 1))) ** 2) * envelope

    return expand


def reference_chains() -> list[Chain]:
    def chain(name: str, shape: list[int], arguments: list[float], *steps: Step) -> Chain:
        spec = ROOT / "examples" / f"{name}.fuse"
        return Chain(name, "reference", spec, shape, steps, reference_arguments=arguments)

    # fmt: off
    conv = chain("conv_gelu_mean", [128, 8, 256, 256], [8, 64, 3],
                 layers.conv(64, 3), F.gelu, layers.drop(torch.mean, 2, 3))
    deconv = chain("deconv_pool_mean", [128, 3, 16, 32, 32], [3, 16, 3, 2, 1, 0.5, 2],
                   layers.deconv(16, 3, 2, 1), layers.times(0.5), layers.max_pool(2),
                   layers.keep(torch.mean, 2, 3, 4), layers.clamp(0, 1))
    linear = chain("linear_min_sub", [128, 16384], [16384, 16384, 2.0],
                   layers.linear(16384), layers.learned(lambda x, c: torch.minimum(x, c) - c, []))
    rbf = chain("rbf_cutoff", [4194304], [64, 5.0], radial_basis(64, 5.0))
    dense = chain("dense_transition", [128, 32, 256, 256], [32, 64],
                  layers.batch_norm, F.relu, layers.conv(64, 1, bias=False), layers.avg_pool(2))
    # fmt: on
    dense = replace(dense, channels_last=True)
    return [
        conv,
        deconv,
        linear,
        replace(rbf, draw=lambda x: x.uniform_(0, 6)),
        replace(dense, name="dense_transition_training", passes=2),
        replace(dense, name="dense_transition_eval", training=False, defines={"training": "false"}),
    ]


def suite_chains() -> list[Chain]:
    folder = ROOT / "examples" / "kernelbench"
    chains = {
        number: Chain(f"{number:03}", "suite", folder / f"{number:03}.fuse", shape, steps)
        for number, (shape, steps) in SUITE.items()
    }
    # With biases around zero, its sum of minima is so negative that gelu hides every error.
    chains[36] = replace(chains[36], bias=4)
    # A softmax gives all the dropped elements of a row one value, which is the row's commonest.
    chains[66] = replace(chains[66], kept=lambda y: y != y.float().mode(1, keepdim=True).values)
    return list(chains.values())


def memory_chains() -> list[Chain]:
    def chain(name: str, shape: list[int], step: Step, passes: int = 1) -> Chain:
        spec = ROOT / "bench" / "memory_bound.fuse"
        return Chain(name, "memory", spec, shape, [step], kernel=name, passes=passes)

    return [
        chain("gelu_flat", [2**27 + 3], F.gelu),
        chain("softmax_long_rows", [4096, 32768], layers.softmax(1)),
        chain("softmax_short_rows", [2**21, 49], layers.softmax(1)),
        chain("layer_norm_rows", [2**17, 1024], layers.layer_norm),
        chain("rms_norm_odd_rows", [2**15, 4099], layers.rms_norm),
        chain("group_norm_images", [128, 256, 56, 56], layers.group_norm(32)),
        chain("batch_norm_images", [128, 64, 112, 112], layers.batch_norm, passes=2),
        chain("max_pool_overlapping", [128, 64, 112, 112], layers.max_pool(3, 2, 1)),
        chain("avg_pool_odd_width", [128, 64, 127, 127], layers.avg_pool(2)),
        chain("sum_of_columns", [2**15, 4097], layers.drop(torch.sum, 0)),
        chain("amax_of_channels", [128, 64, 126, 126], layers.drop(torch.amax, 1)),
        chain("depthwise_conv", [128, 96, 112, 112], layers.conv(96, 3, 1, 1, groups=96)),
    ]


CHAINS = {chain.name: chain for chain in reference_chains() + suite_chains() + memory_chains()}


def select(words: Sequence[str]) -> list[Chain]:
    """Each word is `all`, a group, a chain's name or number, or a range such as 10-19."""
    chosen: dict[str, Chain] = {}
    for word in words:
        first, _, last = word.partition("-")
        if first.isdigit() and (last or first).isdigit():
            names = [f"{number:03}" for number in range(int(first), int(last or first) + 1)]
        else:
            names = [
                c.name for c in CHAINS.values() if word in ("all", c.group, c.name, c.spec.stem)
            ]
        if not names or not CHAINS.keys() >= set(names):
            raise ValueError(f"'{word}' names no chain")
        chosen |= {name: CHAINS[name] for name in names}
    return list(chosen.values())
