"""The steps of random chains that compute with integers, or read or write by index."""

from drafting import ONE, Axis, Choices, Draft, count, require
from steps import combine, some_axis, spatial_rank, step, with_axis


@step(2)
def pick(draft: Draft, choices: Choices) -> None:
    """Reads the value at indices that are a parameter, or that are computed from one."""
    index = some_axis(draft, choices)
    require(count(draft.shape))
    element = choices.pick("element", ["i64", "i32"])
    length = Axis(choices.pick("length", [1, 2, 5, 16, 33, 100]))
    shape = with_axis(draft, index, length)
    form = choices.pick("form", ["subscript", "index_select", "take_along_dim"])
    own = shape if form == "take_along_dim" else [length]
    i = draft.parameter("i", own, element=element)
    i = choices.pick("computed", [i, f"({i} * 3 + 1) % size({draft.x}, {index})"])
    if form == "subscript":
        draft.assign(f"{draft.x}[{':, ' * index}{i}]", shape)
    else:
        draft.call(form, *([index, i] if form == "index_select" else [i, index]), shape=shape)


@step(2)
def scatter(draft: Draft, choices: Choices) -> None:
    """Folds the value's slices or elements into places that indices name."""
    index = some_axis(draft, choices)
    places = choices.pick("places", [1, 3, 9, 40, 300])
    shape = with_axis(draft, index, Axis(places))
    form = choices.pick("form", ["index_add", "index_copy", "scatter", "scatter_reduce"])
    own = draft.shape[index : index + 1] if form.startswith("index") else draft.shape
    i = draft.parameter("i", own, element=choices.pick("element", ["i64", "i32"]))
    i = choices.pick("spread", [i, f"where({i} % 5 == 0, {i}, {places // 2})"])
    base = draft.parameter("base", shape)
    base = choices.pick("base", [base, f"zeros_like({base})", f"sin({base})"])
    extra = ""
    if form == "scatter_reduce":
        kind = choices.pick("reduce", ["sum", "mean", "amax", "amin"])
        extra = f', "{kind}", include_self={choices.pick("includes", ["true", "false"])}'
    terms = f"type_as({draft.x}, {base})"
    draft.assign(f"{form}({base}, {index}, {i}, {terms}{extra})", shape)


@step(1)
def scan(draft: Draft, choices: Choices) -> None:
    forms = ["cumsum({}, {})", "logcumsumexp({}, {})", "cumprod(1 + tanh({}) / 64, {})"]
    draft.assign(choices.pick("form", forms).format(draft.x, some_axis(draft, choices)))


@step(1)
def write_state(draft: Draft, choices: Choices) -> None:
    """Writes the value to a part of a mut parameter, and may read that again."""
    index = some_axis(draft, choices)
    length = draft.shape[index]
    form = choices.pick("form", ["picks", "position", "slice", "run", "sum"])
    shape = with_axis(draft, index, Axis(2 * length.size + 9))
    if form == "position":
        shape.insert(index + 1, length)
    name = draft.parameter("state", shape, "mut {}")
    if form == "slice":
        part = f"3:{3 + 2 * length.fixed}:2"
    else:
        part = draft.parameter("i", [length] if form in ("picks", "sum") else [], element="i64")
        part = f"{part} % 9 - 4 + arange({length.fixed})" if form == "run" else part
    target = f"{name}[{':, ' * index}{part}]"
    if form == "sum":
        terms = f"type_as({draft.x}, {name})"
        draft.statements.append(f"{name} = index_add({name}, {index}, {part}, {terms})")
    else:
        draft.statements.append(f"{target} {choices.pick('how', ['=', '+='])} {draft.x}")
    if choices.flag("read"):
        combine(draft, choices, target)


@step(1)
def embed(draft: Draft, choices: Choices) -> None:
    """Combines the value with rows of a table."""
    require(draft.shape)
    table = draft.parameter("table", [choices.pick("rows", [1, 7, 100]), draft.shape[-1]])
    i = draft.parameter("i", draft.shape[:-1], element="i64")
    if choices.flag("shifted"):
        # This is -1 only where a thread has made up a 0 for an element that does not exist.
        seen = draft.parameter("seen", draft.shape[:-1], element="f32")
        i = f"where({seen} != 0, {i}, -1)"
    combine(draft, choices, f"embedding({i}, {table})")


@step(1.5)
def integers(draft: Draft, choices: Choices) -> None:
    """Combines the value with one that is computed in an integer type."""
    require(draft.shape)
    element = choices.pick("element", ["i32", "u8", "i8", "i64", "bool"])
    shape = [a if choices.flag(f"varies {i}", 0.8) else ONE for i, a in enumerate(draft.shape)]
    q = draft.parameter("q", shape, element=element)
    forms = ["{0}", "({0} & 15) - 8", "({0} >> 4) ^ 3", "{0} * {0} * 37 % 11", "-{0} // 3", "~{0}"]
    forms += ["sum({0}, -1, true) % 5", "any({0} > 100, 0, true)", "char({0} << 3)"]
    if count(draft.shape):
        forms += ["argmax({0}, -1, true)", "argmin({0}, 0, true)", "amax({0}, -1, true)"]
    combine(draft, choices, f"(({choices.pick('form', forms).format(q)}) * 0.03)")


@step(1.5)
def integer_result(draft: Draft, choices: Choices) -> None:
    """Returns integers that jump with the input, which no rounding has touched."""
    require(len(draft.values) == 1 and count(draft.shape))
    axis = some_axis(draft, choices)
    forms = [f"argmax({{}}, {axis})", f"min({{}}, {axis}).indices", f"sum({{}} > 0, {axis})"]
    forms += ["{} < 0.3", "char(clamp({} * 40, -128, 127))", "long({} * 1000)", "argmin({})"]
    draft.results.append(choices.pick("form", forms).format(draft.x))


@step(0.7)
def resize(draft: Draft, choices: Choices) -> None:
    rank = spatial_rank(draft)
    require(count(draft.shape[2:]))
    sizes = choices.per_axis("size", rank, [1, 2, 5, 8, 13])
    mode = choices.pick("mode", ["nearest", ["linear", "bilinear", "trilinear"][rank - 1]])
    shape = [*draft.shape[:2], *map(Axis, sizes)]
    draft.call("interpolate", sizes, f'mode="{mode}"', shape=shape)
