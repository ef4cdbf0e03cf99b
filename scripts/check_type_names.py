"""Fails if two of the given C++ files define a type of one qualified name.

The linker would silently pick one definition of their inline members. This relies on the layout
that the other linters enforce: namespaces are not indented, and each ends with a comment.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

LINE = re.compile(
    r"^(?:namespace ?(?P<namespace>[\w:]*) \{$"
    r"|(?P<end>\} // namespace)"
    r"|(?:class|struct|union|enum(?: class)?) (?P<type>[\w:]+)\s[^;{]*\{)",
    re.MULTILINE,
)


def shared_types(text: str) -> Iterator[str]:
    namespaces: list[str] = []
    for line in LINE.finditer(text):
        if line["namespace"] is not None:
            namespaces.append(line["namespace"])
        elif line["end"]:
            namespaces.pop()
        elif all(namespaces):
            yield "::".join([*namespaces, line["type"]])


def main() -> int:
    places = defaultdict(list)
    for path in sys.argv[1:]:
        for name in set(shared_types(Path(path).read_text(encoding="utf-8"))):
            places[name].append(path)
    clashes = {name: paths for name, paths in places.items() if len(paths) > 1}
    for name, paths in clashes.items():
        print(f"{name} is defined in {' and in '.join(paths)}")
    return int(bool(clashes))


if __name__ == "__main__":
    sys.exit(main())
