"""Random stacks of narrow layers, with norms between them and gathered or computed inputs.

The compiler joins them only where that pays, so the open rows are usually many and run few.
"""

import random

from recipe import ARCHITECTURES, Program


def draw_stack(seed):
    pick = random.Random(seed).choice
    precision = pick(["bf16", "bf16", "f16", "tf32", "f32"])
    element = "f32" if precision == "tf32" else precision
    parameters = []

    def tensor(*shape, element=element):
        parameters.append(f"t{len(parameters)}: {element}{list(shape)}".replace("'", ""))
        return f"t{len(parameters) - 1}"

    first = width = pick([3, 16, 21, 32, 64])
    kind = pick(["rows", "rows", "tokens", "pixels", "gathered", "computed"])
    rows, usual = pick([1, 65, 300, 700]), 1 << 20
    if kind == "pixels":
        rows, usual, h = pick([1, 3]), 4096, tensor("N", width, pick([49, 200]))
    elif kind == "tokens":
        rows, usual, h = pick([1, 3]), 4096, tensor("N", pick([49, 200]), width)
    elif kind == "gathered":
        h = f"{tensor(50, width)}[{tensor('N', element='i32')}]"
    elif kind == "computed":
        h = f"sin({tensor('N', 1)} * {tensor(width)})"
    else:
        h = tensor("N", width)

    lines, count = [f"x = {h}", "h = x"], pick([2, 3, 3, 4, 5])
    for layer in range(count):
        is_last = layer == count - 1
        results = pick([first, 5, 16, 40] if is_last else [16, 24, 32, 50, 64, 64, 128])
        bias = pick([lambda: "None", lambda results=results: tensor(results)])()
        if kind == "pixels":
            lines.append(f"h = conv1d(h, {tensor(results, width, 1)}, {bias})")
        elif pick([False, False, True]):
            lines.append(f"h = h @ {tensor(width, results)}")
        else:
            lines.append(f"h = linear(h, {tensor(results, width)}, {bias})")
        width = results
        if kind != "pixels" and pick([False] * 4 + [True]):
            lines.append(f"h = {pick(['layer_norm', 'rms_norm'])}(h, [{width}], {tensor(width)})")
        if not is_last:
            lines.append(f"h = {pick(['relu', 'relu', 'silu', 'gelu', 'tanh', 'softplus'])}(h)")
    axis = 1 if kind == "pixels" else -1
    ends = ["h", "h", f"softmax(h, {axis})", f"amax(h, {axis})", "h, sigmoid(h)"]
    result = pick(ends + ["h + x"] * 3 * (width == first))

    options = [f"N={rows}", "--arch", pick(["sm_90"] * 4 + ARCHITECTURES)]
    options += pick([[], [], [f"t0=random:{pick(['uncentred', 'positive', 'nonfinite'])}"]])
    options += ["--precision", "tf32"] * (precision == "tf32")
    options += pick([[], ["--pick", f"random:{seed}"]])
    body = "\n  ".join([*lines, f"return {result}"])
    spec = f"dim N = {usual}\nkernel stack({', '.join(parameters)}) {{\n  {body}\n}}\n"
    return Program(spec, tuple(options))
