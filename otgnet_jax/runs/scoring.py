"""Accuracy per task, with and without the task given, and the summaries of its matrix."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from otgnet_jax.intervals import interval

FORMAT = 1  # of result.json
SCORES = ("class_incremental", "task_incremental")
Accuracies = list[list[float | None]]  # row i: accuracy on tasks 0..i after task i, in percent
Counts = list[list[int | None]]  # the nodes behind each cell; None where an old run kept no count


class Summary(NamedTuple):
    ap: float | None  # the mean of the last row
    af: float | None  # the mean fall from a task's best accuracy to its last
    matrix: Accuracies
    counts: Counts | None = None


def summarise(matrix: Accuracies, counts: Counts | None = None) -> Summary:
    """Cells without a test node are left out of both means."""
    last = matrix[-1]
    falls = [
        max(row[task] or 0.0 for row in matrix[task:]) - final
        for task, final in enumerate(last[:-1])
        if final is not None
    ]
    return Summary(mean(last), mean(falls), matrix, counts)


def score_row(
    logits: np.ndarray, truth: np.ndarray, class_task: np.ndarray, tasks: int
) -> dict[str, Any]:
    """One row of each matrix, from some nodes' logits over the classes seen so far."""
    predicted = logits.argmax(axis=1), within_task(logits, truth, class_task)
    return {"counts": count_row(truth, class_task, tasks)} | {
        name: accuracy_row(classes, truth, class_task, tasks)
        for name, classes in zip(SCORES, predicted, strict=True)
    }


def summaries(rows: Sequence[dict[str, Any]]) -> dict[str, Summary]:
    """Each score's summary, from every task's `score_row`."""
    counts = [row["counts"] for row in rows]
    return {name: summarise([row[name] for row in rows], counts) for name in SCORES}


def result_content(
    rows: Sequence[dict[str, Any]],
    class_names: Sequence[str],
    class_task: np.ndarray,
    predicted: np.ndarray,
    truth: np.ndarray,
) -> dict[str, Any]:
    """The part of result.json that the test nodes give, whoever predicted them."""
    return {
        "format": FORMAT,
        **{name: summary._asdict() for name, summary in summaries(rows).items()},
        "classes": list(class_names[: len(class_task)]),
        "class_task": class_task.tolist(),
        "confusion": confusion(predicted, truth, len(class_task)),
    }


def within_task(logits: np.ndarray, truth: np.ndarray, class_task: np.ndarray) -> np.ndarray:
    """Each node's best class among those of its true task."""
    return np.where(class_task == class_task[truth][:, None], logits, -np.inf).argmax(axis=1)


def count_row(truth: np.ndarray, class_task: np.ndarray, tasks: int) -> Any:
    return np.bincount(class_task[truth], minlength=tasks).tolist()


def accuracy_row(
    predicted: np.ndarray, truth: np.ndarray, class_task: np.ndarray, tasks: int
) -> list[float | None]:
    count = count_row(truth, class_task, tasks)
    right = np.bincount(class_task[truth], predicted == truth, minlength=tasks)
    return [float(100 * r / n) if n else None for r, n in zip(right, count, strict=True)]


def confusion(predicted: np.ndarray, truth: np.ndarray, classes: int) -> list[list[int]]:
    """Counts of nodes; a row is a true class and a column a predicted one."""
    counts = np.bincount(truth * classes + predicted, minlength=classes**2)
    return counts.reshape(classes, classes).tolist()


def mean(cells: Sequence[float | None]) -> float | None:
    values = [cell for cell in cells if cell is not None]
    return sum(values) / len(values) if values else None


def describe(class_incremental: Summary, task_incremental: Summary) -> str:
    """Both scores as text, each with its accuracy matrix and the last row's intervals."""

    def block(title: str, summary: Summary) -> str:
        rows = [
            f"  after task {task:<3}" + "".join(f"{_cell(value):>7}" for value in row)
            for task, row in enumerate(summary.matrix, 1)
        ]
        head = f"{title}: AP {_cell(summary.ap)}, AF {_cell(summary.af)}"
        if summary.counts is None or summary.ap is None:
            return "\n".join([head, *rows])
        last, counts = summary.matrix[-1], summary.counts[-1]
        cells = [interval([cell], [count]) for cell, count in zip(last, counts, strict=True)]
        rows.append(f"  {'nodes scored':<14}" + "".join(f"{count:>7}" for count in counts))
        for name, ends in zip(("95% from", "95% to"), zip(*cells, strict=True), strict=True):
            rows.append(f"  {name:<14}" + "".join(f"{_cell(end):>7}" for end in ends))
        low, high = map(_cell, interval(last, counts))
        return "\n".join([f"{head} (95% interval of AP: {low} to {high})", *rows])

    return "\n\n".join(
        [
            block("Class-incremental (no task given)", class_incremental),
            block("Task-incremental (each node's task given)", task_incremental),
        ]
    )


def describe_seeds(scores: dict[int, tuple[Summary, Summary]]) -> str:
    """Each seed's class- and task-incremental scores, their mean and their standard deviation."""
    rows = {
        f"seed {seed}": [value for summary in both for value in (summary.ap, summary.af)]
        for seed, both in scores.items()
    }
    columns = [[v for v in column if v is not None] for column in zip(*rows.values(), strict=True)]
    rows["mean"] = [mean(column) for column in columns]
    rows["deviation"] = [statistics.stdev(column) if column[1:] else None for column in columns]
    lines = [f"{'':16}{'Class-incremental':>20}{'Task-incremental':>20}"]
    lines.append(f"{'':16}" + f"{'AP':>10}{'AF':>10}" * 2)
    for name, row in rows.items():
        lines.append(f"{name:16}" + "".join(f"{_cell(value):>10}" for value in row))
    return "\n".join(lines)


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
