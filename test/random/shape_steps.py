"""The steps of random chains that only move elements."""

import math

from drafting import ONE, Axis, Choices, Draft, count, require
from steps import STEPS, divisors, some_axis, spatial_rank, step, with_axis


@step(1.5)
def reshape(draft: Draft, choices: Choices) -> None:
    index = some_axis(draft, choices)
    axis = draft.shape[index]
    match choices.pick("form", ["merge", "split", "unsqueeze", "rest", "regroup"]):
        case "split":
            outer = choices.pick("outer", divisors(axis.fixed))
            sizes = [outer, axis.size // outer]
            draft.call("unflatten", index, sizes, shape=with_axis(draft, index, *map(Axis, sizes)))
        case "unsqueeze":
            draft.call("unsqueeze", index, shape=with_axis(draft, index, ONE, axis))
        case "regroup":
            total = math.prod(axis.fixed for axis in draft.shape)
            outer = choices.pick("outer", divisors(total))
            draft.call("reshape", [outer, -1], shape=[Axis(outer), Axis(total // outer)])
        case form:
            require(index > 0)
            end = index + 1 if form == "merge" else len(draft.shape)
            merged = draft.shape[index - 1 : end]
            shape = [*draft.shape[: index - 1], draft.resized(count(merged), *merged)]
            draft.call("flatten", index - 1, end - 1, shape=[*shape, *draft.shape[end:]])


@step(1.5)
def transpose(draft: Draft, choices: Choices) -> None:
    first, second = some_axis(draft, choices), some_axis(draft, choices, "other")
    require(first != second)
    shape = list(draft.shape)
    shape[first], shape[second] = shape[second], shape[first]
    draft.call("transpose", first, second, shape=shape)


@step(1)
def cut(draft: Draft, choices: Choices) -> None:
    index = some_axis(draft, choices)
    axis = draft.shape[index]
    require(axis.size > 1)
    cuts = {"1:": slice(1, None), ":-1": slice(-1), "::2": slice(None, None, 2)}
    text = choices.pick("cut", [*cuts, "flip", "glu"])
    if text == "flip":
        draft.call("flip", [index])
    elif text == "glu":
        require(axis.fixed % 2 == 0)
        draft.call("glu", index, shape=with_axis(draft, index, Axis(axis.size // 2)))
    else:
        left = draft.resized(len(range(axis.size)[cuts[text]]), axis)
        draft.assign(f"{draft.x}[{':, ' * index}{text}]", with_axis(draft, index, left))


@step(0.8)
def pad(draft: Draft, choices: Choices) -> None:
    rank = spatial_rank(draft)
    mode = choices.pick("mode", ["constant", "reflect", "replicate", "circular"], first=0.4)
    before = choices.per_axis("before", rank, [1, 0, 2])
    after = choices.per_axis("after", rank, [0, 1, 3])
    shape, widths = list(draft.shape[:2]), []
    for axis, low, high in zip(draft.shape[2:], before, after, strict=True):
        require(mode == "constant" or axis.size > max(low, high))
        shape.append(draft.resized(axis.size + low + high, axis))
        widths = [low, high, *widths]
    fill = choices.pick("value", [None, "value=-1.5"]) if mode == "constant" else f'mode="{mode}"'
    draft.call("pad", widths, fill, shape=shape)


@step(0.8)
def cat(draft: Draft, choices: Choices) -> None:
    index = some_axis(draft, choices)
    axis = more = draft.shape[index]
    if choices.flag("parameter"):
        more = Axis(choices.pick("size", [1, 3, 8]))
        other = draft.parameter("p", with_axis(draft, index, more))
    else:
        alike = [value.name for value in draft.values if value.shape == draft.shape]
        other = choices.pick("value", alike)
    joined = draft.resized(axis.size + more.size, axis)
    draft.assign(f"cat([{draft.x}, {other}], {index})", with_axis(draft, index, joined))


@step(1.2)
def repeat(draft: Draft, choices: Choices) -> None:
    index, times = some_axis(draft, choices), choices.pick("times", [2, 3])
    axis = draft.shape[index]
    longer = with_axis(draft, index, draft.resized(axis.size * times, axis))
    stacked = with_axis(draft, index, Axis(times), axis)
    match choices.pick("form", ["interleave", "tile", "expand", "stack"]):
        case "interleave":
            draft.call("repeat_interleave", times, index, shape=longer)
        case "tile":
            counts = [times if i == index else 1 for i in range(len(draft.shape))]
            draft.call("repeat", counts, shape=longer)
        case "expand":
            sizes = [times if i == index else -1 for i in range(len(stacked))]
            draft.assign(f"expand(unsqueeze({draft.x}, {index}), {sizes})", stacked)
        case _:
            alike = [value.name for value in draft.values if value.shape == draft.shape]
            others = [choices.pick(f"value {n}", alike) for n in range(1, times)]
            draft.assign(f"stack([{', '.join([draft.x, *others])}], {index})", stacked)


@step(1.2)
def rearrange(draft: Draft, choices: Choices) -> None:
    index = some_axis(draft, choices)
    match choices.pick("form", ["flip", "roll", "roll all", "triangle", "reverse axes"]):
        case "flip":
            draft.call("flip", sorted({index, some_axis(draft, choices, "other")}))
        case "roll":
            draft.call("roll", choices.pick("shift", [1, -1, 5, -70]), index)
        case "roll all":
            draft.call("roll", choices.pick("shift", [1, -1, 5, -70]))
        case "triangle":
            require(len(draft.shape) >= 2)
            draft.call(choices.pick("side", ["tril", "triu"]), choices.pick("diagonal", [0, 1, -2]))
        case _:
            draft.call("permute", list(range(len(draft.shape)))[::-1], shape=draft.shape[::-1])


@step(0.6)
def shuffle(draft: Draft, choices: Choices) -> None:
    require(len(draft.shape) == 4)
    batch, channels, *space = draft.shape
    match choices.pick("form", ["channels", "up", "down"]):
        case "channels":
            draft.call("channel_shuffle", choices.pick("groups", divisors(channels.fixed)))
        case "up":
            require(channels.fixed % 4 == 0)
            space = [draft.resized(axis.size * 2, axis) for axis in space]
            draft.call("pixel_shuffle", 2, shape=[batch, Axis(channels.size // 4), *space])
        case _:
            require(all(axis.fixed % 2 == 0 for axis in space))
            space = [Axis(axis.size // 2) for axis in space]
            draft.call("pixel_unshuffle", 2, shape=[batch, Axis(channels.fixed * 4), *space])


@step(1)
def take(draft: Draft, choices: Choices) -> None:
    """Keeps one element of an axis, which a later step may broadcast over an earlier value."""
    index = some_axis(draft, choices)
    require(draft.shape[index].size)
    text = choices.pick("element", [":1", "-1:", "0", "-1"])
    kept = [ONE] if ":" in text else []
    draft.assign(f"{draft.x}[{':, ' * index}{text}]", with_axis(draft, index, *kept))


NAMES = [name for name, function in STEPS.items() if function.__module__ == __name__]
