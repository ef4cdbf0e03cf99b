"""The summary and tables of a run through the backend. Nothing here needs PyTorch."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from bench.cells import error, failures, megabytes, milliseconds, number, tabulate
from bench.results import Results, Row

SHARES_AT = (0.85, 0.8, 0.7, 0.6)
SLOWEST_SHOWN = 10


def score(title: str, rows: Sequence[Row]) -> str:
    """A row with no speedup counts against each share, and leaves the rows without a score."""
    speedups = [row.speedup for row in rows if row.speedup]
    failed = sum(row.failure is not None for row in rows)
    if not speedups:
        return f"- {title}: {len(rows) - failed} of {len(rows)} passed, and none has a speedup."
    shares = ", ".join(
        f"{sum(speedup >= least for speedup in speedups)} of {len(rows)}"
        f" ({sum(speedup >= least for speedup in speedups) / len(rows):.1%}) at {least} or more"
        for least in SHARES_AT
    )
    line = f"{statistics.geometric_mean(speedups):.2f} times the best peer by geometric mean"
    line += f"; {shares}; the slowest at {min(speedups):.2f}"
    lacks = {
        "failed": failed,
        "lack a peer": sum(not row.failure and not _has_peers(row) for row in rows),
        "went unchecked": sum(not row.failure and row.bound is None for row in rows),
    }
    if reasons := " and ".join(f"{count} {what}" for what, count in lacks.items() if count):
        line = f"no score, since {reasons}. The {len(speedups)} with a speedup give {line}"
    return f"- {title}: {line}."


def _has_peers(row: Row) -> bool:
    return row.speedup is not None and {"eager", "compile"} <= row.programs.keys()


def summary(rows: Sequence[Row]) -> list[str]:
    lines = [score("all", rows)]
    for titles in ([row.group for row in rows], [row.precision for row in rows]):
        if len(set(titles)) > 1:
            for title in sorted(set(titles)):
                part = [row for row, its in zip(rows, titles, strict=True) if its == title]
                lines.append(score(title, part))
    helped = sum(bool(row.left_to_pytorch) for row in rows)
    lines.append(f"- PyTorch did some of the arithmetic in {helped} of {len(rows)}.")
    return lines


def _arithmetic(row: Row) -> str:
    return "" if row.left_to_pytorch is None else ", ".join(row.left_to_pytorch) or "none"


def _least_peer_bytes(row: Row) -> int | None:
    peaks = (m.peak_bytes for name, m in row.programs.items() if name != "fusec")
    return min((peak for peak in peaks if peak is not None), default=None)


def table(rows: Sequence[Row]) -> list[str]:
    programs = dict.fromkeys(["fusec", "eager", "compile", *(n for r in rows for n in r.programs)])
    columns: dict[str, Callable[[Row], str]] = {
        "name": lambda row: row.chain,
        "precision": lambda row: row.precision,
        **{name: partial(milliseconds, program=name) for name in programs},
        "speedup": lambda row: number(row.speedup, "\N{MULTIPLICATION SIGN}"),
        "error": lambda row: error(row.of("fusec").error),
        "bound": lambda row: error(row.bound),
        "peak MB": lambda row: megabytes(row.of("fusec").peak_bytes),
        "peers' least MB": lambda row: megabytes(_least_peer_bytes(row)),
        "PyTorch's arithmetic": _arithmetic,
        "kernels": lambda row: ", ".join(f"`{k}` {number(ms)}" for k, ms in row.kernel_ms.items()),
    }
    return tabulate(rows, columns, ["name", "precision", "PyTorch's arithmetic", "kernels"])


def slowest(rows: Sequence[Row]) -> list[str]:
    timed = sorted((row for row in rows if row.speedup), key=lambda row: row.speedup or 0)
    return table(timed[:SLOWEST_SHOWN]) if timed else []


def markdown(results: Results) -> str:
    rows = results.rows
    lines = [
        f"Measured on {results.device} with {results.software}, by `{results.command}`.",
        "Times are median milliseconds on the GPU, with the host queued ahead and L2 flushed.",
        "Errors are relative, against float64.",
    ]
    if any(m.borrowed for row in rows for m in row.programs.values()):
        lines.append("Times marked * are from an earlier run.")
    lines += ["", *summary(rows)]
    sections = {"Failures": failures(rows), "The slowest": slowest(rows), "All": table(rows)}
    for title, section in sections.items():
        if section:
            lines += ["", f"### {title}", "", *section]
    return "\n".join(lines) + "\n"
