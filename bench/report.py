"""Turns results into Markdown tables and SVG charts: python -m bench.report RESULTS.json..."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from bench.charts import draw_charts
from bench.results import PEAK_FLOPS, UNSCORED, Results, Row, Score

TITLES = {
    "reference": "The reference chains",
    "suite": "KernelBench Level 2",
    "memory": "Memory-bound kernels",
}


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    return (f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")) + unit


def megabytes(count: int | None) -> str:
    return "" if count is None else f"{count / 1e6:.1f}"


def error(value: float | None) -> str:
    return "" if value is None else f"{value:.1e}"


def milliseconds(row: Row, program: str) -> str:
    measured = row.of(program)
    if measured.failure or (program == "fusec" and row.failure):
        return "failed"
    return number(measured.ms, "*" * measured.borrowed)


def table(rows: Sequence[Row], bandwidth: float | None) -> list[str]:
    def floor(row: Row) -> float | None:
        return row.floor_ms(bandwidth) if bandwidth and row.least_bytes else None

    def over_floor(row: Row) -> str:
        ours, least = row.of("fusec").ms, floor(row)
        return number(ours / least) if ours and least else ""

    columns: dict[str, Callable[[Row], str]] = {
        "chain": lambda row: row.label,
        "precision": lambda row: row.precision,
        "fusec": lambda row: milliseconds(row, "fusec"),
        "eager": lambda row: milliseconds(row, "eager"),
        "compile": lambda row: milliseconds(row, "compile"),
        "hand-written": lambda row: milliseconds(row, "reference"),
        "speedup": lambda row: number(row.speedup, "\N{MULTIPLICATION SIGN}"),
        "floor": lambda row: number(floor(row)),
        "over floor": over_floor,
        "error": lambda row: error(row.of("fusec").error),
        "eager's error": lambda row: error(row.of("eager").error),
        "workspace MB": lambda row: megabytes(row.workspace_bytes),
        "peak MB": lambda row: megabytes(row.of("fusec").peak_bytes),
        "compile's peak MB": lambda row: megabytes(row.of("compile").peak_bytes),
    }
    cells = {title: [cell(row) for row in rows] for title, cell in columns.items()}
    cells = {title: column for title, column in cells.items() if any(column)}
    rule = ["---" if title in ("chain", "precision") else "--:" for title in cells]
    lines: list[Iterable[str]] = [cells, rule, *zip(*cells.values(), strict=True)]
    return ["| " + " | ".join(line) + " |" for line in lines]


def scores(rows: Sequence[Row]) -> list[str]:
    lines = []
    for precision in PEAK_FLOPS:
        score = Score.of([r for r in rows if r.group == "suite" and r.precision == precision])
        if not score.slowest:
            continue
        line = f"{score.mean:.2f} times PyTorch by geometric mean over {score.measured} chains"
        line += f"; the slowest is {score.slowest.chain}, at {score.slowest.speedup:.2f}"
        if not score.complete:
            wanted = 100 - len(UNSCORED)
            line = (
                f"no score, which takes {wanted} chains, both peers and no failure. So far, {line}"
            )
        lines.append(f"- {precision}: {line}.")
    return lines


def failures(rows: Sequence[Row]) -> list[str]:
    lines = []
    for row in rows:
        reasons = {name: m.failure for name, m in row.programs.items()} | {"fusec": row.failure}
        lines += [
            f"- {row.label}, {row.precision}, {name}: {reason.splitlines()[0][:200]}"
            for name, reason in reasons.items()
            if reason
        ]
    return lines


def markdown(results: Results) -> str:
    lines = [f"Measured on {results.device} with {results.software}, by `{results.command}`."]
    if results.bandwidth:
        lines += [
            "Times are median milliseconds for a whole call, with L2 flushed. The speedup is over",
            "the faster of eager PyTorch and `torch.compile`. The floor is the larger of the bytes",
            f"that must move, at the measured {results.bandwidth / 1e12:.2f} TB/s, and the products"
            " before any rewrite,",
            "at an H100's rate. Errors are relative, against float64.",
        ]
    if any(m.borrowed for row in results.rows for m in row.programs.values()):
        lines.append("Times marked * are from an earlier run.")
    for group, title in TITLES.items():
        if rows := [row for row in results.rows if row.group == group]:
            lines += ["", f"### {title}", ""]
            if summary := scores(rows):
                lines += [*summary, ""]
            lines += table(rows, results.bandwidth)
    if failed := failures(results.rows):
        lines += ["", "### Failures", "", *failed]
    return "\n".join(lines) + "\n"


def write_report(results: Results, folder: Path) -> None:
    (folder / "results.md").write_text(markdown(results), encoding="utf-8")
    draw_charts(results, folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="later files' rows replace earlier")
    parser.add_argument("-o", "--out", type=Path, help="the folder (default: the first file's)")
    arguments = parser.parse_args()
    try:
        results, *later = map(Results.load, arguments.results)
        for other in later:
            results.update(other)
        folder = arguments.out or arguments.results[0].parent
        folder.mkdir(parents=True, exist_ok=True)
        write_report(results, folder)
    except (OSError, ValueError) as problem:
        parser.exit(1, f"error: {problem}\n")


if __name__ == "__main__":
    main()
