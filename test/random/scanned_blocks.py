"""Random programs with short scans, whose results only other steps need."""

import random

from recipe import ARCHITECTURES, Program

SCANS = [
    "cumsum({}, {})",
    "logcumsumexp({}, {})",
    "cumprod(1 + tanh({}) / 64, {})",
    "cumsum({} > 0, {}).float()",
]
TERMS = ["x", "softplus(x) / 8", "softmax(x, {dim})", "x * y", "x.flip({dim})", "table[i]"]
USERS = [
    "tanh(s) * y",
    "s - mean(s, {dim}, keepdim=true)",
    "sum(s * y, {dim})",
    "sum(s * y, 0)",
    "sum(sin(s)[..., None] * z, {dim})",
    "s[..., None] * z",
    "(s * y).transpose(0, 2).contiguous()",
    "pad(s, [0, 3]) * 2",
    "s + s.flip({dim})",
    "s / (2 + abs(s.narrow({dim}, 1, 1)))",
    "cumsum(tanh(s), {dim}) * y",
    "cumsum(tanh(s), 3 - {dim}) * y",
    "amax(s, {dim}, keepdim=true) - s",
    "flatten(s, 1) * 2",
    "avg_pool1d(s, 2)",
]


def draw_scan(seed):
    pick = random.Random(seed).choice
    dim = pick([1, 2, 2])
    length = pick([2, 7, 16] if dim == 1 else [3, 16, 24, 33, 64, 100, 128, 500, 512])
    sides = ", ".join(map(str, [length, pick([2, 5, 40])][:: 1 if dim == 1 else -1]))
    element = pick(["f32", "f32", "bf16"])
    terms, user = (pick(forms).format(dim=dim) for forms in (TERMS, USERS))
    result = pick(["r", "r", "grad(sum(sin(float(r))) + sum(float(x)), x)"])
    spec = f"""dim N = {pick([64, 100_000])}
    kernel k(x: {element}[N, {sides}], y: {element}[N, {sides}], z: {element}[N, {sides}, 3],
             table: f32[9], i: i32[N, {sides}]) {{
      s = {pick(SCANS).format(terms, dim)}
      r = {user}
      return {result}
    }}"""
    schedule = pick([[], ["--pick", f"random:{seed}"]])
    return Program(spec, (f"N={pick([1, 3, 11])}", "--arch", pick(ARCHITECTURES), *schedule))
