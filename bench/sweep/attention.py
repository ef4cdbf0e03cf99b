"""Attention as models call it, so that PyTorch's peer is its tuned kernel."""

from bench.sweep.layer import Draft
from bench.sweep.products import LENGTHS, SEQUENCES

HEADS = [32, 40, 64, 64, 64, 80, 96, 128, 128, 160, 256]
LONG = [*LENGTHS[3:], 1370, 4096, 8192]


def _attend(d: Draft, heads: int, queries: int, keys: int, settings: str, group: int = 1) -> None:
    """The heads lie apart, or side by side as a projection leaves them."""
    batch, width, interleaved = d.batch(SEQUENCES), d.size(HEADS), d.chance(0.5)
    operands = []
    for name, count, length in (
        ("q", heads * group, queries),
        ("k", heads, keys),
        ("v", heads, keys),
    ):
        d.data(name, batch, *((length, count) if interleaved else (count, length)), width)
        operands.append(name + ".transpose(1, 2)" * interleaved)
    settings += ", enable_gqa=True" * (group > 1)
    d.let(f"F.scaled_dot_product_attention({', '.join(operands)}{settings})")
    if interleaved:
        d.let("y.transpose(1, 2).flatten(2)")
    d.result_elements = batch * heads * group * queries * width
    d.flops = 4 * d.result_elements * keys // (2 if "causal" in settings else 1)


def self_attention(d: Draft) -> None:
    length = d.size([*LENGTHS[:3], *LONG])
    _attend(d, d.size([4, 6, 8, 12, 16], 2), length, length, "")


def causal_attention(d: Draft) -> None:
    length = d.size(LONG)
    _attend(d, d.size([2, 4, 8], 2), length, length, ", is_causal=True", d.pick([1, 1, 4]))


def cross_attention(d: Draft) -> None:
    _attend(d, d.size([5, 8, 16], 2), d.size(LONG), d.size(LENGTHS[:7]), "")


def biased_attention(d: Draft) -> None:
    heads, length = d.size([3, 6, 8, 12], 2), d.size(LENGTHS[:8])
    _attend(d, heads, length, length, f", {d.weight('bias', 1, heads, length, length, terms=4)}")


def cached_attention(d: Draft) -> None:
    """A few queries against a long cache, as in decoding."""
    _attend(d, d.size([4, 8], 2), d.pick([1, 1, 4]), d.size(LONG[4:]), "", d.pick([1, 4, 8]))


SHARES = {
    self_attention: 3,
    causal_attention: 3,
    cross_attention: 1,
    biased_attention: 1,
    cached_attention: 2,
}
