"""Random blocks with a window between products, as inverted residual blocks have.

The compiler joins them only where that pays, so the open batch is usually large and runs small.
"""

import random

from recipe import ARCHITECTURES, Program


def draw_block(seed):
    pick = random.Random(seed).choice
    precision = pick(["bf16", "bf16", "f16", "tf32", "f32"])
    element = "f32" if precision == "tf32" else precision
    parameters, sizes = [], {"N": pick([1, 2])}

    def tensor(*shape, order=""):
        parameters.append(f"t{len(parameters)}: {element}{list(shape)}{order}".replace("'", ""))
        return f"t{len(parameters) - 1}"

    def side(name):
        if pick([True, True, False]):
            return pick([14, 17, 28, 28, 35])
        sizes[name] = pick([7, 12, 21, 33])
        return name

    def activate(x, channels):
        statistics = lambda: f"{tensor(channels)}, abs({tensor(channels)}) + 0.5"  # noqa: E731
        x = f"batch_norm({x}, {statistics()})" if pick([False, False, True]) else x
        return f"{pick(['relu6', 'silu', 'gelu', 'hardswish', ''])}({x})"

    narrow, wide = pick([8, 16, 21, 24, 40]), pick([16, 40, 72, 96, 107])
    rank, layout = pick([1, 2, 2, 2, 2]), pick(["first", "last", "tokens"])
    sides = [side(name) for name in "HW"[:rank]]
    if layout == "tokens":
        sides = [sizes.pop(each, each) for each in sides]
        x = tensor("N", sides[0] * (sides[1] if rank == 2 else 1), narrow)
        h = f"linear({x}, {tensor(wide, narrow)}, {tensor(wide)}).mT.unflatten(2, {sides})"
    else:
        x = tensor("N", narrow, *sides, order=" channels_last" * (layout == "last"))
        h = f"conv{rank}d({x}, {tensor(wide, narrow, *[1] * rank)}, {tensor(wide)})"
    lines = [f"h = {activate(h, wide)}"]

    taps, (stride, dilation) = pick([3, 3, 3, 2, 5]), pick([(1, 1), (1, 1), (2, 1), (1, 2)])
    dilation = dilation if taps < 5 else 1
    window = f"stride={stride}, padding={pick([taps // 2, taps // 2, 0])}"
    filters = lambda: tensor(wide, 1, *[taps] * rank)  # noqa: E731
    h = pick(
        [lambda: f"conv{rank}d(h, {filters()}, {window}, {dilation=}, groups={wide})"] * 4
        + [lambda: f"max_pool{rank}d(h, {taps}, {window})"]
    )()
    lines.append(f"h = {activate(h, wide)}")
    if pick([True, True, False]):
        results = pick([8, 13, 24, 64])
        lines.append(f"h = conv{rank}d(h, {tensor(results, wide, *[1] * rank)})")
        lines.append(f"h = h + {tensor(results, *[1] * rank)}")
    result = "channels_last(h)" if layout != "first" and pick([True, False]) else "h"

    usual = ", ".join(f"{name} = {4096 if name == 'N' else 56}" for name in sizes)
    body = "\n  ".join([*lines, f"return {result}"])
    options = [f"{name}={size}" for name, size in sizes.items()]
    options += pick([[], [], [f"{x}=random:{pick(['uncentred', 'positive', 'nonfinite'])}"]])
    options += ["--arch", pick(["sm_90"] * 4 + ARCHITECTURES)]
    options += ["--precision", "tf32"] * (precision == "tf32")
    options += pick([[], ["--pick", f"random:{seed}"]])
    spec = f"dim {usual}\nkernel block({', '.join(parameters)}) {{\n  {body}\n}}\n"
    return Program(spec, tuple(options))
