"""The TextMate grammar, which has only flat rules that Python's `re` reads as editors do."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RULES = json.loads((ROOT / "editors/vscode/fuse.tmLanguage.json").read_text())["patterns"]


def scopes(line):
    """Each marked piece and its scope. The earliest match wins, and then the first rule."""
    position = 0
    while found := [(m, r) for r in RULES if (m := re.compile(r["match"]).search(line, position))]:
        match, rule = min(found, key=lambda pair: pair[0].start())
        for group, capture in rule.get("captures", {"0": rule}).items():
            if match[int(group)]:
                yield match[int(group)], capture["name"].removesuffix(".fuse")
        position = match.end()


@pytest.mark.parametrize(
    ("line", "piece", "scope"),
    [
        ("kernel k2(x: f32[N]) {", "k2", "entity.name.function"),
        ("kernel k(mut x: bf16[...]) {", "mut", "storage.modifier"),
        ("x: bf16[N, 3, H] channels_last", "bf16", "support.type"),
        ("x: bf16[N, 3, H] channels_last", "channels_last", "storage.modifier"),
        ("x |> channels_last", "channels_last", "support.function"),
        ("x |> F.relu(x)", "F", "support.other.namespace"),
        ("dim ... = 4", "dim", "storage.type"),
        ("mean(x, dim = 1)", "dim", None),
        ("x2 * 1.5e-3", "1.5e-3", "constant.numeric"),
        ("x2 * 1.5e-3", "2", None),
        ("return(x)", "return", "keyword.control"),
        ('pad(mode="#") # if', '"#"', "string.quoted.double"),
        ('pad(mode="#") # if', "# if", "comment.line.number-sign"),
    ],
)
def test_scopes(line, piece, scope):
    assert dict(scopes(line)).get(piece) == scope
