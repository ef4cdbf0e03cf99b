"""The table of a run."""

import statistics
from collections.abc import Callable, Mapping
from typing import TypeAlias

from bench.cells import error, megabytes, number
from bench.models.trial import Measurement

Row: TypeAlias = Mapping[str, Measurement]
"""By the program: fusec, eager or compile."""

TIMES = "\N{MULTIPLICATION SIGN}"


def speedup(row: Row, time: Callable[[Measurement], float | None]) -> float | None:
    """Over the faster peer. None unless all three ran and passed."""
    times = {name: time(each) or 0 for name, each in row.items() if not each.failure}
    if len(times) < 3 or not all(times.values()):
        return None
    return min(times["eager"], times["compile"]) / times["fusec"]


def cells(name: str, row: Row) -> dict[str, str]:
    ours, eager, theirs = (row.get(each, Measurement()) for each in ("fusec", "eager", "compile"))
    return {
        "model": name,
        "fusec ms": number(ours.ms),
        "eager ms": number(eager.ms),
        "compile ms": number(theirs.ms),
        "speedup": number(speedup(row, lambda each: each.ms), TIMES),
        "by the wall clock": number(speedup(row, lambda each: each.wall_ms), TIMES),
        "fusec MB": megabytes(ours.peak_bytes),
        "compile MB": megabytes(theirs.peak_bytes),
        "fusec s": _seconds(ours),
        "compile s": _seconds(theirs),
        "error": error(ours.error),
        "eager's": error(eager.error),
    }


def _seconds(measured: Measurement) -> str:
    if measured.compile_seconds is None:
        return ""
    return f"{measured.compile_seconds:.0f} ({measured.processor_seconds:.0f})"


def markdown(rows: Mapping[str, Row]) -> str:
    table = [cells(name, row) for name, row in rows.items()]
    lines = [list(table[0]), ["---", *["--:"] * (len(table[0]) - 1)], *(t.values() for t in table)]
    text = ["| " + " | ".join(line) + " |" for line in lines]
    text += [
        "",
        "Times are on the GPU, with the host queued ahead. MB is the peak of a call.",
        "Compile times are in seconds, with the processor's time in brackets.",
        "Errors are relative, against float64: of the result, or of all gradients as one vector.",
        "",
    ]
    speedups = [each for row in rows.values() if (each := speedup(row, lambda m: m.ms))]
    if speedups:
        mean, count = statistics.geometric_mean(speedups), f"{len(speedups)} of {len(rows)}"
        text.append(f"- {count}: geometric mean {mean:.2f}, and the slowest {min(speedups):.2f}.")
    text += [
        f"- {name}, {program}: {' '.join(each.failure.split())[:400]}"
        for name, row in rows.items()
        for program, each in row.items()
        if each.failure
    ]
    return "\n".join(text) + "\n"
