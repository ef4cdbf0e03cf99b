"""The manual's examples work. Words after a fence's language say what to do with a block.

fuse        Compiles, if it holds a kernel. With `error`, it is refused.
file=NAME   Is saved in the page's scratch folder, which also has examples/.
run         Runs there, as sh or python. With `gpu`, only where there is one. With `error`, fails.
output      Is part of what the last block printed. An ellipsis stands for any text.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")])


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    words: list[str]
    text: str


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for fence in re.finditer(r"(?ms)^```(.*?)\n(.*?)^```$", text):
        language, *words = fence[1].split() or [""]
        line = text.count("\n", 0, fence.start()) + 1
        yield Block(f"{page.relative_to(ROOT)}:{line}", language, words, fence[2])


def kernels(block):
    return re.findall(r"(?m)^kernel (\w+)", block.text) if block.language == "fuse" else []


def assert_shows(block, printed):
    pieces = [re.escape(" ".join(piece.split())) for piece in block.text.split("\u2026")]
    assert re.search(".*".join(pieces), " ".join(printed.split())), f"{block.place}:\n{printed}"


SPECS = [block for page in PAGES for block in blocks(page) if kernels(block)]
RUNS = [
    pytest.param(page, word == "gpu", marks=marks, id=f"{page.relative_to(ROOT)}-{word}")
    for page in PAGES
    for word, marks in [("run", ()), ("gpu", pytest.mark.gpu)]
    if any(word in block.words for block in blocks(page))
]


@pytest.mark.parametrize("block", SPECS, ids=lambda block: block.place)
def test_a_spec_compiles(fusec, block):
    for kernel in kernels(block):
        command = [fusec, "-", "--kernel", kernel]
        done = subprocess.run(command, input=block.text, capture_output=True, text=True)
        assert done.returncode == ("error" in block.words), done.stderr
        assert "internal error" not in done.stderr


class Session:
    """One page's blocks, in order."""

    MARK = "\f"

    def __init__(self, fusec, folder):
        self.folder = folder
        self.python = ""
        programs = [str(fusec.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
        self.environment = os.environ | {"PATH": os.pathsep.join(programs)}
        self.environment["PYTHONPATH"] = str(ROOT / "build" / "python")
        shutil.copytree(ROOT / "examples", folder / "examples")

    def run(self, block):
        command = ["bash", "-e", "-o", "pipefail", "-c", block.text]
        if block.language == "python":
            # The earlier blocks run again, for their variables.
            self.python += f"print({self.MARK!r})\n{block.text}"
            command = [sys.executable, "-c", self.python]
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment | {"PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (done.returncode != 0) == ("error" in block.words), f"{block.place}:\n{done.stdout}"
        return done.stdout.rpartition(self.MARK)[2]


@pytest.mark.parametrize(("page", "gpu"), RUNS)
def test_a_page_runs(fusec, tmp_path, page, gpu):
    session, printed = Session(fusec, tmp_path), None
    for block in blocks(page):
        for word in block.words:
            if word.startswith("file="):
                (tmp_path / word.removeprefix("file=")).write_text(block.text, encoding="utf-8")
        if "run" in block.words:
            printed = session.run(block) if gpu or "gpu" not in block.words else None
        elif "output" in block.words and printed is not None:
            assert_shows(block, printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```$|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
