"""Random blocks of products in a row: attention as people write it, and narrow MLPs.

The compiler chains only where that pays, so open sizes have large usual values and run small.
"""

import random

from recipe import Program

KINDS = ["uncentred", "positive", "huge", "tiny"]
I, J = "arange(s.shape[-2])[:, None]", "arange(s.shape[-1])"  # noqa: E741


class Block:
    USUAL_ROWS, USUAL_PLACES = (64, 1024, 1024), (200, 1024, 1024, 40000)

    def __init__(self, seed):
        self.random = random.Random(seed)
        precision = self.pick("bf16", "bf16", "bf16", "f16", "f16", "tf32", "f32")
        self.element = "f32" if precision == "tf32" else precision
        self.options = ["--precision", "tf32"] if precision == "tf32" else []
        self.parameters, self.reals, self.lines, self.results = [], [], [], []
        self.sizes = {"B": self.pick(1, 1, 2)}
        self.rows = self.size("L")
        self.places = self.rows if self.chance(0.3) else self.size("S")
        self.depth = self.pick(8, 16, 21, 24, 32, 40, 64, 72, 128)
        self.columns = self.depth if self.chance(0.6) else self.pick(8, 13, 24, 48, 64, 80, 136)
        self.heads = self.pick(1, 2, 2, 4)
        self.has_gradients = self.chance(0.25)
        # A term that a mask on positions removes need not be read, even if it is NaN. So a row is
        # left without scores only where no such term can take up its NaN.
        self.keeps_scores = self.has_gradients or self.chance(0.5)
        self.has_mask = False

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share):
        return self.random.random() < share

    def size(self, name):
        if self.chance(0.3):
            return self.pick(49, 64, 100, 128, 197, 200)
        self.sizes[name] = self.pick(1, 7, 64, 65, 130, 150, 200, 257, 300)
        return name

    def tensor(self, *shape, element=None, mark=""):
        name = f"t{len(self.parameters)}"
        sizes = ", ".join(map(str, shape))
        self.parameters.append(f"{mark}{name}: {element or self.element}[{sizes}]")
        if not element and not mark:
            self.reals.append(name)
        return name

    def operand(self, heads, length, width):
        """A value of the shape [B, heads, length, width], which may lie in another way."""
        plain = lambda: self.tensor("B", heads, length, width)  # noqa: E731
        forms = [
            lambda: self.tensor("B", length, heads, width) + ".transpose(1, 2)",
            lambda: self.tensor("B", heads, width, length) + ".mT",
            lambda: self.tensor("B", heads, length, width + 16) + f"[..., 8:{width + 8}]",
            lambda: self.tensor("B", heads, length, width + 3) + "[..., 3:]",
            lambda: self.tensor("B", heads, length, 2, width) + "[:, :, :, 1]",
            lambda: self.tensor("B", heads, length, width + 8) + "[..., 8:].flip(2)",
            lambda: f"pad({self.tensor('B', heads, length, width + 8)}, [8, -16])",
            lambda: f"pad({plain()}, {self.pick([0, 0, 3, -3], [0, 0, -2, 2], [-8, 8])})",
            lambda: self.tensor(1, heads, length, width, mark=self.pick("", "const ")),
            lambda: f"({plain()} * 0.5)",
            lambda: f"rms_norm({plain()}, [{width}])",
        ]
        return self.pick(*forms)() if self.chance(0.3) else plain()

    def shared_operand(self, width):
        heads = self.pick(self.heads, self.heads, 1, max(self.heads // 2, 1))
        value = self.operand(heads, self.places, width)
        return value if heads in (1, self.heads) else f"repeat_interleave({value}, 2, 1)"

    def condition(self):
        """Where a score counts."""
        n, lag = self.pick(1, 5, 16, 64, 70, 129), f"({I} - {J})"
        forms = [
            lambda: f"({J} <= {I})",
            lambda: f"({lag} >= {self.pick(-n, n)})",
            lambda: f"({J} - s.shape[-1] <= {I} - s.shape[-2])",
            lambda: f"({J} >= {I})",
            lambda: f"(abs({lag}) < {n})",
            lambda: f"({I} // {n} {self.pick('==', '>=', '!=')} {J} // {n})",
            lambda: f"({lag} % {n} == 0)",
            lambda: f"({J} * 2 < {I} + {n})",
            lambda: f"({lag}.float() * -0.5 < {n})",
            lambda: f"({J} {self.pick('<', '>=')} {n})",
            lambda: f"({J} <= {self.tensor('B', 1, 1, 1, element=self.pick('u8', 'i32', 'i64'))})",
            lambda: f"({lag} < {self.tensor(self.heads, 1, 1, element='u8')})",
            lambda: f"({J} <= {self.tensor(self.rows, 1, element='u8')})",
            lambda: self.tensor("B", 1, self.pick(1, self.rows), self.places, element="bool"),
            lambda: f"(tril(ones_like(s), {n}) > 0)",
            lambda: f"({J} <= {I}).flip({self.pick(0, 1)})",
            lambda: f"({self.condition()} {self.pick('&', '&', '|', '^')} {self.condition()})",
            lambda: f"({self.condition()} & {self.condition()})",
            lambda: f"(~{self.condition()})",
        ]
        return self.pick(*forms)()

    def masked(self, fill):
        self.has_mask = True
        if fill == "0.0" and self.chance(0.3):
            return f"{self.pick('tril', 'triu')}(s, {self.pick(0, 0, -3, 70)})"
        counts = self.condition()
        if fill == "-inf" and self.keeps_scores:
            counts = f"({counts} | ({I} == 0) | ({J} == 0))"
        added = f"s + where({counts}, 0.0, {fill}).to(s.dtype)"
        return self.pick(
            f"where({counts}, s, {fill})",
            f"s.masked_fill(~{counts}, {fill})",
            f"s * {counts}" if fill == "0.0" else added,
        )

    def adjusted(self):
        forms = [
            lambda: f"s + {self.tensor(self.heads, self.rows, self.places)}",
            lambda: f"s + {self.tensor(self.places, self.rows)}.mT",
            lambda: f"s + {self.tensor('B', 1, 1, self.places)}",
            lambda: f"s * sigmoid({self.tensor(self.rows, 1)})",
            lambda: f"s - (abs({I} - {J}) * 0.05).to(s.dtype)",
            lambda: f"s + {self.tensor(33, mark='const ')}[clamp({I} - {J}, -16, 16) + 16]",
            lambda: f"s + q @ {self.shared_operand(self.depth)}.mT / 8",
            lambda: "5 * tanh(s / 5)",
            lambda: f"s * {self.pick(0.5, -0.5, 2)}",
        ]
        return self.pick(*forms)()

    def normalise(self):
        """Returns the fill that removes a score, and the lines that make weights of the scores."""
        shifted = ["m = amax(s, -1, true)", "e = exp(s - m)"]
        total = "sum(e, -1, true)"
        if self.chance(0.65):
            return self.pick("-inf", "-inf", "-inf", "-1e4"), self.pick(
                ["s = softmax(s, -1)"],
                ["s = softmax(s, -1)"],
                ["s = softmax(s, -1)"],
                [f"s = softmax(s, {-2 if self.keeps_scores else -1})"],
                ["s = exp(log_softmax(s, -1))"],
                ["m = logsumexp(s, -1, true)", "s = softmax(s, -1)"],
                ["m = logsumexp(s, -1, true)", "s = exp(s - m)"],
                [*shifted, f"s = e / {total}"],
                [*shifted, f"s = e * reciprocal({total} + exp(-m))"],
                [*shifted, f"e = e * ({J} < 70)", f"s = e / ({total} + 1e-4)"],
                [*shifted, "s = e"],
                ["e = exp(s)", f"s = e / {total}"],
                ["s = sigmoid(s)"],
            )
        return "0.0", self.pick(
            [],
            ["s = square(relu(s))"],
            ["s = silu(s)"],
            ["e = square(s)", f"s = e / ({total} + 1e-3)"],
            ["m = sum(abs(s), -1, true)", "s = s / clamp(m, 1)"],
            ["m = amax(abs(s), -1, true)", "s = s / (m + 1)"],
        )

    def attention(self, query):
        self.lines += [f"q = {query}", f"k = {self.shared_operand(self.depth)}"]
        reuses = self.columns == self.depth and self.chance(0.1)
        self.lines.append(f"v = {'k' if reuses else self.shared_operand(self.columns)}")
        scale = self.pick(1, 1, 1, -1, 3) * self.depth**-0.5
        scores = self.pick(*["(q @ k.mT)"] * 3, "(k @ q.mT).mT", "(q @ k.mT).float()")
        steps = [self.adjusted() for _ in range(self.pick(0, 0, 1, 2))]
        fill, weights = self.normalise()
        steps += [self.masked(fill) for _ in range(self.pick(0, 1, 1, 1, 2))]
        if fill == "0.0" or self.chance(0.5):
            self.random.shuffle(steps)
        self.lines += [f"s = {step}" for step in [f"{scores} * {scale:.3f}", *steps]] + weights
        if any(line.startswith("m =") for line in weights) and self.chance(0.5):
            self.lines.append(f"m{len(self.results)} = m{self.pick('', '.squeeze(-1)', ' * 2')}")
            self.results.append(f"m{len(self.results)}")
        if self.chance(0.15):
            self.lines.append(f"s = {self.masked('0.0')}")
        if self.chance(0.15):
            self.lines.append("s = dropout(s, 0.25)")
        self.lines.append("p = s.to(v.dtype)")
        forms = ["p @ v"] * 6 + ["(v.mT @ p.mT).mT", "(s.float() @ v.float()).to(v.dtype)"]
        forms += ["p @ v + square(p) @ v", "p @ v * sum(p, -1, true)"]
        if self.keeps_scores:
            forms += ["p @ (p.mT @ (p @ v))"] + ["p @ (p @ v)"] * (self.rows == self.places)
        self.lines.append(f"y = {self.pick(*forms)}")

    def mlp(self, x):
        hidden, mark = self.pick(72, 100, 256, 392), self.pick("", "const ")

        def layer():
            bias = f", {self.tensor(hidden)}" if self.chance(0.5) else ""
            return f"linear(q, {self.tensor(hidden, self.depth, mark=mark)}{bias}) * 0.2"

        terms = f"{self.pick('gelu', 'silu', 'tanh', 'square')}({layer()})"
        terms += f" * ({layer()})" if self.chance(0.4) else ""
        terms = f"dropout({terms}, 0.1)" if self.chance(0.15) else terms
        self.lines += [f"q = {x}", f"y = linear({terms}, {self.tensor(self.columns, hidden)})"]

    def epilogue(self):
        forms = [
            lambda: "y.transpose(1, 2).flatten(2)",
            lambda: "y.mT",
            lambda: "y[..., 1:]",
            lambda: "y[:, :, ::2]",
            lambda: "y.float()",
            lambda: f"y + {self.tensor('B', self.heads, self.rows, self.columns)}",
            lambda: f"y * sigmoid({self.tensor(self.columns)})",
            lambda: f"layer_norm(y, [{self.columns}])",
            lambda: f"linear(y, {self.tensor(24, self.columns)})",
            lambda: f"sum(square(y), {self.pick(0, 1, 2, 3)})",
            lambda: "cat([y, y * 2], -1)",
            lambda: "pad(y, [1, 2, 3, 0])",
        ]
        return self.pick(*forms)()

    def differentiate(self):
        wanted = self.random.sample(self.reals, min(len(self.reals), self.pick(1, 2, 3)))
        form = self.pick("first", "first", "second", "backward")
        if form == "backward":
            self.options += ["--backward", ",".join(wanted), "--pass", "backward"]
            return ["y"]
        weights = self.tensor("B", self.heads, self.rows, self.columns)
        gradients = [f"grad(sum(y * {weights}), {name})" for name in wanted]
        if form == "second":
            return [f"grad(sum(square({gradients[0]})), {wanted[-1]})"]
        return gradients + ["y"] * self.chance(0.5)

    def write(self):
        query = self.operand(self.heads, self.rows, self.depth)
        repeats = self.columns == self.depth and self.keeps_scores and self.chance(0.3)
        for _ in range(2 if repeats else 1):
            (self.attention if self.chance(0.85) else self.mlp)(query)
            query = "y"
        if self.has_gradients and self.reals:
            self.results += self.differentiate()
        elif self.chance(0.1):
            state = self.tensor("B", self.heads, self.rows, self.columns, mark="mut ")
            self.lines.append(f"{state} = {state} + y")
            self.results.append("y")
        else:
            self.results.append(self.epilogue() if self.chance(0.5) else "y")
        if self.chance(0.35):
            kind = self.pick(*KINDS, *["nonfinite"] * (not self.has_mask))
            self.options += [f"{name}=random:{kind}" for name in self.reals if self.chance(0.6)]
        if self.chance(0.6):
            self.options += ["--pick", f"random:{self.random.randrange(100)}"]
        # With more tiles than multiprocessors, a block goes on from one to the next.
        if self.chance(0.15) and self.depth <= 32 and not self.has_gradients:
            self.sizes = {name: min(size, 70) for name, size in self.sizes.items()}
            self.sizes["B"] = 140 // self.heads
        if self.chance(0.3):
            self.options += ["--arch", self.pick("sm_80", "sm_86")]
        sizes = {name: size for name, size in self.sizes.items() if name in str(self.parameters)}
        usual = {"B": 256, "L": self.pick(*self.USUAL_ROWS), "S": self.pick(*self.USUAL_PLACES)}
        dims = "".join(f"dim {name} = {usual[name]}\n" for name in sizes)
        body = "".join(f"  {line}\n" for line in [*self.lines, "return " + ", ".join(self.results)])
        spec = f"{dims}kernel block({', '.join(self.parameters)}) {{\n{body}}}\n"
        return Program(spec, (*self.options, *(f"{n}={size}" for n, size in sizes.items())))
