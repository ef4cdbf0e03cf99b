"""A group of nodes as the text of a spec."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import sympy
import torch
from torch.fx import Node

from fusec._literals import literal
from fusec.errors import UnsupportedError
from fusec.pytorch.assignments import ASSIGN, first_version, is_assignment
from fusec.pytorch.batch import Batch
from fusec.pytorch.calls import Call
from fusec.pytorch.effects import gradient, is_constant, is_view, own_name
from fusec.pytorch.frames import NO_FRAMES, Frames
from fusec.pytorch.group import Group
from fusec.pytorch.naming import Names, Open, Sizes, hidden_sizes
from fusec.pytorch.operators import translate
from fusec.pytorch.values import (
    BY_VALUE,
    ROLE,
    VARIABLE,
    Bindings,
    is_channels_last,
    is_real,
    is_tensor,
    is_tuple,
    state_name,
    value_of,
)

_LINE = 100
_SHORT = 48
"""A longer expression becomes a pipeline, or gets a name."""
_MAY_BE_VIEWS = {"", "expand_as", "flatten", "reshape", "to", "unflatten"}


class _Binds(IntEnum):
    COMPARISON, OR, AND, SUM, PRODUCT, SIGN, POWER, ATOM = range(8)


# fmt: off
_INFIX = {
    "add": ("+", _Binds.SUM), "sub": ("-", _Binds.SUM),
    "mul": ("*", _Binds.PRODUCT), "div": ("/", _Binds.PRODUCT), "matmul": ("@", _Binds.PRODUCT),
    "pow": ("**", _Binds.POWER), "bitwise_and": ("&", _Binds.AND), "bitwise_or": ("|", _Binds.OR),
    "lt": ("<", _Binds.COMPARISON), "le": ("<=", _Binds.COMPARISON),
    "gt": (">", _Binds.COMPARISON), "ge": (">=", _Binds.COMPARISON),
    "eq": ("==", _Binds.COMPARISON), "ne": ("!=", _Binds.COMPARISON),
}
# fmt: on


@dataclass(frozen=True)
class _Expression:
    nested: str
    binds: _Binds = _Binds.ATOM
    stages: Sequence[str] = ()
    """The same as a pipeline: what goes in, and then each step."""
    wish: str = "y"
    """Its name, should it need one."""
    subscript: tuple[str, Sequence[str], int] | None = None
    """If it is one: its subject, its parts, and how many axes those leave."""

    def within(self, binds: int) -> str:
        return self.nested if self.binds >= binds else f"({self.nested})"

    @property
    def pipeline(self) -> Sequence[str]:
        return self.stages or [self.nested]


@dataclass(frozen=True)
class Promises:
    """What an exported spec says beyond its graph."""

    weights: set[Node] = field(default_factory=set)
    """They come from a file, dense and row-major, and are `const` unless they are updated."""
    size_names: Mapping[sympy.Expr, str] = field(default_factory=dict)
    bounds: Sequence[sympy.Expr] = ()
    """None of these may be negative."""
    has_row_major_results: bool = False


def write_spec(
    group: Group,
    bindings: Bindings,
    which: Open = Open.NONE,
    *,
    batch: Batch | None = None,
    frames: Frames = NO_FRAMES,
    promises: Promises | None = None,
    name: str | None = None,
    parameters: Mapping[Node, str] | None = None,
) -> str:
    """`parameters` gives their order and names. With it, open sizes get their usual values too.

    Without it the text depends only on the group's structure, so equal layers share their code.
    """
    wishes = parameters or {node: _role(node) for node in [*group.parameters, *group.blanks]}
    batch = batch if which > Open.NONE else None
    writer = _Writer(group, wishes, bindings, which, batch, frames, promises or Promises())
    operators = list(dict.fromkeys(own_name(node).strip("_") for node in group.calls))
    operators = [each for each in operators if each != "getitem"]
    kind = "backward" if any(node.target is gradient for node in group.calls) else "fused"
    head = f"kernel {name or '_'.join([kind, *operators[:4]])}("
    declarations = [*map(writer.declaration, wishes), *writer.hidden_sizes()]
    lines = _wrapped(head, [f"{each}," for each in declarations], " " * len(head))
    lines[-1] = lines[-1].removesuffix(",") + ") {"
    if parameters and writer.sizes.usual:
        usual = ", ".join(f"{name} = {size}" for name, size in writer.sizes.usual.items())
        lines[:0] = [f"dim {usual}", ""]
    return "\n".join([*lines, *writer.body(), "}", ""])


def _role(node: Node) -> str:
    return node.meta.get(ROLE) or state_name(node) or ("x" if is_tensor(node) else "number")


def _wrapped(head: str, words: Sequence[str], indent: str) -> list[str]:
    lines = [head + "".join(words[:1])]
    for word in words[1:]:
        if len(lines[-1]) + len(word) + 3 > _LINE:
            lines.append(indent + word)
        else:
            lines[-1] += f" {word}"
    return lines


class _Writer:
    def __init__(
        self,
        group: Group,
        wishes: Mapping[Node, str],
        bindings: Bindings,
        which: Open,
        batch: Batch | None,
        frames: Frames,
        promises: Promises,
    ) -> None:
        self.frames, self.promises = frames, promises
        self.group, self.batch = group, batch or Batch(set(), group.calls)
        self.names = Names()
        self.known = {node: _Expression(self.names.fresh(wish)) for node, wish in wishes.items()}
        tensors = [value_of(node) for node in wishes if is_tensor(node)]
        self.batch_name = self.names.fresh("N") if batch else ""
        self.hidden = hidden_sizes(group, bindings) if which == Open.ALL else []
        self.sizes = Sizes(tensors, self.hidden, bindings, which, self.names, promises.size_names)
        self.lines: list[str] = []

    def declaration(self, node: Node) -> str:
        name = self.known[node].nested
        if self.group.is_passed_by_value(node):
            return f"{name}: {'i64' if BY_VALUE in node.meta else 'f32'}"
        tensor = value_of(node)
        sizes = list(map(self.sizes.spell, tensor.shape))
        if node in self.batch.parameters:
            sizes[0] = self.batch_name
        if node in self.group.blanks:
            return f"{name}: {literal(tensor.dtype)}[{', '.join([*sizes, '0'])}]"
        frame = self.frames.parameters.get(node)
        shape = ", ".join(map(str, frame.shape(sizes) if frame else sizes))
        is_weight = node in self.promises.weights
        mut = "mut " if node in self.group.updated else "const " if is_weight else ""
        order = " channels_last" if is_channels_last(tensor) and not (frame or is_weight) else ""
        return f"{mut}{name}: {literal(tensor.dtype)}[{shape}]{order}"

    def hidden_sizes(self) -> list[str]:
        axes = ", ".join(map(self.sizes.spell, self.hidden))
        return [f"{self.names.fresh('sizes')}: f32[{axes}, 0]"] if axes else []

    def body(self) -> list[str]:
        group = self.group
        # The mean of nothing is NaN, which would show if a derivative did read it.
        for node in group.blanks:
            name, dtype = self.known[node].nested, literal(value_of(node).dtype)
            blank = f"mean({name}, -1)" if is_real(node) else f"sum({name}, -1).to({dtype})"
            self.lines.append(f"  {name} = {blank}  # Only its shape is used.")
        for node, frame in self.frames.parameters.items():
            self._statement(f"{self.known[node].nested} =", self._call(frame.view_of(node)))
        self._write_bounds()
        uses = Counter(node for call in group.calls.values() for node in call.nodes())
        uses.update(group.results)
        # Writing a value where it is used moves it past others, which an update could notice.
        assignments = list(filter(is_assignment, group.calls))
        statistics = {n for c in group.calls.values() if c.name != ASSIGN for n in c.updates}
        keeps_order = any(uses[node] > 1 for node in statistics)
        keeps_order |= not statistics.isdisjoint(map(first_version, assignments))
        for node, call in self.batch.calls.items():
            if is_assignment(node):
                self.known[node] = self._assign(node, call)
                continue
            if not uses[node] and is_view(node):
                continue
            value = self._call(call, node.meta.get(VARIABLE, "y"))
            is_passed = any(node < each < user for each in assignments for user in node.users)
            if assignments and self._shows_a_parameter(node):
                value = self._call(Call("clone", [value]), node.meta.get(VARIABLE, "y"))
            is_shared = uses[node] != 1 or (is_tuple(node) and len(node.users) > 1)
            self.known[node] = (
                self._named(value) if keeps_order or is_passed or is_shared else value
            )

        results = list(map(self._result, group.results))
        if len(results) == 1:
            self._statement("return", results[0])
        elif results:
            self._statement("return", _Expression(", ".join(map(self._operand, results))))
        return self.lines

    def _shows_a_parameter(self, node: Node) -> bool:
        """Whether it is a copy of an updated one to PyTorch, but may be a view in the language."""
        source, calls = node, self.group.calls
        while source in calls and (is_view(source) or calls[source].name in _MAY_BE_VIEWS):
            source = next(calls[source].nodes())
        is_copy = source is not node and not is_view(node)
        return is_copy and first_version(source) in self.group.updated

    def _assign(self, node: Node, call: Call) -> _Expression:
        tensor, index, value = call.arguments
        new, name = self._value(value), self._value(tensor)
        subscript = f"[{', '.join(map(self._index, index))}]" if index else ""
        if not call.updates:
            name = self._named(self._call(Call("clone", [name]), node.meta.get(VARIABLE, "y")))
        self._statement(f"{name.nested}{subscript} =", new)
        return name

    def _write_bounds(self) -> None:
        limits: dict[sympy.Expr, list[str]] = {}
        for bound in self.promises.bounds:
            number, size = bound.as_coeff_Add()
            if size.could_extract_minus_sign():
                limits.setdefault(-size, []).append(f"max={number}")
            else:
                limits.setdefault(size, []).append(f"min={-number}")
        for size, words in limits.items():
            # Two of one kind need a line each.
            is_one = len({word[:3] for word in words}) == len(words)
            for limit in [", ".join(words)] if is_one else words:
                self.lines.append(f"  sym_constrain_range({self.sizes.spell(size)}, {limit})")

    def _result(self, node: Node) -> _Expression:
        if frame := self.frames.results.get(node):
            return self._call(Call("permute", [node, frame.order]))
        if is_channels_last(value_of(node)) and not self.promises.has_row_major_results:
            return self._call(Call("channels_last", [node]))
        return self._value(node)

    def _statement(self, start: str, value: _Expression) -> None:
        first, *steps = value.pipeline
        words = [first]
        for step in steps:
            is_long = len(f"    |> {step}") > _LINE
            words += re.split("(?<=,) ", f"|> {step}") if is_long else [f"|> {step}"]
        self.lines += _wrapped(f"  {start} ", words, "    ")

    def _named(self, value: _Expression) -> _Expression:
        if value.nested.isidentifier():
            return value
        name = self.names.fresh(value.wish)
        self._statement(f"{name} =", value)
        return _Expression(name)

    def _short(self, value: _Expression) -> _Expression:
        return value if len(value.nested) <= _SHORT or not value.stages else self._named(value)

    def _operand(self, argument: object) -> str:
        return self._short(self._value(argument)).nested

    def _call(self, call: Call, wish: str = "y") -> _Expression:
        if call.name == "getitem":
            return self._subscript(*call.arguments, wish=wish)
        values = [self._value(argument) for argument in call.arguments]
        if not call.name:
            return values[0]
        is_infix = call.name in _INFIX and len(values) == 2 and not call.keywords
        lengths = [len(value.nested) for value in values]
        if is_infix and call.name in ("add", "mul") and lengths[1] > max(lengths[0], _SHORT):
            values.reverse()
        values[1:] = map(self._short, values[1:])
        words = [value.nested for value in values]
        words += [f"{name}={self._operand(value)}" for name, value in call.keywords.items()]
        nested, binds = f"{call.name}({', '.join(words)})", _Binds.ATOM
        if is_infix:
            sign, binds = _INFIX[call.name]
            associates = binds not in (_Binds.COMPARISON, _Binds.POWER)
            left = values[0].within(binds if associates else binds + 1)
            nested = f"{left} {sign} {values[1].within(binds + 1)}"

        # A chain of layers reads best as a pipeline, and a short formula as it stands.
        flows = bool(values) and (bool(values[0].stages) or words[0].isidentifier())
        is_layer = not is_infix and flows and (len(words) > 1 or len(values[0].stages) > 1)
        if not values or (len(nested) <= _SHORT and not is_layer and len(values[0].stages) < 3):
            return _Expression(nested, binds, [nested], wish)
        step = f"{call.name}({', '.join(words[1:])})" if words[1:] else call.name
        before = values[0].stages if len(values[0].stages) > 1 else [values[0].within(_Binds.SIGN)]
        return _Expression(nested, binds, [*before, step], wish)

    def _subscript(self, source: object, index: object, *, wish: str) -> _Expression:
        """ATen takes one axis at a time. Those that follow each other share their brackets."""
        value = self._short(self._value(source))
        if not isinstance(index, tuple):
            return _Expression(f"{value.within(_Binds.ATOM)}[{self._operand(index)}]", wish=wish)
        parts, axes = list(map(self._index, index)), sum(isinstance(i, slice) for i in index)
        subject = value.within(_Binds.ATOM)
        # Tensors among the parts would change the meaning of the integers among them.
        picks = any(map(is_tensor, index))
        if value.subscript and value.subscript[2] < len(parts) and not picks:
            subject, earlier, passed = value.subscript
            parts = [*earlier, *parts[passed:]]
        text = f"{subject}[{', '.join(parts)}]"
        return _Expression(text, wish=wish, subscript=None if picks else (subject, parts, axes))

    def _index(self, index: object) -> str:
        if isinstance(index, slice):
            bounds = [index.start, index.stop, *([] if index.step is None else [index.step])]
            return ":".join("" if bound is None else self._operand(bound) for bound in bounds)
        return self._operand(index)

    def _value(self, argument: object) -> _Expression:
        if isinstance(argument, _Expression):
            return argument
        if isinstance(argument, Node):
            if argument in self.known:
                return self.known[argument]
            return self._value(translate(argument) if is_constant(argument) else value_of(argument))
        if isinstance(argument, Batch):
            return _Expression(self.batch_name)
        if isinstance(argument, Call):
            return self._call(argument)
        if isinstance(argument, list | tuple):
            return _Expression(f"[{', '.join(map(self._operand, argument))}]")
        if isinstance(argument, str) and re.fullmatch(r"[\w ,.>-]*", argument, re.ASCII):
            return _Expression(f'"{argument}"')
        text = (
            self.sizes.spell(argument) if isinstance(argument, torch.SymInt) else literal(argument)
        )
        if text is None:
            raise UnsupportedError(f"the language has no value such as {argument!r}")
        binds = _Binds.SUM if " " in text else _Binds.SIGN if text[0] == "-" else _Binds.ATOM
        return _Expression(text, binds)
