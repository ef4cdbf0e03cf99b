"""Draws layers as real networks have them. Nothing here needs PyTorch."""

import itertools
import random
from collections.abc import Callable

from bench.sweep import attention, convolutions, passes, products
from bench.sweep.layer import Draft, Layer

SHARES = {
    "products": products.SHARES,
    "convolutions": convolutions.SHARES,
    "passes": passes.SHARES,
    "attention": attention.SHARES,
}
"""How many of every 110 layers are of each kind."""

BATCHES_TRIED = 12


def _draw(seed: str, name: str, group: str, kind: Callable[[Draft], None], reduced: bool) -> Layer:
    """Several batches are tried on each form, so that no form is lost for being light or heavy."""
    precision = random.Random(seed).choice(["tf32", "bf16"])
    for attempt in itertools.count():
        seeds = f"{seed} form {attempt // BATCHES_TRIED}", f"{seed} batch {attempt}"
        kind(draft := Draft(precision, *seeds, reduced=False))
        if draft.is_worth_timing():
            break
    if reduced:
        kind(draft := Draft(precision, *seeds, reduced=True))
    return draft.finish(name, group)


def draw_layers(seed: int, count: int = 220, reduced: bool = False) -> list[Layer]:
    """A smaller count gives the first of the same layers, and `reduced` the same forms, small."""
    deck = [
        (group, kind)
        for group, shares in SHARES.items()
        for kind, share in shares.items()
        for _ in range(share)
    ]
    random.Random(seed).shuffle(deck)
    return [
        _draw(f"{seed} {place}", f"{place:03}_{kind.__name__}", group, kind, reduced)
        for place, (group, kind) in zip(range(count), itertools.cycle(deck))
    ]
