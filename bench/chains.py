"""Every chain that is measured: its spec, its module, and its full and reduced sizes."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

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
    """One of reference, suite, memory, convolutions and side."""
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
    baseline: str | None = None
    """The chain that this one takes down a side path, and is compared with."""
    edit: Callable[[str], str] = str
    """Changes the spec's text."""
    arch: str | None = None
    input_channels_last: bool = False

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
        chain("softmax_vocabulary", [1024, 128256], layers.softmax(1)),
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


def convolution_chains() -> list[Chain]:
    def chain(
        name: str,
        shape: list[int],
        outputs: int,
        size: int,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
    ) -> Chain:
        padding = dilation * (size - 1) // 2
        conv = layers.conv(outputs, size, stride, padding, dilation=dilation, groups=groups)
        values = {"S": stride, "P": padding, "DILATION": dilation, "G": groups}
        return Chain(
            name,
            "convolutions",
            ROOT / "bench" / "convolutions.fuse",
            [64, *shape],
            [conv, F.relu],
            kernel="image_conv" if len(shape) == 3 else "volume_conv",
            defines={key: str(value) for key, value in values.items()},
        )

    return [
        chain("stem_7x7_stride_2", [3, 224, 224], 64, 7, stride=2),
        chain("3x3_stride_2", [64, 112, 112], 128, 3, stride=2),
        chain("1x1_stride_2", [256, 56, 56], 512, 1, stride=2),
        chain("5x5_stride_3", [16, 190, 190], 48, 5, stride=3),
        chain("3x3x3_stride_2", [16, 16, 56, 56], 64, 3, stride=2),
        chain("3x3_dilation_2", [64, 96, 96], 64, 3, dilation=2),
        chain("3x3_dilation_6", [256, 33, 33], 256, 3, dilation=6),
        chain("3x3_dilation_2_stride_2", [32, 128, 128], 96, 3, stride=2, dilation=2),
        chain("3x3_in_2_groups", [128, 56, 56], 256, 3, groups=2),
        chain("3x3_in_32_groups", [256, 56, 56], 256, 3, groups=32),
        chain("1x1_in_4_groups", [240, 56, 56], 480, 1, groups=4),
        chain("depthwise_5x5_stride_2", [144, 112, 112], 144, 5, stride=2, groups=144),
    ]


def open_space(spec: str) -> str:
    """Turns the constants D, H and W into open dimensions of that usual size."""
    extent = r"\b([DHW] = \d+), "
    usual = ", ".join(re.findall(extent, spec))
    return re.sub(extent, "", spec).replace("\ndim ", f"\ndim {usual}, ")


def put_channels_last(spec: str) -> str:
    """For the first parameter and the result."""
    spec = re.sub(r"(\(x: \w+\[[^]]*\])", r"\1 channels_last", spec)
    return re.sub(r"\s*\}\s*$", " |> channels_last\n}\n", spec)


def side_chains(suite: Sequence[Chain]) -> list[Chain]:
    """A dozen of the suite's chains down each path that the suite itself never takes."""

    def down(path: str, numbers: Sequence[int], **changes: Any) -> list[Chain]:
        return [
            replace(c, name=f"{c.name}_{path}", group="side", baseline=c.name, **changes)
            for c in suite
            if int(c.name) in numbers
        ]

    images = [1, 2, 7, 10, 17, 21, 25, 35, 43, 57, 74, 82]
    last = {"edit": put_channels_last, "channels_last": True, "input_channels_last": True}
    return [
        *down("open_space", images, edit=open_space),
        *down("channels_last", images, **last),
        *down("mma_sync", [*images[:8], 12, 30, 45, 59], arch="sm_80"),
    ]


CHAINS = {
    chain.name: chain
    for group in (reference_chains, suite_chains, memory_chains, convolution_chains)
    for chain in group()
}
CHAINS |= {chain.name: chain for chain in side_chains(suite_chains())}


def select(words: Sequence[str]) -> list[Chain]:
    """Each word is `all`, a group, a chain's name or number, or a range such as 10-19.

    A side path brings its baseline along.
    """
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
        for name in names:
            chosen |= {n: CHAINS[n] for n in (CHAINS[name].baseline, name) if n}
    return list(chosen.values())
