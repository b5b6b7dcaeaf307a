"""The report's sections on how the run went: curves, stored triads and time."""

from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from otgnet_jax.report import charts, markup
from otgnet_jax.report.charts import COLOURS, Line
from otgnet_jax.report.markup import figure, number

MOST_TRIADS = 300
# Any other series is drawn too, under its own name.
_TITLES = {
    "loss": "Training loss",
    "val_loss": "Validation loss",
    "val_accuracy": "Validation accuracy",
    "auxiliary": "Auxiliary loss",
    "club": "Bottleneck: class information (CLUB)",
    "mine": "Bottleneck: content kept (MINE)",
}


def curves(points: list[dict[str, Any]]) -> str:
    found = dict.fromkeys(name for point in points for name in point)
    names = [name for name in _TITLES | found if name in found and name not in ("task", "epoch")]
    if not names:
        return ""
    lengths = [len(list(run)) for _, run in groupby(point.get("task") for point in points)]
    tasks = np.split(np.arange(len(points)), np.cumsum(lengths)[:-1])

    def chart(name: str) -> str:
        values = np.array([point.get(name) for point in points], float)
        lines = [
            Line(epochs + 1, values[epochs], COLOURS[task % len(COLOURS)])
            for task, epochs in enumerate(tasks)
        ]
        return figure(_TITLES.get(name, name), charts.line_chart(lines, "epochs of all tasks"))

    return markup.paragraph("The colour changes with each task.") + markup.row(map(chart, names))


def stored(triads: pd.DataFrame) -> str:
    if triads.empty:
        return ""
    counts = triads.groupby(["class", "kind"], sort=False).size().unstack(fill_value=0)
    rows = (
        [number(cell, 3) if isinstance(cell, float) else cell for cell in cells]
        for cells in triads.head(MOST_TRIADS).itertuples(index=False)
    )
    note = f"{min(len(triads), MOST_TRIADS):,} of {len(triads):,} rows; triads.csv holds them all"
    return markup.row(
        [
            figure("Count", markup.table(["class", *counts], counts.itertuples()), "by kind"),
            figure("Replay buffer", markup.table(list(triads), rows), note),
        ]
    )


def time_spent(seconds: dict[str, Any]) -> str:
    tasks = seconds["tasks"]
    if not any(task["epochs"] for task in tasks):
        return markup.paragraph(f"The run took {number(seconds['total'])} s.")
    stages = {
        "compiling": seconds["compile"],
        "training": sum(task["train_epoch"] * task["epochs"] for task in tasks),
        "selecting": sum(task["select"] for task in tasks),
    }
    stages["the rest"] = max(seconds["total"] - sum(stages.values()), 0)
    labels = (f"{stage} {number(amount)} s" for stage, amount in stages.items())
    bar = charts.stacked_bar(list(stages.values()))
    bar += markup.legend(dict(zip(labels, COLOURS, strict=False)))
    columns = {
        "train_epoch": "Training epoch",
        "validate_epoch": "Validation",
        "select": "Selection",
        "compile": "Compiling",
        "total": "Total",
    }
    rows = (
        (index, task["epochs"], *(number(task[name], 3) for name in columns))
        for index, task in enumerate(tasks, 1)
    )
    note = "training is estimated from each task's median epoch"
    return markup.row(
        [
            figure(f"{number(seconds['total'])} s in all", bar, note),
            figure("Seconds per task", markup.table(["Task", "Epochs", *columns.values()], rows)),
        ]
    )
