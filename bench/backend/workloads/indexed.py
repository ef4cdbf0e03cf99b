"""Blocks that take indices, make them, or scan."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.backend.workloads.table import c, t, w, workload


@workload(
    "bf16",
    lambda n, d, words: [t(n, d), w(words, d), torch.randint(words, (n,))],
    (8192, 2048, 128256),
    (24, 32, 136),
)
def linear_cross_entropy(x: Tensor, head: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(widened(F.linear(x, head)), target)


@workload(
    "bf16", lambda n, words: [t(n, words), torch.randint(words, (n,))], (8192, 50257), (24, 137)
)
def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(widened(logits), target, label_smoothing=0.1)


def widened(x: Tensor) -> Tensor:
    """`x.float()`, which would round the float64 check too."""
    return x if x.dtype == torch.float64 else x.float()


@workload(
    "bf16",
    lambda b, n, words, d: [torch.randint(words, (b, n)), t(words, d), t(n, d), w(d), w(d)],
    (128, 512, 30522, 768),
    (2, 12, 50, 48),
)
def embedding_norm(
    tokens: Tensor, table: Tensor, positions: Tensor, g: Tensor, b: Tensor
) -> Tensor:
    return F.layer_norm(F.embedding(tokens, table) + positions, g.shape, g, b)


def untied_points(count: int, centre_count: int) -> list[Tensor]:
    """No point lies so nearly between two centres that float32's rounding would choose."""
    x, centres = c(count, 64), c(centre_count, 64)
    for piece in torch.split(x, 1 << 14):
        two = torch.cdist(piece.double(), centres.double()).square().topk(2, largest=False).values
        piece.copy_(torch.where(two.diff() < 1e-4, centres[0], piece))
    return [x, centres]


@workload("f32", untied_points, (1 << 20, 1024), (72, 24), None, [0], False)
def nearest_centre(x: Tensor, centres: Tensor) -> Tensor:
    return ((centres * centres).sum(1) - 2 * x @ centres.T).argmin(1)


def edges(nodes: int, degree: int) -> list[Tensor]:
    """Sorted by receiver, as neighbour lists are, with senders nearby."""
    receiver = torch.arange(nodes * degree) // degree
    return [(receiver + torch.randint(1, min(512, nodes), receiver.shape)) % nodes, receiver]


def molecules(atoms: int, degree: int, d: int) -> list[Tensor]:
    return [t(atoms, 3), t(atoms, d), w(d, 64), w(d), w(d, d), w(d), *edges(atoms, degree)]


def radial_basis(d: Tensor) -> Tensor:
    return torch.exp(-0.5 * ((d - torch.linspace(0, 5, 64, device=d.device)) / (5 / 63)) ** 2)


def cutoff(d: Tensor) -> Tensor:
    return torch.where(d < 5, 0.5 * (torch.cos(d * (math.pi / 5)) + 1), 0)


@workload("f32", molecules, (65536, 32, 128), (24, 4, 16))
def continuous_filter(
    positions: Tensor,
    h: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    sender: Tensor,
    receiver: Tensor,
) -> Tensor:
    d = (positions[sender] - positions[receiver]).norm(dim=-1, keepdim=True)
    filters = F.linear(F.softplus(F.linear(radial_basis(d), w1, b1)), w2, b2) * cutoff(d)
    return torch.zeros_like(h).index_add(0, receiver, h[sender] * filters)


@workload("f32", molecules, (65536, 32, 128), (24, 4, 16))
def forces(positions: Tensor, *rest: Tensor) -> Tensor:
    """Training on these takes a second derivative."""
    slope: Tensor = torch.func.grad(lambda at: continuous_filter(at, *rest).tanh().sum())(positions)
    return -slope


@workload(
    "f32",
    lambda n, degree: [t(n, 8, 16), t(n, 8), t(n, 8), *edges(n, degree)],
    (200000, 16),
    (24, 4),
)
def graph_attention(
    h: Tensor, left: Tensor, right: Tensor, sender: Tensor, receiver: Tensor
) -> Tensor:
    e = F.leaky_relu(left[sender] + right[receiver], 0.2)
    lowest = torch.full_like(left, -math.inf)
    top = lowest.scatter_reduce(0, receiver[:, None].expand_as(e), e.detach(), "amax")
    p = (e - top[receiver]).exp()
    p = p / torch.zeros_like(left).index_add(0, receiver, p)[receiver]
    return torch.zeros_like(h).index_add(0, receiver, h[sender] * p[..., None])


@workload(
    "bf16",
    lambda n, d, s: [t(n, 2 * d, s, s), t(n, d, 2 * s, 2 * s), w(d, 3 * d, 3, 3)],
    (16, 64, 128),
    (2, 8, 4),
)
def upsample_skip_conv(low: Tensor, skip: Tensor, filters: Tensor) -> Tensor:
    high = F.interpolate(low, scale_factor=2.0, mode="bilinear")
    return F.conv2d(torch.cat([high, skip], 1), filters, padding=1).relu()


@workload("f32", lambda rays, n: [t(rays, n), t(rays, n, 3)], (1 << 19, 128), (24, 40))
def ray_compositing(density: Tensor, colour: Tensor) -> Tensor:
    depth = F.softplus(density) / 32
    weight = torch.exp(depth - depth.cumsum(-1)) * (1 - torch.exp(-depth))
    return (weight[..., None] * colour).sum(1)
