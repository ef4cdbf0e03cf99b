"""Random blocks with a `cat` whose parts kernels can store in place.

Values are rows `[N, width]` or images `[N, width, height, breadth]`, and are joined along axis 1.
The usual batch is large, and the block runs on a small one.
"""

import shared_blocks
from recipe import Program

WIDTHS = [32, 32, 64, 64, 128, 40, 72, 33, 100]


class Block(shared_blocks.Block):
    def __init__(self, seed):
        super().__init__(seed)
        self.parameters, self.reals = [], []
        self.image = self.pick((), (), (8, 8), (6, 12), (5, 7))
        self.layout = self.pick("", " channels_last") if self.image else ""
        self.widths = {}
        self.values = [self.given(self.pick(32, 64, 48))]

    def given(self, width, mark=""):
        name = self.tensor("N", width, *self.image, mark=mark)
        self.parameters[-1] += self.layout
        self.widths[name] = width
        return name

    def made(self, text, width):
        name = self.name(text)
        self.widths[name] = width
        return name

    def vector(self, width):
        return self.tensor(width, *[1] * len(self.image))

    def product(self, x):
        width, side = self.pick(*WIDTHS), self.pick(1, 3)
        if not self.image:
            return self.made(f"linear({x}, {self.tensor(width, self.widths[x])})", width)
        weight = self.tensor(width, self.widths[x], side, side)
        return self.made(f"conv2d({x}, {weight}, padding={side // 2})", width)

    def part(self, x):
        kind = self.pick(*["product"] * 5, "stored", "softmax", "given", "computed", "thin", "same")
        if kind == "product":
            y = self.product(x)
            return self.made(f"store(tanh({y} + {self.vector(self.widths[y])}))", self.widths[y])
        if kind == "given":
            return self.given(self.pick(*WIDTHS))
        if kind == "thin":
            return self.made(f"store(mean({x}, 1, true))", 1)
        texts = {"stored": "store(sin({}))", "softmax": "store(softmax({}, 1))"}
        text = {**texts, "computed": "cos({})", "same": "{}"}[kind]
        return self.made(text.format(x), self.widths[x])

    def cat(self, parts):
        return self.made(f"cat([{', '.join(parts)}], 1)", sum(self.widths[p] for p in parts))

    def read(self, x):
        """Adds a result or an update that needs `x`."""
        kind = self.pick("itself", "itself", "product", "product", "map", "sum", "scan", "write")
        if kind == "product":
            x = self.product(self.pick(x, self.made(f"relu({x})", self.widths[x])))
        if kind == "write" and self.chance(0.5):
            self.lines.append(f"{self.given(self.widths[x], 'mut ')} {self.pick('=', '+=')} {x}")
        elif kind == "write":
            places = f"arange({self.widths[x]}).flip(0)"
            self.results.append(f"index_add({x}, 1, {places}, {self.given(self.widths[x])})")
        else:
            laid = f"channels_last({x})" if self.layout else x
            texts = {"map": f"{x}.flip(1) * 2", "sum": f"amax({x}, 1)", "scan": f"cumsum({x}, 1)"}
            self.results.append(texts.get(kind, self.pick(x, laid)))

    def write(self):
        parts, is_dense = [], self.chance(0.4)
        for _ in range(self.pick(2, 2, 3, 4, 5)):
            source = self.values[0]
            if is_dense and parts:
                source = self.cat(parts[self.pick(0, 0, len(parts) - 1) :])
            parts.append(self.part(source))
        if not is_dense:
            self.random.shuffle(parts)
        whole = self.cat(parts)
        if self.chance(0.2):
            self.read(self.cat([self.part(whole), whole]))
        for x in [whole, *self.random.sample([whole, *parts], self.pick(0, 0, 1, 2))]:
            self.read(x)
        if self.chance(0.6):
            self.options += ["--pick", f"random:{self.random.randrange(100)}"]
        if self.chance(0.15):
            self.options += ["--arch", "sm_80"]
        usual = self.pick(1024, 1025) if self.image else self.pick(65536, 40001)
        size = self.pick(0, 1, 3, 5) if self.image else self.pick(1, 37, 130, 257)
        lines = [*self.lines, "return " + ", ".join(self.results or [f"amax({self.values[0]}, 1)"])]
        body = "".join(f"  {line}\n" for line in lines)
        spec = f"dim N = {usual}\nkernel block({', '.join(self.parameters)}) {{\n{body}}}\n"
        return Program(spec, (*self.options, f"N={size}"))
