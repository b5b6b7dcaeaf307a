"""Plots with one panel for each graph and score, and one line for each method."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure

from experiments.tables.paper import OTGNET, printed
from experiments.tables.rows import SCORE_NAMES, MethodRow, Spread, spread
from otgnet_jax.runs.scoring import mean
from otgnet_jax.tables.files import staged

# One point for each position on the horizontal axis, by graph, score and method.
Lines = Mapping[tuple[str, str, str], Sequence[Spread | None]]
FORMATS = ("png", "pdf")
_MOST_TICKS = 12


def over_tasks(rows: Sequence[MethodRow], path: Path) -> None:
    """After each task, the mean accuracy on the tasks so far."""
    lines = {
        (row.data, score, row.method): [
            spread(map(mean, seeds))
            for seeds in zip(*(run[score]["matrix"] for run in row.results.values()), strict=True)
        ]
        for row, score in product(rows, SCORE_NAMES)
    }
    tasks = max(map(len, lines.values()))
    draw(lines, "after task", [str(task + 1) for task in range(tasks)], path)


@rc_context({"text.parse_math": False, "pdf.fonttype": 42})
def draw(lines: Lines, across: str, ticks: Sequence[str], path: Path) -> None:
    """`path` has no suffix."""
    data, scores, methods = (list(dict.fromkeys(part)) for part in zip(*lines, strict=True))
    height = max(3.4 * len(data), 0.24 * len(methods) + 0.5)
    figure = Figure((11, height), layout="constrained")
    panels, handles = figure.subplots(len(data), len(scores), squeeze=False), {}
    for (graph, score, method), points in lines.items():
        index, axes = methods.index(method), panels[data.index(graph), scores.index(score)]
        handles[printed(method)] = axes.errorbar(
            range(len(points)),
            [point.mean if point else math.nan for point in points],
            [(point and point.deviation) or 0 for point in points],
            color="black" if method == OTGNET else colormaps["tab10"](index % 10),
            linestyle="-" if method == OTGNET else ("-", "--", ":")[index // 10 % 3],
            marker="o",
            markersize=3,
            elinewidth=0.7,
        )
        shown = range(0, len(points), math.ceil(len(ticks) / _MOST_TICKS) or 1)
        if points:
            axes.set_xticks(shown, [ticks[at] for at in shown])
        axes.set(title=f"{graph}, {SCORE_NAMES[score]}", xlabel=across, ylabel="AP (%)")
        axes.grid(alpha=0.3)
    figure.legend(handles.values(), list(handles), loc="outside right upper", frameon=False)
    for suffix in FORMATS:
        with staged(path.with_name(f"{path.name}.{suffix}"), overwrite=True) as draft:
            figure.savefig(draft, format=suffix, dpi=110)
