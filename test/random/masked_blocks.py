"""Random attention whose masks lie in memory, and keep or remove whole tiles."""

import chained_blocks
from chained_blocks import I, J
from recipe import Program


class Block(chained_blocks.Block):
    USUAL_ROWS, USUAL_PLACES = (1024,), (1024, 4096)

    def __init__(self, seed):
        super().__init__(seed)
        self.element = self.pick(*["bf16", "f16"] * 3, self.element)
        self.depth = self.columns = self.pick(16, 32, 40, 64)

    def size(self, name):
        if self.chance(0.15):
            return self.pick(384, 400, 449)
        self.sizes[name] = self.pick(0, 1, 7, 64, 130, 200, 257, 300, 300, 390)
        return name

    def tensor(self, *shape, element=None, mark=""):
        name = super().tensor(*shape, element=element, mark=mark)
        if not mark and self.chance(0.25):
            self.parameters[-1] = "const " + self.parameters[-1]
        return name

    def condition(self):
        # Made-up truth values have no runs, so these are stored ones that follow from positions.
        own, n = super().condition, self.pick(50, 64, 128, 140)
        batch = "arange(s.shape[0])[:, None, None, None]"
        head = f"arange({self.heads})[:, None, None]"
        forms = [
            lambda: f"store({own()})",
            lambda: f"store({own()})",
            lambda: f"store(({own()} & ({I} + {J} >= 0)).mT).mT",
            lambda: f"(store({own()}.{self.pick('byte', 'int', 'long', 'float')}()) > 0)",
            lambda: f"store({J} < {n} + 70 * {self.pick(batch, head)})",
            lambda: f"store({J} {self.pick('<', '>')} {I} + {n} * ({batch} - {head}))",
            lambda: f"(store({I} // {n}) {self.pick('==', '>=')} store({J} // {n}))",
            lambda: f"store(arange(16) % 3 != 1)[({I} // {n} + {J} // {n}) % 16]",
            lambda: f"store({J} < {n})[store(s.shape[-1] - 1 - {J})]",
            lambda: (
                f"pad(store({J} % {2 * n} < {n}), [70, 0], value={self.pick(0, 1)})[:s.shape[-1]]"
            ),
            lambda: f"({J} <= {I})",
        ]
        return self.pick(*forms)()

    def masked(self, fill):
        if fill == "0.0" or self.chance(0.6):
            return super().masked(fill)
        self.has_mask = True
        counts = self.condition()
        if self.keeps_scores:
            counts = f"({counts} | ({I} == 0) | ({J} == 0))"
        added = f"where({counts}, {self.pick('0.0', f'{J} * 0.01')}, {fill})"
        if not self.keeps_scores and self.chance(0.3):
            added = f"where(({I} == 5) & ({J} == s.shape[-1] - 1), nan, {added})"
        stored = f"store({added}.to({self.pick('s.dtype', 'f32')}))"
        return self.pick(*[f"s + {stored}"] * 3, f"s + 0.5 * {stored}", f"s - store(-{stored})")

    def adjusted(self):
        return "s * 0.5" if self.chance(0.5) else super().adjusted()

    def normalise(self):
        fill, weights = super().normalise()
        if "amax" in str(weights):
            self.sizes = {name: max(size, 1) for name, size in self.sizes.items()}
        return fill, [f"s = {self.masked(fill)}", *weights]

    def write(self):
        program = super().write()
        # Huge scores overflow `f16` where they are stored, and nowhere else.
        is_dropped = lambda option: self.element == "f16" and option.endswith(":huge")  # noqa: E731
        return Program(program.spec, tuple(o for o in program.options if not is_dropped(o)))
