"""Random blocks that return the statistics of rows beside what they scale by them.

As in `shared_blocks`, open sizes have large usual values and run small.
"""

import math
import random

from recipe import Program

# The shape, and the axes of a row.
SHAPES = [
    *[(["N", width], [1]) for width in (3, 48, 130, 1024, 5000, 70000)],
    (["N", 4, 96], [2]),
    (["N", 4, 96], [1]),
    (["N", 5, 33], [1, 2]),
    (["N", 8, 3, 16], [1, 3]),
    ([24, "N"], [0]),
    ([3, "N", 64], [2]),
    (["N", "M"], [1]),
]
STATISTICS = [
    "amax(abs({0}), {1}, true) + 1",
    "rsqrt(mean({0} * {0}, {1}, true) + 0.1)",
    "sum({0}, {1}, true)",
    "logsumexp({0}, {1}, true)",
    "std({0}, {1}, correction=0, keepdim=true)",
    "sum(x > 0, {1}, true)",
]
USES = ["{0} * tanh({1})", "{0} + {1}", "{0} * {1} + y"]
RETURNED = ["{}", "{}", "{}.flatten()", "{}.bfloat16()", "{} * 2", "{}.flip(0)"]


def write(seed):
    pick = random.Random(seed).choice
    shape, axes = pick(SHAPES)
    fixed = math.prod(size for size in shape if isinstance(size, int))
    sizes = {"N": pick([n for n in (0, 1, 3, 37, 130, 300) if n * fixed < 220000])}
    lines = [f"dim N = {pick([300, 5000, 100000])}"]
    statistics = STATISTICS
    if "M" in shape:
        lines.append("dim M = 512")
        sizes["M"], statistics = pick([0, 7, 600]), STATISTICS[2::3]
    tensor = f"{pick(['f32', 'f32', 'bf16'])}[{', '.join(map(str, shape))}]"
    mark = pick(["", "", "", "mut "])
    lines += [f"kernel k(x: {tensor}, {mark}y: {tensor}) {{", "h = x.float() + y"]
    value, results = "h", pick([[], [], ["h"]])
    for step in range(pick([1, 1, 2, 3])):
        lines.append(f"s{step} = {pick(statistics).format(pick([value, 'h']), axes)}")
        lines.append(f"v{step} = {pick(USES).format(value, f's{step}')}")
        value = f"v{step}"
        results += [pick([*RETURNED, f"{{}}.squeeze({axes})"]).format(f"s{step}")] * pick([1, 1, 2])
    if mark:
        lines.append(f"y = {value} * 0.5")
    results.append(pick(["{}", "{}", "{}.bfloat16()", "{}.mT", "{}.flatten(1)"]).format(value))
    options = [f"{name}={size}" for name, size in sizes.items()]
    options += pick([[], ["--pick", f"random:{seed}"], ["--pick", f"random:{seed}"]])
    return Program("\n".join([*lines, f"return {', '.join(results)}", "}"]), tuple(options))
