"""The charts of a results file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.results import UNSCORED, Results, Row, Score

OURS, THEIRS, HAND_WRITTEN, LOSS = "#1f6feb", "#8b949e", "#d4a72c", "#cf222e"
STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    # Text stays text, and the same results give the same bytes.
    "svg.fonttype": "none",
    "svg.hashsalt": "fusec",
}


def draw_times(axes: Axes, rows: Sequence[Row]) -> None:
    """Each chain's bars are scaled to its slowest, since the chains differ a hundredfold."""
    series = {
        ("hand-written", HAND_WRITTEN): [row.of("reference").ms for row in rows],
        ("PyTorch, best of eager and compiled", THEIRS): [row.pytorch_ms for row in rows],
        ("fusec", OURS): [None if row.failure else row.of("fusec").ms for row in rows],
    }
    series = {key: times for key, times in series.items() if any(times)}
    longest = [max(filter(None, times), default=1) for times in zip(*series.values(), strict=True)]
    height = 0.8 / max(1, len(series))
    for index, ((name, colour), times) in enumerate(series.items()):
        places = [place - 0.4 + (index + 0.5) * height for place in range(len(rows))]
        widths = [(ms or 0) / most for ms, most in zip(times, longest, strict=True)]
        bars = axes.barh(places, widths, height, color=colour, label=name)
        axes.bar_label(bars, [f"{ms:.3g} ms" if ms else "none" for ms in times], padding=3, size=8)
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.set(xlim=(0, 1.25), xticks=[], ylim=(len(rows) - 0.5, -0.5), title=rows[0].precision)
    axes.spines["bottom"].set_visible(False)


def draw_speedups(axes: Axes, rows: Sequence[Row]) -> None:
    speedups = sorted(row.speedup for row in rows if row.speedup and row.chain not in UNSCORED)
    colours = [OURS if speedup >= 1 else LOSS for speedup in speedups]
    axes.bar(range(len(speedups)), [s - 1 for s in speedups], bottom=1, color=colours)
    axes.axhline(1, color=THEIRS, linewidth=1)
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    score = Score.of(rows)
    title = f"{rows[0].precision}: {score.mean or 0:.2f}\N{MULTIPLICATION SIGN} by geometric mean"
    if not score.complete:
        title += f"\nof only {score.measured} chains; {len(score.failed)} failed"
    axes.set(title=title, xticks=[], xlabel="chains, by speedup over PyTorch")


def draw_charts(results: Results, folder: Path) -> None:
    """Writes <group>.svg for each group that has a speedup, with a panel per precision."""
    with matplotlib.rc_context(STYLE):
        for group in {row.group for row in results.rows if row.speedup}:
            panels: dict[str, list[Row]] = {}
            for row in results.rows:
                if row.group == group and not row.batch:
                    panels.setdefault(row.precision, []).append(row)
            if not panels:
                continue
            suite = group == "suite"
            height = 3.2 if suite else 1.1 + 0.5 * max(map(len, panels.values()))
            figure = Figure(figsize=(2 + 3.4 * len(panels), height), layout="constrained")
            figure.suptitle(results.device)
            (grid,) = figure.subplots(1, len(panels), squeeze=False, sharey=suite)
            for axes, rows in zip(grid, panels.values(), strict=True):
                (draw_speedups if suite else draw_times)(axes, rows)
            if not suite:
                figure.legend(
                    *grid[0].get_legend_handles_labels(),
                    loc="outside lower center",
                    ncols=3,
                    frameon=False,
                )
            figure.savefig(folder / f"{group}.svg", metadata={"Date": None})
