"""Random blocks whose results need the same tensors: reductions, reshaped copies and gradients.

The compiler shares a pass only over large tensors, so open sizes have large usual values and run
small. Every value that `Block.values` names has the block's one shape.
"""

import math
import random

from recipe import Program

SMALL = [0, 1, 2, 7, 33, 37, 64, 65, 130, 257, 300]


class Block:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.element = self.pick("f32", "f32", "bf16", "bf16", "f16")
        self.options = []
        if self.element == "f32":
            self.options += ["--precision", self.pick("f32", "f32", "tf32", "tf32", "ieee")]
        # Most steps of one block in three are products, and most results of another are sums.
        self.theme = self.pick("products", "sums", "any")
        self.factors = self.pick((2, 32), (4, 32), (3, 8), (5, 20), (3, 64), (7, 3), (8, 33))
        if self.theme == "products":
            self.factors = self.pick((4, 32), (4, 64), (3, 64), (5, 40))
        self.width = math.prod(self.factors)
        self.shape = self.pick(
            *[["N", self.width]] * 3,
            ["N", self.pick(1, 4, 7), self.width],
            ["N", self.pick(1, 6, 16), self.width],
            [self.pick(2, 3), "N", self.width],
            ["N", "M", self.width],
            [self.width, "N"],
            ["N", "M"],
        )
        self.has_width = self.shape[-1] == self.width
        self.parameters, self.reals, self.lines, self.results = [], [], [], []
        self.values = [self.tensor(*self.shape) for _ in range(self.pick(1, 2, 3))]

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share):
        return self.random.random() < share

    def tensor(self, *shape, element=None, mark=None):
        name = f"t{len(self.parameters)}"
        mark = self.pick(*[""] * 7, "const ") if mark is None else mark
        sizes = ", ".join(map(str, shape))
        self.parameters.append(f"{mark}{name}: {element or self.element}[{sizes}]")
        if not element and mark != "mut ":
            self.reals.append(name)
        return name

    def value(self):
        return self.pick(*self.values, *self.values[-2:], self.values[-1])

    def axis(self):
        return self.random.randrange(len(self.shape))

    def name(self, text):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def moved(self, x):
        """Other elements of `x`, in its shape."""
        forms = [
            lambda: f"{x}.flip({self.axis()})",
            lambda: f"pad({x}, [0, 0, 1, 0])[..., :-1, :]",
            lambda: f"pad({x}, [0, 1])[..., 1:]",
        ]
        if self.has_width:
            forms += [
                lambda: f"{x}.unflatten(-1, {list(self.factors)}).mT.flatten(-2)",
                lambda: f"{x}[..., :1].expand_as({x})",
                lambda: f"{x}[..., {self.tensor(self.width, element='i32')}]",
            ]
        return self.pick(*forms)()

    def step(self):
        x, y, width = self.value(), self.value(), self.width
        vector = lambda: self.tensor(self.shape[-1])  # noqa: E731
        forms = [
            lambda: f"{x} + {y}",
            lambda: f"{x} * {vector()} + {y}",
            lambda: f"{self.pick('tanh', 'silu', 'gelu', 'sigmoid')}({x})",
            lambda: f"{x} * sigmoid({y}) + {self.tensor(*self.shape)}",
            lambda: f"where({self.values[0]} > 0, {x}, 0)",
            lambda: f"dropout({x}, 0.25) + {y}",
            lambda: f"store({x} * 0.5 + {y})",
            lambda: f"{x} + 0.5 * {self.moved(y)}",
            lambda: f"{x} + {self.tensor(*self.shape[:-2], *self.shape[:-3:-1])}.mT",
            lambda: f"{x} - 0.5 * mean({y}, {self.axis()}, true)",
            lambda: f"softmax({x}, -1) + {y}",
        ]
        if self.has_width:
            product = lambda: f"linear({x}, {self.tensor(width, width)})"  # noqa: E731
            forms += [
                product,
                lambda: f"{product()} + {y}",
                lambda: f"{product()} + {y}",
                lambda: f"{product()} * sigmoid({self.moved(y)})",
                lambda: f"linear(tanh({y}), {self.tensor(width, width)}, {vector()}) + {x}",
                lambda: f"layer_norm({x}, [{width}], {vector()}, {vector()})",
                lambda: f"rms_norm({x} + {y}, [{width}], {vector()})",
            ]
            if self.theme == "products":
                forms += [lambda: f"{product()} + {y}", lambda: f"{product()} * store({y} * 2)"] * 9
        self.values.append(self.name(self.pick(*forms)()))

    def relaid(self, x):
        """All elements of `x`, in another shape or order."""
        forms = [f"{x}.mT", f"{x}.flatten(0, 1)", f"{x}.flatten()", f"{x}.transpose(0, 1)"]
        forms += [f"{x}.transpose(0, -1)", f"{x}[:, None]"]
        if self.has_width:
            split = f"{x}.unflatten(-1, {list(self.factors)})"
            forms += [split, f"{split}.mT", f"{split}.transpose(0, -2)", f"{split}.flatten(0, -2)"]
            forms += [f"{x}.reshape(-1, {self.width})", f"{split}.transpose(-3, -2)"]
        return self.pick(*forms)

    def reduction(self, axes):
        x, y = self.value(), self.value()
        terms = self.pick(
            x, x, f"{x}.float()", f"({x} * {y})", f"({x}.float() * {y})", f"tanh({x})"
        )
        if self.chance(0.15):
            terms = f"({x} * {self.moved(y)})"
        if self.chance(0.2):
            terms, axes = self.relaid(terms), self.pick(0, 0, -1)
        # Eager PyTorch has no extreme of nothing.
        extremes = ["amax", "amin"] * (0 not in self.sizes.values())
        forms = [f"{name}({terms}, {axes})" for name in [*["sum"] * 6, "mean", "var", *extremes]]
        forms += [f"logsumexp({terms}, {axes})", f"sum({self.values[0]} > 0, {axes})"]
        forms += [f"sum({terms}.float() * 3 + 1, {axes})"]
        return forms[0] if self.theme == "sums" and self.chance(0.7) else self.pick(*forms)

    def result(self, axes):
        x, y = self.value(), self.value()
        forms = [
            lambda: x,
            lambda: self.relaid(x),
            lambda: self.relaid(x),
            lambda: self.relaid(self.pick(f"{x}.float()", f"({x} * {y})", f"{x}.bfloat16()")),
            lambda: f"pad({x}, {self.pick([1, 2], [0, 0, 1, 1], [2, 0, 0, 1])}, value=0.5)",
            *[lambda: self.reduction(axes)] * (25 if self.theme == "sums" else 4),
        ]
        if self.has_width:
            index = lambda: self.tensor(self.width, element="i32")  # noqa: E731
            forms += [
                lambda: f"linear({x}, {self.tensor(self.pick(24, 64), self.width)})",
                lambda: f"index_add({x}, -1, {index()}, {y})",
            ]
        return self.pick(*forms)()

    def integers(self, axes):
        """Results that share one tensor of integers or truth values."""
        given = self.tensor(*self.shape, element=self.pick("u8", "i8", "i32", "i64"))
        k = self.name(self.pick(f"{given} * 7 + 3", f"{given} > 9", f"{self.values[0]} > 0"))
        forms = [self.relaid(k), self.relaid(k), f"sum({k}, {axes})", f"sum({given}, {axes})"]
        forms += [f"pad({k}, [1, 0, 0, 2])", f"{k}.flip(0)", f"{k}.float() * {self.value()}"]
        return self.random.sample(forms, 3)

    def update(self):
        state, x = self.tensor(*self.shape, mark="mut "), self.value()
        if self.chance(0.3):
            self.values.append(self.name(f"{state} * 2"))
        self.lines.append(f"{state} = {self.pick(state, state, self.moved(state))} * 0.9 + {x}")
        self.values.append(state)

    def write(self):
        names = [size for size in self.shape if isinstance(size, str)]
        fixed = math.prod(size for size in self.shape if isinstance(size, int))
        self.sizes, room = {}, 60000 // fixed
        for name in names:
            self.sizes[name] = self.pick(*(size for size in SMALL if size <= room))
            room //= max(self.sizes[name], 1)
        # The error of a few sums of 16-bit roundings is a matter of luck.
        if self.element != "f32" and self.shape == ["N", "M"] and self.sizes["M"]:
            self.sizes["M"] = max(self.sizes["M"], 33)
        usual = {"M": self.pick(16, 200, 768)} if "M" in names else {}
        usual["N"] = (1 << self.pick(20, 22, 25, 27)) // fixed // usual.get("M", 1) + self.pick(
            0, 1
        )

        has_gradients = self.chance(0.3)
        for _ in range(self.pick(0, 1, 2) if self.theme == "sums" else self.pick(1, 2, 3, 4)):
            self.update() if not has_gradients and self.chance(0.2) else self.step()
        if has_gradients:
            wanted = self.random.sample(self.reals, min(len(self.reals), self.pick(2, 3, 5)))
            weights = self.tensor(*self.shape)
            total = self.name(f"sum({' + '.join(self.values[-2:])} * {weights})")
            # This lets a parameter that the last values do not need have a gradient too.
            self.lines.append(f"{total} += " + " + ".join(f"sum({name})" for name in wanted))
            self.results += [f"grad({total}, {name})" for name in wanted]
        leading = list(range(len(self.shape) - 1))
        whole = [*leading, -1] if self.element == "f32" else leading
        axes = self.pick(leading, leading, leading, 0, -1, whole, self.shape.index("N"))
        count = self.pick(2, 3, 4) + 2 * (self.theme == "sums") - 2 * has_gradients
        self.results += [self.result(axes) for _ in range(count)]
        if self.chance(0.5):
            self.results.append(self.pick(self.values[-1], self.relaid(self.values[-1])))
        if self.chance(0.2):
            self.results += self.integers(axes)
        self.random.shuffle(self.results)

        if self.chance(0.3):
            self.options.append(f"{self.values[0]}=random:uncentred")
        if self.chance(0.6):
            self.options += ["--pick", f"random:{self.random.randrange(100)}"]
        if self.chance(0.15):
            self.options += ["--arch", "sm_80"]
        dims = "".join(f"dim {name} = {usual[name]}\n" for name in names)
        body = "".join(f"  {line}\n" for line in [*self.lines, "return " + ", ".join(self.results)])
        spec = f"{dims}kernel block({', '.join(self.parameters)}) {{\n{body}}}\n"
        return Program(spec, (*self.options, *(f"{n}={size}" for n, size in self.sizes.items())))
