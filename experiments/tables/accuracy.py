"""The tables of scores and of times."""

import statistics
from collections.abc import Sequence
from typing import Any

from experiments.tables import paper
from experiments.tables.formats import ResultTable
from experiments.tables.rows import SCORE_NAMES, MethodRow, spread
from experiments.tables.runs import working_seconds

# Each column's score and summary, and which way is better.
COLUMNS = {
    f"{name.capitalize()} {summary.upper()}": (score, summary, best)
    for score, name in SCORE_NAMES.items()
    for summary, best in (("ap", max), ("af", min))
}


def score_table(
    name: str, title: str, rows: Sequence[MethodRow], head: str, preset: str | None = None
) -> ResultTable:
    published = paper.published(preset)
    beside = any(row.method in published for row in rows)
    caption = (
        f"Test accuracy in percent, with {head}: mean ± standard deviation over seeds, the best "
        "in bold. Seconds are per run, without compilation."
    )
    if any(row.method == paper.UPPER_BOUND for row in rows):
        caption += f" {paper.UPPER_BOUND} sees all tasks at once, and does not compete."
    if preset and beside:
        caption += (
            f" Published: the task-incremental figures of Feng et al. (ICLR 2023) for "
            f"{preset.capitalize()}. They are comparable only on the authors' processed data."
        )

    def cells(row: MethodRow) -> dict[str, Any]:
        theirs = published.get(row.method, {})
        seconds = spread(map(working_seconds, row.results.values()))
        return {
            "Data": row.data,
            "Method": row.method,
            **{column: row.score(score, part) for column, (score, part, _) in COLUMNS.items()},
            **{f"Published {part.upper()}": theirs.get(part) for part in ("ap", "af") if beside},
            "Seconds": seconds and seconds.mean,
            "Seeds": row.seeds(),
        }

    body = [cells(row) for row in rows]
    return ResultTable(name, title, caption, body, _best(body), {"Seconds": 1})


def time_table(rows: Sequence[MethodRow]) -> ResultTable:
    def cells(row: MethodRow) -> dict[str, Any]:
        runs = [result["seconds"] for result in row.results.values()]

        def per_task(name: str) -> float:
            return statistics.fmean(task[name] for run in runs for task in run["tasks"])

        return {
            "Data": row.data,
            "Method": row.method,
            "Training epoch": per_task("train_epoch"),
            "Validation": per_task("validate_epoch"),
            "Selection": per_task("select"),
            "Epochs per task": per_task("epochs"),
            "Run": statistics.fmean(run["total"] - run["compile"] for run in runs),
            "Compilation": float(max(run["compile"] for run in runs)),
        }

    devices = sorted({result["device"] for row in rows for result in row.results.values()})
    caption = (
        f"Seconds on {', '.join(devices)}, without compilation: means over tasks and seeds. "
        "Compilation is the longest of any seed; it is shorter where code was already compiled."
    )
    digits = dict.fromkeys(("Training epoch", "Validation", "Selection"), 3)
    digits |= dict.fromkeys(("Epochs per task", "Run", "Compilation"), 1)
    body = [cells(row) for row in rows if row.results]
    return ResultTable("times", "Time per epoch", caption, body, digits=digits)


def _best(body: Sequence[dict[str, Any]]) -> set[tuple[int, str]]:
    """Per graph and column. Means that print alike are equal."""
    bold = set()
    for data in {row["Data"] for row in body}:
        for column, (_, _, choose) in COLUMNS.items():
            means = {
                index: round(row[column].mean, 2)
                for index, row in enumerate(body)
                if row["Data"] == data and row[column] and row["Method"] != paper.UPPER_BOUND
            }
            best = choose(means.values(), default=None)
            bold |= {(index, column) for index, mean in means.items() if mean == best}
    return bold
