"""A kernel's backward pass, as the text of another spec.

That is the same spec, with a further parameter for each result's gradient, and `grad` in place of
each `return`. It keeps its lines, so messages point where they did, and it has a backward pass too.
The spec has been checked before, so its tokens are all that must be read here.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<skipped> \#[^\n]* | \\[^\S\n]*\n | [^\S\n] )
    | ["\u201c-\u201e] [^"\u201c-\u201e]* ["\u201c-\u201e]
    | ['\u2018-\u201a] [^'\u2018-\u201a]* ['\u2018-\u201a]
    | \d[\w.]* | \w+ | \|> | [<>=!]= | \n | .
    """,
    re.VERBOSE,
)
_LINE_END = re.compile("\r\n?|[\u2028\u2029]")
_INVISIBLE = re.compile("[\ufeff\xad\u200b-\u200f\u2060]|\x1a\\Z")
_NEEDS_MORE = re.compile(r"""[^\w)\]"'\u2018-\u201e,]|\|>|[<>=!]=|and|or|not|is|if|else""")


class Incoming(NamedTuple):
    """A result's gradient. It is passed as a vector, so that one name covers any open sizes."""

    element_type: str
    order: tuple[int, ...] | None = None
    """That of its axes in the vector, unless it is their own."""


class _Token(NamedTuple):
    text: str
    start: int
    end: int
    depth: int
    """The brackets around it."""


def backward_spec(
    source: str | bytes, name: str, incoming: Sequence[Incoming | None], wanted: Sequence[str]
) -> str:
    """It returns the gradients of the `wanted` parameters of the kernel `name`."""
    text = _decoded(source)
    tokens = list(_tokens(text))
    signature, body = _parts(tokens, name)
    mark = next(mark for mark in map("_d{}_".format, count()) if mark not in text)
    given = {position: each for position, each in enumerate(incoming) if each}

    last = [token for token in signature[:-1] if token.text != "\n"][-1]
    more = (f"dy{mark}{i}: {each.element_type}[N{mark}{i}]" for i, each in given.items())
    inputs = [f"x{mark}{i}" for i in range(len(wanted))]
    edits = [
        (last.end, last.end, ("" if last.text == "," else ",") + " " + ", ".join(more)),
        # The body may give a parameter's name a new value.
        (body[0].end, body[0].end, "".join(map(" {} = {};".format, inputs, wanted))),
    ]

    outputs = [f"y{mark}{i}" + _permutation(each) for i, each in given.items()]
    vectors = [
        f"dy{mark}{i}[:{y}.numel()].view_as({y})" for i, y in zip(given, outputs, strict=True)
    ]
    lists = ", ".join(f"[{', '.join(each)}]" for each in (outputs, inputs, vectors))
    results = [
        f"dx{mark}0[{i}]" + (".channels_last()" if _is_channels_last(signature, each) else "")
        for i, each in enumerate(wanted)
    ]
    # A result may be a number.
    tensors = "".join(
        f"; y{mark}{i} += torch.zeros([], dtype={each.element_type})" for i, each in given.items()
    )
    if len(incoming) == 1:
        # A lone result may be in a list, and only a list times 0 is the empty one.
        tensors = "; {0} = {0}[0] if {0} * 0 == [] else {0}".format(f"y{mark}0") + tensors
    ending = f"{tensors}; dx{mark}0 = torch.grad({lists}); return {', '.join(results)}"
    targets = ", ".join(f"y{mark}{i}" for i in range(len(incoming)))
    for keyword, values in _returns(body):
        edits.append((keyword.start, keyword.end, f"{targets} ="))
        for label, sign in pairwise(values):
            if sign.text == "=" and sign.depth == keyword.depth:
                edits.append((label.start, sign.end, ""))
        end = values[-1]
        edits.append((end.start if end.text == "," else end.end, end.end, ending))

    for start, stop, replacement in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        text = text[:start] + replacement + text[stop:]
    # With a `dim`, a size stays open from the first call on.
    return f"{text}\ndim {', '.join(f'N{mark}{i}' for i in given)}\n"


def _decoded(source: str | bytes) -> str:
    if isinstance(source, bytes):
        is_wide = source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        source = source.decode("utf-16" if is_wide else "utf-8", errors="replace")
    return _INVISIBLE.sub("", _LINE_END.sub("\n", source))


def _tokens(text: str) -> Iterator[_Token]:
    depth = 0
    for found in _TOKEN.finditer(text):
        if not found["skipped"]:
            depth -= found[0] in ")]}"
            yield _Token(found[0], found.start(), found.end(), depth)
            depth += found[0] in "([{"


def _parts(tokens: Sequence[_Token], name: str) -> tuple[Sequence[_Token], Sequence[_Token]]:
    """The kernel's parameters and body, with their brackets."""
    outer = [i for i, token in enumerate(tokens) if token.depth == 0 and token.text != "\n"]
    words = [tokens[i].text for i in outer]
    head = ["kernel", name, "(", ")", "{", "}"]
    start = next(i for i in range(len(words)) if words[i : i + len(head)] == head)
    opening, closing, first, last = outer[start + 2 : start + len(head)]
    return tokens[opening : closing + 1], tokens[first : last + 1]


def _returns(body: Sequence[_Token]) -> Iterator[tuple[_Token, list[_Token]]]:
    """Each `return` that has values, with their tokens."""
    for start, keyword in enumerate(body):
        if keyword.text != "return":
            continue
        values: list[_Token] = []
        is_at_line_end = False
        for token in body[start + 1 :]:
            if token.text == "\n":
                is_whole = not (values and _NEEDS_MORE.fullmatch(values[-1].text))
                is_at_line_end = token.depth == keyword.depth and is_whole
                continue
            is_next = is_at_line_end and token.text != "|>"
            if is_next or token.text == ";" or token.depth < keyword.depth:
                break
            values.append(token)
            is_at_line_end = False
        if values:
            yield keyword, values


def _permutation(incoming: Incoming) -> str:
    return f".permute({[*incoming.order]})" if incoming.order else ""


def _is_channels_last(signature: Sequence[_Token], parameter: str) -> bool:
    words = " ".join(token.text for token in signature if token.depth == 1 and token.text != "\n")
    return bool(re.search(rf"\b{parameter} :[^,]* channels_last\b", words))
