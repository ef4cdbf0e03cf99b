"""Runs clang-tidy on every source file of build/compile_commands.json.

Most of its time on one file goes to the headers, so files with the same flags are read as one text.
If that fails, for a finding or because two files do not go together, each half is tried, down to
the file itself. So only what a file gives alone is reported.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
TIDY = ["clang-tidy", "-quiet", f"--config-file={ROOT / '.clang-tidy'}"]
USING = re.compile(r"(?m)^using namespace (?!mlir;)(.*);")
ALIAS = re.compile(r"(?m)^using (\w+) = (.*)")
UNNAMED_NAMESPACE = re.compile(r"(?ms)^namespace \{$(.*?)^\} // namespace$")
DEFINITION = re.compile(
    r"(?m)^(?:(?:class|struct|union|enum(?: class)?) (\w+)"
    r"|\w[^(={;\n]*?\b(\w+)(?:\[\w*\])?(?:\(| =|\{))"
)


def private_names(file: Path) -> dict[str, object]:
    """What the file defines for itself alone, each with its meaning."""
    text = file.read_text(encoding="utf-8")
    code = "\n".join([*UNNAMED_NAMESPACE.findall(text), *re.findall(r"(?m)^static .*", text)])
    names = {"".join(each) for each in DEFINITION.findall(code)} - {"TEST", "TEST_F", "TEST_P"}
    return {**dict.fromkeys(names, file), **dict(ALIAS.findall(text))}


def batches(files: list[Path]) -> list[list[Path]]:
    """Parts the files that give one name two meanings, which spares most second tries."""
    found: list[tuple[list[Path], dict[str, object]]] = []
    for file in files:
        names = private_names(file)
        for batch, taken in found:
            if all(taken.get(name, meaning) == meaning for name, meaning in names.items()):
                batch.append(file)
                taken.update(names)
                break
        else:
            found.append(([file], names))
    return [batch for batch, _ in found]


def jobs() -> Iterator[tuple[list[Path], tuple[str, ...]]]:
    alike = defaultdict(list)
    for entry in json.loads((BUILD / "compile_commands.json").read_text(encoding="utf-8")):
        file, words = Path(entry["file"]).resolve(), shlex.split(entry["command"])
        if file.is_relative_to(ROOT) and not file.is_relative_to(BUILD) and file.suffix == ".cpp":
            flags = *words[1 : words.index("-o")], f"-iquote{file.parent}"
            # Together, two files' namespaces could make a name ambiguous.
            opened = frozenset(USING.findall(file.read_text(encoding="utf-8")))
            alike[flags, opened].append(file)
    for (flags, _), files in alike.items():
        yield from ((batch, flags) for batch in batches(files))


def findings(files: list[Path], flags: tuple[str, ...]) -> str:
    if len(files) == 1:
        command = [*TIDY, "-p", str(BUILD), str(files[0])]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return f"{files[0]}:\n{done.stdout}{done.stderr}" if done.returncode else ""
    # Some checks look only at the main file, so the texts are joined and not included.
    with tempfile.NamedTemporaryFile(suffix=".cpp", buffering=0) as joined:
        joined.write(b"".join(file.read_bytes() for file in files))
        command = [*TIDY, joined.name, "--", *flags]
        if subprocess.run(command, capture_output=True, check=False).returncode == 0:
            return ""
    half = len(files) // 2
    return findings(files[:half], flags) + findings(files[half:], flags)


def main() -> int:
    longest_first = sorted(jobs(), key=lambda job: -len(job[0]))
    if not longest_first:
        sys.exit("build/compile_commands.json lists no source of this checkout")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        report = "".join(pool.map(lambda job: findings(*job), longest_first))
    print(report, end="")
    return int(bool(report))


if __name__ == "__main__":
    sys.exit(main())
