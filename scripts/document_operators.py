"""Writes docs/operators.md from the prelude. With --check, fails if that file is out of date."""

import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MANUAL = ROOT / "docs" / "operators.md"
FILES = ["products", "attention", "pools", "resampling", "reductions", "scans", "losses", "norms"]
FILES += ["elementwise", "indices", "scatters", "shapes", "windows", "gradients"]
UNSUPPORTED = "Unsupported: "

INTRODUCTION = """\
# Operators

<!-- scripts/document_operators.py writes this page from lib/Frontend/prelude. -->

Each operator has the name, argument order, keywords, defaults and meaning that it has in `torch` or
`torch.nn.functional`, apart from the [unsupported arguments](#unsupported-arguments). Call one as
`relu(x)`, `x |> relu`, `x.relu()` or `F.relu(x)`. [The language](language.md) has the rules for
types, indices and open sizes.
"""

EVIDENCE = """\
## Agreement with PyTorch

`pytest test/operators/test_opinfo.py` runs PyTorch 2.11's own sample inputs for these operators in
float32, and two of each in every integer type and in `bool`. None is wrong. About one in seventy is
refused, for an element type that the language lacks or an argument listed above.
All run on the float64 interpreter, and with `--share 1` as emitted CUDA on the emulator too.
"""


@dataclass
class Entry:
    """A `##` comment, and the defs below it."""

    section: str
    lines: list[str]
    signatures: list[str] = field(default_factory=list)

    @property
    def names(self) -> str:
        return ", ".join(f"`{signature.split('(')[0]}`" for signature in self.signatures)


def signature(name: str, parameters: str) -> str:
    plain = re.sub(r": \w+( \| None)?", "", " ".join(parameters.split())).replace(" = ", "=")
    return textwrap.fill(f"{name}({plain})", 100, subsequent_indent=" " * (len(name) + 1))


def entries() -> Iterator[Entry]:
    for file in FILES:
        text = (ROOT / "lib" / "Frontend" / "prelude" / f"{file}.fuse").read_text()
        for section in re.split(r"(?m)^### ", text)[1:]:
            for comment, code in re.findall(r"(?m)((?:^## .*\n)+)((?:^(?!## ).*\n)*)", section):
                defs = re.findall(r"(?m)^def ([a-z]\w*)\(([^)]*)\)", code)
                lines = [line[3:] for line in comment.splitlines()]
                yield Entry(section.split("\n")[0], lines, [signature(*found) for found in defs])


def manual() -> str:
    parts, rows, section = [INTRODUCTION], [], ""
    for entry in entries():
        if entry.section != section:
            section = entry.section
            parts.append(f"## {section}\n")
        text, _, unsupported = " ".join(entry.lines).partition(UNSUPPORTED)
        parts.append("```python\n" + "\n".join(entry.signatures) + "\n```\n")
        parts.append(textwrap.fill(text, 100, break_on_hyphens=False) + "\n")
        if unsupported:
            arguments, _, reason = unsupported.partition(". ")
            rows.append(f"| {entry.names} | {arguments} | {reason} |\n")
    parts.append("## Unsupported arguments\n")
    parts.append("No operator takes `out`. These others are refused too.\n")
    parts.append("| operators | arguments | why |\n|---|---|---|\n" + "".join(rows))
    return "\n".join([*parts, EVIDENCE])


def main() -> None:
    if sys.argv[1:] != ["--check"]:
        MANUAL.write_text(manual())
    elif MANUAL.read_text() != manual():
        sys.exit("docs/operators.md is out of date; run scripts/document_operators.py")


if __name__ == "__main__":
    main()
