"""`python -m bench indices`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

import fusec
from bench.accuracy import PRECISIONS
from bench.backend.workloads.indexed import continuous_filter, molecules, widened
from bench.chains import ROOT
from bench.rows import Row, Runner
from bench.timing import median_ms, peak_bytes, queued_median_ms

FILTER = """
kernel continuous_filter(positions: f32[A, 3], h: f32[A, D], w1: f32[D, 64], b1: f32[D],
                         w2: f32[D, D], b2: f32[D], sender: i64[E], receiver: i64[E]) {
  d = vector_norm(positions[sender] - positions[receiver], dim=-1, keepdim=true)
  basis = exp(-0.5 * ((d - linspace(0, 5, 64)) / (5 / 63)) ** 2)
  filters = basis |> linear(w1, b1) |> softplus |> linear(w2, b2)
  cutoff = where(d < 5, 0.5 * (cos(d * (pi / 5)) + 1), 0)
  return index_add(zeros_like(h), 0, receiver, h[sender] * filters * cutoff)
}
"""
# The operator, its type, its shape in full and reduced, and its axis.
SCANS = [
    ("cumsum", "f32", (8192, 32768), (5, 600), 1),
    ("cumsum", "bf16", (16384, 32768), (5, 600), 1),
    ("cumsum", "f32", (1 << 21, 128), (9, 128), 1),
    ("cumsum", "f32", (512, 1 << 19), (2, 3000), 1),
    ("cumsum", "f32", (8192, 32768), (40, 8), 0),
    ("cumsum", "f32", (1, 1 << 28), (1, 3000), 1),
    ("cumprod", "f32", (8192, 32768), (5, 600), 1),
    ("logcumsumexp", "f32", (8192, 32768), (5, 600), 1),
]
EDGES_AT_ONCE = 1 << 21


class Indices(Runner):
    """Times scatters on awkward indices, scans, a loss and a layer of 4-bit weights."""

    def scatters(self) -> Iterator[Row]:
        atoms, degree, width = (65536, 32, 128) if self.is_full else (24, 4, 16)
        kernel = fusec.compile(FILTER, device=self.device, D=width)
        *rest, sender, receiver = (x.detach() for x in molecules(atoms, degree, width))
        order = torch.randperm(len(sender))
        crowded = torch.where(torch.rand(len(sender)) < 0.1, atoms // 2, receiver)
        cases: dict[str, Callable[[], list[Tensor]]] = {
            "sorted": lambda: [*rest, sender, receiver],
            "shuffled": lambda: [*rest, sender[order], receiver[order]],
            "a tenth on one node": lambda: [*rest, sender, crowded],
            "ten times the edges": lambda: [
                x.detach() for x in molecules(10 * atoms, degree, width)
            ],
        }
        first: tuple[float, int] | None = None
        for name, make in cases.items():
            inputs = make()
            row = self.measure(
                f"continuous_filter, {name}", kernel, inputs, _in_pieces, queued_median_ms
            )
            if row.ms is not None:
                memory = peak_bytes(partial(kernel, *inputs))
                first = first or (row.ms, memory)
                target = "about 10" if name.startswith("ten") else "at most 1.5"
                ratios = f"{row.ms / first[0]:.2f} x the time, {memory / first[1]:.2f} x the memory"
                row = replace(row, remark=f"{ratios} of sorted (target {target})")
            yield row

    def scans(self) -> Iterator[Row]:
        for name, element, full, reduced, dim in SCANS:
            shape = list(full if self.is_full else reduced)
            x = torch.randn(shape)
            x = (1 + x / 1000 if name == "cumprod" else x).to(PRECISIONS[element].dtype)
            text = f"kernel scan(x: {element}{shape}) {{ return {name}(x, {dim}) }}"
            row = self.measure(
                f"{name} of {element}{shape} on {dim}",
                fusec.compile(text, device=self.device),
                [x],
                partial(getattr(torch, name), dim=dim),
            )
            yield self.with_share(row, 2 * x.nbytes)

    def losses(self) -> Iterator[Row]:
        rows, words = (8192, 50257) if self.is_full else (24, 137)
        for element in ("bf16", "f32"):
            logits = torch.randn(rows, words, dtype=PRECISIONS[element].dtype)
            text = f"""kernel loss(logits: {element}[{rows}, {words}], target: i64[{rows}]) {{
              return cross_entropy(float(logits), target)
            }}"""
            row = self.measure(
                f"cross_entropy of {element}[{rows}, {words}]",
                fusec.compile(text, device=self.device),
                [logits, torch.randint(words, (rows,))],
                lambda x, target: F.cross_entropy(widened(x), target),
            )
            yield self.with_share(row, logits.nbytes)

    def quantised(self) -> Iterator[Row]:
        size = 8192 if self.is_full else 128
        path = ROOT / "examples/linear_4bit.fuse"
        packed = torch.randint(256, (size, size // 2), dtype=torch.uint8)
        scales = (torch.rand(size, size // 128) / 100).bfloat16()
        dense = _unpacked(packed, scales)
        for rows in (1, 4, 16):
            x = torch.randn(rows, size).bfloat16()
            row = self.measure(
                f"linear_4bit, {rows} x {size} x {size}",
                fusec.load(path, device=self.device, N=rows, I=size, O=size),
                [x, packed, scales],
                lambda x, packed, scales: F.linear(x, _unpacked(packed, scales)),
            )
            if row.ms is not None:
                ratio = median_ms(partial(F.linear, x, dense)) / row.ms
                row = replace(row, remark=f"{ratio:.2f} x cuBLAS in bf16 (target 2)")
            yield row


def _in_pieces(*inputs: Tensor) -> Tensor:
    """The sum over the edges would not fit at once."""
    *rest, sender, receiver = inputs
    pieces = torch.split(torch.stack([sender, receiver]), EDGES_AT_ONCE, 1)
    torch.set_default_dtype(rest[0].dtype)
    try:
        return sum((continuous_filter(*[*rest, *edges]) for edges in pieces), torch.zeros(()))
    finally:
        torch.set_default_dtype(torch.float32)


def _unpacked(packed: Tensor, scales: Tensor) -> Tensor:
    codes = torch.stack([packed & 15, packed >> 4], -1).view(*scales.shape, -1)
    return ((codes.to(scales.dtype) - 8) * scales[..., None]).flatten(1)


def main(arguments: list[str]) -> int:
    return Indices.main(arguments, ["scatters", "scans", "losses", "quantised"])
