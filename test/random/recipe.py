"""A random program as the choices that make it, so that it can be made again with fewer."""

import copy
import random
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import index_steps  # noqa: F401
import shape_steps
from drafting import Axis, Choices, Draft, Unfit, Value, count, require
from steps import CHANNELS, FEATURES, STEPS, WEIGHTS

BATCHES = [1, 2, 2, 3, 3, 4, 5, 7, 9]
EXTENTS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 16, 16, 17, 20, 24, 31, 32, 33, 64, 65, 128, 131]
ARCHITECTURES = ["sm_90", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120"]
INPUTS = ["plain", "uncentred", "positive", "huge", "tiny", "nonfinite"]
# At a scale of 1, the emulator takes about as long to run a program as to compile it.
MOST_ELEMENTS, MOST_PRODUCTS = 40_000, 6_000_000


@dataclass(frozen=True)
class Program:
    spec: str
    options: tuple[str, ...]
    """For `fusec run`."""


@dataclass
class Recipe:
    scale: int
    """Multiplies the limits on a program's size."""
    header: dict[str, int]
    """The choices of the input, the result and the options."""
    steps: list[tuple[str, dict[str, int]]]
    order: int = 0
    """How often the result is differentiated."""

    def write(self, rng: random.Random | None = None) -> Program:
        """Draws the choices that are still missing from `rng`. Raises Unfit."""
        choices = Choices(self.header, rng)
        element = choices.pick("element", ["f32", "bf16", "f16"], first=0.6)
        draft = Draft(element, MOST_ELEMENTS * self.scale, MOST_PRODUCTS * self.scale)
        draft.heavy = choices.flag("heavy")
        sizes = declare_input(draft, choices)
        for name, record in self.steps:
            STEPS[name](draft, Choices(record, rng))
        if cast := choices.pick("cast", [None, "f16", "bf16"], first=0.9):
            draft.call("to", cast)
        layout = choices.pick("layout", [None, "channels_last", "contiguous"], first=0.7)
        if layout and len(draft.shape) >= 3:
            draft.call(layout)
        if self.order:
            differentiate(draft, self.order)
        return Program(
            draft.text(), (*sizes, *choose_values(draft, choices), *choose_options(choices))
        )

    def fits(self, rng: random.Random | None = None) -> bool:
        with suppress(Unfit):
            return bool(self.write(rng))
        return False

    def simpler(self) -> Iterator["Recipe"]:
        """Each differs in one thing, the largest first."""
        for index in reversed(range(len(self.steps))):
            other = copy.deepcopy(self)
            del other.steps[index]
            yield other
        for fraction in (0, 0.5):
            for place, record in enumerate(self.records()):
                for name, index in record.items():
                    if index > 2 * fraction:
                        other = copy.deepcopy(self)
                        other.records()[place][name] = int(index * fraction)
                        yield other

    def records(self) -> list[dict[str, int]]:
        return [self.header, *(record for _, record in self.steps)]


def declare_input(draft: Draft, choices: Choices) -> list[str]:
    """Returns the sizes of the open axes, as arguments."""
    names = choices.pick("axes", ["C", "NC", "NC", "NC", "NCW", "NCW", *["NCHW"] * 5, "NCDHW"])
    pools = {"N": BATCHES, "C": CHANNELS} if len(names) > 2 else {"N": FEATURES, "C": FEATURES}
    pools["C"] = draft.widths(pools["C"])
    opened = choices.pick("open", ["", "N", "N", "N", "NDHW", "NDHW", "W", "NCW"])
    # An open size keeps the schedule of its usual size, which may be a far larger one.
    larger = choices.flag("larger") or draft.heavy
    opened += "N" * draft.heavy
    batch = 4096 if draft.heavy and "D" not in names else 128
    shape, sizes = [], []
    for name in names:
        size = choices.pick(name, pools.get(name, EXTENTS))
        if name in opened:
            usual = max(size, batch if name == "N" else 64) if larger else size
            size *= name != "N" or not choices.flag("empty", 0.03)
            draft.declarations.append(f"dim {name} = {usual}")
            sizes.append(f"{name}={size}")
        shape.append(Axis(size, name if name in opened else None))
    require(count([axis for axis in shape if axis.size]) <= draft.most_elements)
    last = len(names) > 2 and choices.flag("channels_last", 0.2)
    name = draft.parameter("x", shape, "{} channels_last" if last else "{}")
    draft.values.append(Value(name, tuple(shape)))
    return sizes


def differentiate(draft: Draft, order: int) -> None:
    """Adds to the results the gradient by each real parameter that is not updated."""
    inputs = [text.split(":")[0] for text in draft.parameters if re.match(r"\w+: b?f\d", text)]
    loss = f"float({draft.x})"
    if all(axis.spellable for axis in draft.shape):
        loss += " * " + draft.parameter("dy", draft.shape)
    for _ in range(order - 1):
        loss = f"float(grad(sum({loss}), x)) * {draft.parameter('dx', draft.values[0].shape)}"
    draft.statements.append(f"gradients = grad(sum({loss}), [{', '.join(inputs)}])")
    draft.results += [f"gradients[{place}]" for place in range(len(inputs))]


def choose_values(draft: Draft, choices: Choices) -> list[str]:
    """Returns how the parameters' values are spread, as arguments."""
    names = [text.removeprefix("mut ").split(":")[0] for text in draft.parameters]
    kinds = [choices.pick("input", INPUTS, first=0.25)]
    kinds += [choices.pick("weights", ["plain", "positive"], first=0.6)] * (len(names) - 1)
    return [
        f"{name}=random:{kind}" for name, kind in zip(names, kinds, strict=True) if kind != "plain"
    ]


def choose_options(choices: Choices) -> list[str]:
    options = ["--arch", choices.pick("arch", ARCHITECTURES, first=0.55)]
    if precision := choices.pick("precision", [None, None, "tf32", "tf32", "ieee"]):
        options += ["--precision", precision]
    if schedule := choices.pick("schedule", range(64), first=0.35):
        options += ["--pick", f"random:{schedule}"]
    if choices.flag("no rewrites", 0.1):
        options.append("--no-rewrites")
    return options


def generate(seed: int, scale: int = 1, order: int = 0) -> Recipe:
    rng = random.Random(seed)
    while not (recipe := Recipe(scale, {}, [], order)).fits(rng):
        pass
    length = rng.choice([1, 2, 2, 3, 3, 4, 4, 5, 6, 8])
    weights = dict(WEIGHTS)
    # Faults in index arithmetic need several views in a row, which an even draw seldom gives.
    if rng.random() < 0.15:
        weights.update({name: 6 * weights[name] for name in shape_steps.NAMES})
    while len(recipe.steps) < length:
        (name,) = rng.choices(list(weights), list(weights.values()))
        if not recipe.steps and rng.random() < (0.8 if recipe.header["heavy"] else 0.3):
            name = rng.choice(["conv", "conv", "conv", "deconv", "deconv", "linear"])
        # Several tries of one step, so that those that often do not fit are not rare.
        for _ in range(6):
            recipe.steps.append((name, {}))
            if recipe.fits(rng):
                break
            recipe.steps.pop()
    return recipe


def shrink(recipe: Recipe, still_fails: Callable[[Program], bool], tries: int) -> Recipe:
    """The simplest recipe found that still fails, after at most so many runs."""
    seen = {recipe.write()}
    shrunk = True
    while shrunk:
        shrunk = False
        # After a success, the changes before it are not tried again until the next round.
        place = 0
        while place < len(others := list(recipe.simpler())) and len(seen) <= tries:
            other = others[place]
            place += 1
            if other.fits() and (program := other.write()) not in seen:
                seen.add(program)
                if still_fails(program):
                    recipe, shrunk, place = other, True, place - 1
    return recipe
