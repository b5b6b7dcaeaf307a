"""The report's sections on how well the model classifies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from otgnet_jax.intervals import interval
from otgnet_jax.report import charts, markup
from otgnet_jax.report.charts import COLOURS, Line
from otgnet_jax.report.markup import figure, number

SCORES = {
    "class_incremental": ("Class-incremental", "the choice is among all classes seen so far"),
    "task_incremental": ("Task-incremental", "each node's task is given"),
}
MOST_CONFUSIONS = 15
MOST_CELLS = 500


def interval_text(cells: Sequence[float | None], counts: Sequence[int | None]) -> str:
    """The 95% interval of the cells' mean."""
    low, high = interval(cells, counts)
    return "–" if low is None else f"{number(low)} to {number(high)}"


def headline(result: dict[str, Any]) -> str:
    cards = []
    for score, (title, _) in SCORES.items():
        summary = result[score]
        within = interval_text(summary["matrix"][-1], _counts(summary)[-1])
        note = "" if within == "–" else f"95% interval: {within}"
        cards.append(markup.card(number(summary["ap"]), f"{title} AP", note))
        cards.append(markup.card(number(summary["af"]), f"{title} AF"))
    return markup.row(cards) + markup.paragraph(
        "In percent, on test nodes. AP is the mean accuracy over tasks at the end. AF is the mean "
        "fall from a task's best accuracy to its last; lower is better."
    )


def over_tasks(result: dict[str, Any]) -> str:
    maps, trends = [], []
    for score, (title, meaning) in SCORES.items():
        matrix = _square(result[score]["matrix"])
        maps.append(figure(title, _accuracy_map(matrix), meaning))
        trends.append(figure(f"{title} accuracy over tasks", _trend(matrix)))
    return markup.row(maps) + markup.row(trends) + markup.row([_cells(result)])


def per_class(names: list[str], confusion: Any, nodes: str) -> str:
    """`nodes` says in words which nodes the confusion matrix counts."""
    counts = np.asarray(confusion, np.int64)
    if not counts.any():
        return ""
    tested, right = counts.sum(axis=1), counts.diagonal()
    recall, precision = charts.percent(right, tested), charts.percent(right, counts.sum(axis=0))
    rows = (
        (
            names[at],
            tested[at],
            number(recall[at]),
            interval_text([recall[at]], [tested[at]]),
            number(precision[at]),
        )
        for at in np.argsort(recall, kind="stable")
    )
    classes = markup.table(("Class", "Scored", "Recall", "95% interval", "Precision"), rows)
    return markup.row(
        [
            _confusion_map(counts, names),
            figure("Per class", classes, f"on {nodes}, at the end; the weakest first"),
            figure("Commonest confusions", _confusions(counts, names)),
        ]
    )


def _counts(summary: dict[str, Any]) -> list[list[int | None]]:
    """Results saved by the first release have none."""
    return summary.get("counts") or [[None] * len(row) for row in summary["matrix"]]


def _cells(result: dict[str, Any]) -> str:
    counts = _counts(result["class_incremental"])
    cells = [(after, on) for after in reversed(range(len(counts))) for on in range(after + 1)]
    rows = []
    for after, on in cells[:MOST_CELLS]:
        count = counts[after][on]
        rows.append([after + 1, on + 1, number(count, 0)])
        for value in (result[score]["matrix"][after][on] for score in SCORES):
            rows[-1] += [number(value), interval_text([value], [count])]
    scores = (name for title, _ in SCORES.values() for name in (title, "95% interval"))
    table = markup.table(("After task", "Tested on task", "Test nodes", *scores), rows)
    return figure("Each cell", table, "the latest first; result.json holds them all")


def _square(rows: list[list[float | None]]) -> np.ndarray:
    matrix = np.full((len(rows), len(rows)), np.nan)
    for task, cells in enumerate(rows):
        matrix[task, : len(cells)] = cells
    return matrix


def _accuracy_map(matrix: np.ndarray) -> str:
    starts = charts.block_starts(len(matrix))
    whole = 100.0 * np.isfinite(matrix)
    means = charts.percent(*(charts.block_sums(v, starts) for v in (np.nan_to_num(matrix), whole)))
    names = charts.block_names(starts, len(matrix))
    return charts.heat_map(means, names, "after task", "tested on task")


def _trend(matrix: np.ndarray) -> str:
    series = {"mean": charts.percent(np.nansum(matrix, 1), 100 * np.isfinite(matrix).sum(1))}
    if len(matrix) <= len(COLOURS):
        series |= {f"task {task}": column for task, column in enumerate(matrix.T, 1)}
    else:
        series |= {"first task": matrix[:, 0], "newest task": matrix.diagonal()}
    colours = dict(zip(series, ("#000", *COLOURS), strict=False))
    tasks = np.arange(1, len(matrix) + 1)
    lines = [Line(tasks, values, colours[name]) for name, values in series.items()]
    return charts.line_chart(lines, "after task", (0, 100), width=500) + markup.legend(colours)


def _confusion_map(counts: np.ndarray, names: list[str]) -> str:
    starts, note = charts.block_starts(len(names)), "percent of each row's nodes"
    if len(starts) < len(names):
        names = charts.block_names(starts, len(names))
        note += "; classes are pooled in the order they were learned"
    pooled = charts.block_sums(counts, starts)
    shares = charts.percent(pooled, pooled.sum(axis=1, keepdims=True))
    return figure("Confusion", charts.heat_map(shares, names, "true", "predicted"), note)


def _confusions(counts: np.ndarray, names: list[str]) -> str:
    true, predicted = np.nonzero(counts)
    wrong = true != predicted
    if not wrong.any():
        return markup.paragraph("Every scored node is right.")
    true, predicted = true[wrong], predicted[wrong]
    nodes = counts[true, predicted]
    top = np.argsort(-nodes, kind="stable")[:MOST_CONFUSIONS]
    rows = ((names[true[at]], names[predicted[at]], nodes[at]) for at in top)
    return markup.table(("True", "Predicted", "Nodes"), rows)
